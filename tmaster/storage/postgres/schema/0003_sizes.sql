-- Every return repeats its job's arguments in `details`, so those count towards the size of a read.
CREATE OR REPLACE FUNCTION reach(after bigint, upto bigint) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
BEGIN
    RETURN least(upto, (
        SELECT min(position) FROM (
            SELECT position, count(*) OVER so_far AS count, sum(size) OVER so_far AS size FROM (
                (
                    SELECT position, length(result)::bigint + length(details) + length(extras) AS size
                    FROM returns WHERE position > after ORDER BY 1 LIMIT 1000
                )
                UNION ALL
                (SELECT position, length(name) + length(body) FROM messages WHERE position > after ORDER BY 1 LIMIT 1000)
                UNION ALL
                (SELECT position, length(load) FROM jobs WHERE position > after ORDER BY 1 LIMIT 1000)
            ) AS next WINDOW so_far AS (ORDER BY position)
        ) AS totals WHERE count >= 1000 OR size >= 16 * 1024 * 1024
    ));
END $$;

-- One minion's value that is too deep or too large for jsonb must not break everyone's query.
CREATE OR REPLACE FUNCTION as_json(packed bytea) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path FROM CURRENT COST 10000 AS $$
BEGIN
    -- The concatenation fetches a large value once, not once for each byte.
    RETURN CASE WHEN length(packed) = 0 THEN '{}' ELSE (read_msgpack(packed || ''::bytea, 0)).value END;
EXCEPTION WHEN program_limit_exceeded OR data_exception THEN
    RETURN '{}';
END $$;
