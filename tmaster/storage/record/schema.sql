-- `reached` counts the minions that a job was sent to or that returned, and the four after it their returns.
CREATE TABLE record_jobs (
    jid text PRIMARY KEY, at real NOT NULL, fun text NOT NULL, target text NOT NULL,
    who text NOT NULL, origin text NOT NULL, parent text NOT NULL, is_dry integer NOT NULL, reached integer NOT NULL,
    failed integer NOT NULL, would_change integer NOT NULL, changed integer NOT NULL, succeeded integer NOT NULL
) WITHOUT ROWID;
CREATE INDEX jobs_by_time ON record_jobs (at);
CREATE INDEX jobs_by_user ON record_jobs (who, at);
CREATE INDEX failed_jobs ON record_jobs (at) WHERE failed > 0;
CREATE INDEX unanswered_jobs ON record_jobs (jid) WHERE reached > failed + would_change + changed + succeeded;

-- Their ids, each between slashes, which no id has.
CREATE TABLE record_reach (jid text PRIMARY KEY, minions text NOT NULL);

-- With the hour first, a wave of returns touches a few pages of the index, and not one for each minion.
CREATE TABLE record_returns (
    jid text, minion text, hour integer NOT NULL, verdict text NOT NULL, retcode integer NOT NULL,
    PRIMARY KEY (jid, minion)
) WITHOUT ROWID;
CREATE INDEX returns_by_minion ON record_returns (hour, minion);

CREATE TABLE record_minions (
    minion text PRIMARY KEY, seen real, address text, version text, pillar_fails integer
) WITHOUT ROWID;

-- Each minion's last run of each kind: dry, highstate or other. `states` lists, in JSON, those that failed or changed.
CREATE TABLE record_runs (
    minion text, kind text, jid text NOT NULL, at real NOT NULL, scope text NOT NULL,
    verdict text NOT NULL, total integer NOT NULL, failed integer NOT NULL, changed integer NOT NULL,
    milliseconds real NOT NULL, states text NOT NULL, PRIMARY KEY (minion, kind)
);

-- Of real runs.
CREATE TABLE record_states (
    day integer, sls text, id text, fun text, runs integer NOT NULL,
    failed integer NOT NULL, changed integer NOT NULL, milliseconds real NOT NULL,
    longest real NOT NULL, PRIMARY KEY (sls, id, fun, day)
) WITHOUT ROWID;

-- The fleet's health over time, in JSON.
CREATE TABLE record_samples (at integer PRIMARY KEY, counts text NOT NULL);

-- Up to when each master has written all that it saw, and whether it then stopped in good order.
CREATE TABLE record_marks (master text PRIMARY KEY, at real NOT NULL, is_clean integer NOT NULL);

PRAGMA user_version = 1;
