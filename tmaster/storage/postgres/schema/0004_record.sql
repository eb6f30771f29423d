-- The record of minions and jobs. storage/record/schema.sql has the same tables for SQLite, and says what they hold.
CREATE TABLE record_jobs (
    jid text COLLATE "C" PRIMARY KEY, at double precision NOT NULL, fun text NOT NULL, target text NOT NULL,
    who text NOT NULL, origin text NOT NULL, parent text NOT NULL, is_dry integer NOT NULL, reached integer NOT NULL,
    failed integer NOT NULL, would_change integer NOT NULL, changed integer NOT NULL, succeeded integer NOT NULL
);
CREATE INDEX ON record_jobs (at);
CREATE INDEX ON record_jobs (who, at);
CREATE INDEX ON record_jobs (at) WHERE failed > 0;
CREATE INDEX ON record_jobs (jid) WHERE reached > failed + would_change + changed + succeeded;

CREATE TABLE record_reach (jid text COLLATE "C" PRIMARY KEY, minions text NOT NULL);

CREATE TABLE record_returns (
    jid text COLLATE "C", minion text COLLATE "C", hour integer NOT NULL, verdict text NOT NULL,
    retcode bigint NOT NULL, PRIMARY KEY (jid, minion)
);
CREATE INDEX ON record_returns (hour, minion);

CREATE TABLE record_minions (
    minion text COLLATE "C" PRIMARY KEY, seen double precision, address text, version text, pillar_fails integer
);

CREATE TABLE record_runs (
    minion text COLLATE "C", kind text COLLATE "C", jid text NOT NULL, at double precision NOT NULL, scope text NOT NULL,
    verdict text NOT NULL, total integer NOT NULL, failed integer NOT NULL, changed integer NOT NULL,
    milliseconds double precision NOT NULL, states text NOT NULL, PRIMARY KEY (minion, kind)
);

CREATE TABLE record_states (
    day integer, sls text COLLATE "C", id text COLLATE "C", fun text COLLATE "C", runs integer NOT NULL,
    failed integer NOT NULL, changed integer NOT NULL, milliseconds double precision NOT NULL,
    longest double precision NOT NULL, PRIMARY KEY (sls, id, fun, day)
);

CREATE TABLE record_samples (at bigint PRIMARY KEY, counts text NOT NULL);

CREATE TABLE record_marks (master text PRIMARY KEY, at double precision NOT NULL, is_clean integer NOT NULL);
