-- Every write takes the next position, and holds the row of `head` until it commits. So positions are in commit
-- order, and a reader that has seen one has seen all lower ones. Every write is a single statement, so a master that
-- freezes holds no lock. Positions follow the clock in microseconds, and so still rise after a restored backup.

CREATE TABLE head (
    is_the_row boolean PRIMARY KEY DEFAULT true CHECK (is_the_row),
    identity text NOT NULL DEFAULT gen_random_uuid(),
    position bigint NOT NULL DEFAULT 0,
    fence bigint NOT NULL DEFAULT 0,  -- The last revocation or rotation.
    horizon bigint NOT NULL DEFAULT 0,  -- Deletions up to here are forgotten.
    proof bytea  -- Of the passphrase. Empty if there is none.
) WITH (fillfactor = 10);
INSERT INTO head DEFAULT VALUES;

-- A run is one master from its start to its stop.
CREATE TABLE masters (
    run bigint PRIMARY KEY,
    id text NOT NULL,
    slot integer NOT NULL,
    seen timestamptz NOT NULL,
    ticket bigint NOT NULL DEFAULT 0  -- Its last batch of messages.
);

CREATE TABLE lease (
    is_the_row boolean PRIMARY KEY DEFAULT true CHECK (is_the_row),
    run bigint NOT NULL DEFAULT 0,
    ends timestamptz NOT NULL DEFAULT '-infinity'
);
INSERT INTO lease DEFAULT VALUES;

-- Keys, secrets, tokens, minion data, held jobs and batches. A null value is a deletion.
CREATE TABLE records (
    kind text COLLATE "C",
    name text COLLATE "C",
    value bytea,
    position bigint NOT NULL,
    run bigint NOT NULL,
    PRIMARY KEY (kind, name)
);
CREATE INDEX ON records (position, kind, name);

-- Events, publishes and what else the masters tell each other.
CREATE TABLE messages (
    position bigint,
    number integer,
    run bigint NOT NULL,
    kind text NOT NULL,
    name bytea NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (position, number)
);

CREATE TABLE jobs (
    jid text COLLATE "C" PRIMARY KEY,
    load bytea,
    functions text[] NOT NULL,
    username text NOT NULL,
    minions text[] NOT NULL,
    nocache boolean NOT NULL,
    touched double precision NOT NULL,
    position bigint NOT NULL,
    run bigint NOT NULL
);
CREATE INDEX ON jobs (position);
CREATE INDEX ON jobs (touched);
CREATE INDEX ON jobs (username, jid);
CREATE INDEX ON jobs USING gin (functions);

CREATE TABLE returns (
    jid text COLLATE "C",
    minion text COLLATE "C",
    result bytea NOT NULL,
    details bytea NOT NULL,  -- The rest of its event.
    extras bytea NOT NULL,
    position bigint NOT NULL,
    run bigint NOT NULL,
    ticket bigint NOT NULL,
    PRIMARY KEY (jid, minion)
);
CREATE INDEX ON returns (position);
CREATE INDEX ON returns (minion);

-- The default method would take most of the time that a large return costs the database.
DO $$ BEGIN
    ALTER TABLE returns ALTER result SET COMPRESSION lz4;
    ALTER TABLE records ALTER value SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL;
END $$;

CREATE FUNCTION microseconds() RETURNS bigint LANGUAGE sql
RETURN (extract(epoch FROM clock_timestamp()) * 1000000)::bigint;

-- Wakes every master but `asleep`.
CREATE FUNCTION next_position(asleep bigint) RETURNS bigint LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    taken bigint;
BEGIN
    UPDATE head SET position = greatest(position + 1, microseconds()) RETURNING position INTO taken;
    PERFORM pg_notify('tmaster', asleep::text);
    RETURN taken;
END $$;

-- Null if a record is not as expected, or if there is a fence after `seen`.
-- An expectation is a position, 0 for no value, -1 for no row, or -2 for anything.
CREATE FUNCTION put_records(
    writer bigint, kinds text[], names text[], contents bytea[], expected bigint[], raises_fence boolean, seen bigint
) RETURNS bigint LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    taken bigint := next_position(0);
BEGIN
    IF seen < (SELECT fence FROM head) OR EXISTS (
        SELECT FROM unnest(kinds, names, expected) AS given (kind, name, position)
        LEFT JOIN records ON (records.kind, records.name) = (given.kind, given.name)
        WHERE given.position >= 0
            AND given.position <> CASE WHEN records.value IS NULL THEN 0 ELSE records.position END
    ) THEN
        RETURN NULL;
    END IF;
    INSERT INTO records
    SELECT given.kind, given.name, given.value, taken, writer
    FROM unnest(kinds, names, contents, expected) AS given (kind, name, value, position)
    WHERE given.position <> -1 OR NOT EXISTS (SELECT FROM records WHERE (kind, name) = (given.kind, given.name))
    ON CONFLICT (kind, name) DO UPDATE SET value = excluded.value, position = taken, run = writer;
    IF raises_fence THEN
        UPDATE head SET fence = taken;
    END IF;
    RETURN taken;
