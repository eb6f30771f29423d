-- Views shaped like the tables of Salt's pgjsonb returner. They decode msgpack as they are read, so storing a return
-- costs nothing extra.

-- JSON text has no NUL and no stray bytes: those become octal escapes.
CREATE FUNCTION as_text(bytes bytea) RETURNS text LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN convert_from(bytes, 'UTF8');
EXCEPTION WHEN character_not_in_repertoire OR untranslatable_character THEN
    RETURN encode(bytes, 'escape');
END $$;

CREATE FUNCTION as_float(bits bigint, exponent_bits integer, fraction_bits integer) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    highest integer := (1 << exponent_bits) - 1;
    exponent integer := (bits >> fraction_bits) & highest;
    fraction bigint := bits & ((1::bigint << fraction_bits) - 1);
BEGIN
    IF exponent = highest THEN
        RETURN 'null';  -- JSON has no infinity and no NaN.
    END IF;
    RETURN to_jsonb(
        (1 - 2 * ((bits >> (exponent_bits + fraction_bits)) & 1))
        * (fraction + (least(exponent, 1)::bigint << fraction_bits))::float8
        * 2::float8 ^ (greatest(exponent, 1) - highest / 2 - fraction_bits)
    );
END $$;

-- Reads the value at offset `at`, and moves `at` past it.
CREATE FUNCTION read_msgpack(packed bytea, INOUT at integer, OUT value jsonb)
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path FROM CURRENT AS $$
DECLARE
    code integer := get_byte(packed, at);
    width integer := CASE
        WHEN code IN (196, 199, 204, 208, 217) THEN 1
        WHEN code IN (197, 200, 205, 209, 218, 220, 222) THEN 2
        WHEN code IN (198, 201, 202, 206, 210, 219, 221, 223) THEN 4
        WHEN code IN (203, 207, 211) THEN 8
        ELSE 0 END;
    number bigint := CASE WHEN code < 160 THEN code & 15 WHEN code < 192 THEN code & 31 ELSE 0 END;
    is_map boolean := code BETWEEN 128 AND 143 OR code IN (222, 223);
    item record;
    items jsonb[] := '{}';
BEGIN
    FOR place IN 1..width LOOP
        number := (number << 8) | get_byte(packed, at + place);
    END LOOP;
    at := at + 1 + width;
    IF code < 128 OR code >= 224 THEN
        value := to_jsonb(CASE WHEN code < 128 THEN code ELSE code - 256 END);
    ELSIF code < 160 OR code >= 220 THEN
        FOR place IN 1..number * (1 + is_map::integer) LOOP
            item := read_msgpack(packed, at);
            at := item.at;
            items := items || item.value;
        END LOOP;
        IF NOT is_map THEN
            value := to_jsonb(items);
        ELSE
            SELECT coalesce(jsonb_object_agg(coalesce(items[place - 1] #>> '{}', 'null'), items[place]), '{}')
            INTO value FROM generate_series(2, cardinality(items), 2) AS place;
        END IF;
    ELSIF code IN (192, 194, 195) THEN
        value := CASE code WHEN 192 THEN 'null' WHEN 194 THEN 'false' ELSE 'true' END;
    ELSIF code IN (202, 203) THEN
        value := CASE code WHEN 202 THEN as_float(number, 8, 23) ELSE as_float(number, 11, 52) END;
    ELSIF code BETWEEN 204 AND 207 THEN
        value := to_jsonb(CASE WHEN number < 0 THEN number + 18446744073709551616 ELSE number END);
    ELSIF code BETWEEN 208 AND 211 THEN
        value := to_jsonb((number << (64 - 8 * width)) >> (64 - 8 * width));
    ELSE
        IF code BETWEEN 199 AND 201 OR code BETWEEN 212 AND 216 THEN  -- An extension, such as Salt's dates.
            number := CASE WHEN code >= 212 THEN 1 << (code - 212) ELSE number END;
            at := at + 1;
        END IF;
        value := to_jsonb(as_text(substring(packed FROM at + 1 FOR number::integer)));
        at := at + number;
    END IF;
END $$;

-- The concatenation fetches a large value once, not once for each byte.
CREATE FUNCTION as_json(packed bytea) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE STRICT SET search_path FROM CURRENT
COST 10000 AS $$
BEGIN
    RETURN CASE WHEN length(packed) = 0 THEN '{}' ELSE (read_msgpack(packed || ''::bytea, 0)).value END;
EXCEPTION WHEN statement_too_complex THEN
    RETURN '{}';  -- One minion's absurd nesting must not break everyone's query.
END $$;

CREATE FUNCTION time_at(microseconds bigint) RETURNS timestamptz LANGUAGE sql IMMUTABLE
RETURN to_timestamp(microseconds / 1e6);
CREATE INDEX ON returns (time_at(position));

CREATE VIEW jids AS
SELECT jid::varchar(255), as_json(load) AS load FROM jobs WHERE load IS NOT NULL;

CREATE VIEW salt_returns AS
SELECT
    array_to_string(jobs.functions, ',') AS fun,
    returns.jid,
    as_json(result) -> 'return' AS return,
    minion AS id,
    coalesce(as_json(CASE WHEN length(details) > 0 THEN details ELSE result END) ->> 'success', 'false') AS success,
    jsonb_build_object('jid', returns.jid, 'id', minion, 'fun', jobs.functions[1])
        || as_json(details) || as_json(result) AS full_ret,
    time_at(returns.position) AS alter_time
FROM returns LEFT JOIN jobs USING (jid);

CREATE VIEW salt_events AS
SELECT position * 1000 + number AS id, as_text(name) AS tag, as_json(body) AS data, time_at(position) AS alter_time,
    (SELECT id FROM masters WHERE masters.run = messages.run) AS master_id
FROM messages WHERE kind = 'event'
UNION ALL
SELECT position * 1000 + (
        SELECT count(*) FROM returns AS other
        WHERE other.position = returns.position AND (other.jid, other.minion) < (returns.jid, returns.minion)
    ),
    'salt/job/' || jid || '/ret/' || minion, as_json(details) || as_json(result), time_at(position),
    (SELECT id FROM masters WHERE masters.run = returns.run)
FROM returns WHERE length(details) > 0;