END $$;

-- A repeated ticket posts nothing. A message whose sender had not seen the last fence is left out.
CREATE FUNCTION post_messages(writer bigint, batch bigint, kinds text[], names bytea[], bodies bytea[], seen bigint[])
RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    taken bigint := next_position(writer);
BEGIN
    IF EXISTS (SELECT FROM masters WHERE run = writer AND ticket >= batch) THEN
        RETURN;
    END IF;
    UPDATE masters SET ticket = batch WHERE run = writer;
    INSERT INTO messages
    SELECT taken, given.number, writer, given.kind, given.name, given.body
    FROM unnest(kinds, names, bodies, seen) WITH ORDINALITY AS given (kind, name, body, position, number), head
    WHERE given.position < 0 OR given.position >= head.fence;
END $$;

-- Gives the numbers of the returns that were already there, and the jobs whose returns are not kept.
CREATE FUNCTION store_jobs(
    writer bigint, batch bigint, at double precision, job_facts jsonb, loads bytea[],
    jids text[], ids text[], results bytea[], all_details bytea[], all_extras bytea[],
    OUT repeated bigint[], OUT unkept text[]
) LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    taken bigint := next_position(writer);
    job record;
BEGIN
    unkept := '{}';
    FOR job IN
        SELECT * FROM ROWS FROM (
            jsonb_to_recordset(job_facts)
                AS (jid text, functions text[], username text, minions text[], nocache boolean, mode text),
            unnest(loads)
        ) AS given (jid, functions, username, minions, nocache, mode, load)
    LOOP
        INSERT INTO jobs AS old
        VALUES (job.jid, job.load, job.functions, job.username, job.minions, job.nocache, at, taken, writer)
        ON CONFLICT (jid) DO UPDATE SET
            load = coalesce(excluded.load, old.load),
            functions = CASE WHEN excluded.load IS NULL THEN old.functions ELSE excluded.functions END,
            username = CASE WHEN excluded.load IS NULL THEN old.username ELSE excluded.username END,
            minions = ARRAY(SELECT DISTINCT unnest(old.minions || excluded.minions)),
            nocache = old.nocache OR excluded.nocache,
            touched = at, position = taken, run = writer
        WHERE job.mode = 'replace' OR old.load IS NULL;
        IF NOT FOUND THEN
            UPDATE jobs SET touched = at WHERE jid = job.jid AND touched < at - 30;
        END IF;
        unkept := unkept || ARRAY(SELECT jid FROM jobs WHERE jid = job.jid AND nocache);
    END LOOP;
    WITH given AS (
        SELECT * FROM unnest(jids, ids, results, all_details, all_extras)
            WITH ORDINALITY AS given (jid, minion, result, details, extras, number)
        WHERE jid <> ALL (unkept)
    ), inserted AS (
        INSERT INTO returns SELECT jid, minion, result, details, extras, taken, writer, batch FROM given
        ON CONFLICT DO NOTHING RETURNING jid, minion
    )
    SELECT ARRAY(SELECT number FROM given WHERE (jid, minion) NOT IN (SELECT * FROM inserted)) INTO repeated;
END $$;

-- How far one read of the changes after a position should go, so that it has a bounded size.
CREATE FUNCTION reach(after bigint, upto bigint) RETURNS bigint LANGUAGE plpgsql STABLE SET search_path FROM CURRENT
AS $$
BEGIN
    RETURN least(upto, (
        SELECT min(position) FROM (
            SELECT position, count(*) OVER so_far AS count, sum(size) OVER so_far AS size FROM (
                (SELECT position, length(result) AS size FROM returns WHERE position > after ORDER BY 1 LIMIT 1000)
                UNION ALL
                (SELECT position, length(body) FROM messages WHERE position > after ORDER BY 1 LIMIT 1000)
                UNION ALL
                (SELECT position, length(load) FROM jobs WHERE position > after ORDER BY 1 LIMIT 1000)
            ) AS next WINDOW so_far AS (ORDER BY position)
        ) AS totals WHERE count >= 1000 OR size >= 16 * 1024 * 1024
    ));
END $$;

-- Notes that a master is alive, and gives it the lease if that is free or its own.
CREATE FUNCTION beat(writer bigint, name text, seconds double precision, OUT leader bigint, OUT own_slot integer)
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    PERFORM FROM lease FOR UPDATE;
    UPDATE masters SET seen = clock_timestamp() WHERE run = writer RETURNING slot INTO own_slot;
    IF NOT FOUND THEN
        -- The slot whose holder was seen longest ago, if it ever had one.
        INSERT INTO masters
        SELECT writer, name, free, clock_timestamp() FROM generate_series(0, 99) AS free
        LEFT JOIN masters ON slot = free GROUP BY free ORDER BY max(seen) NULLS FIRST, free LIMIT 1
        RETURNING slot INTO own_slot;
    END IF;
    UPDATE lease SET run = writer, ends = clock_timestamp() + make_interval(secs => seconds)
    WHERE run = writer OR ends < clock_timestamp();
    SELECT run INTO leader FROM lease;
END $$;
