-- The partitions of the log, in the main database and in each that channels are placed on.

-- One for each of a cluster's shards, and the last for its writer.
CREATE TABLE tidings.partitions (
    id smallint PRIMARY KEY,
    lease bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 10);
INSERT INTO tidings.partitions SELECT generate_series(0, 256);

-- Takes or keeps the partitions `held`, and adds each payload to its segment. It can be sent again if its answer is lost.
CREATE FUNCTION tidings.append(own_lease bigint, held smallint[], segments text[], numbers bigint[], datas bytea[])
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    taken integer;
    segment text;
BEGIN
    UPDATE tidings.partitions SET lease = own_lease WHERE id = ANY (held) AND lease <= own_lease;
    GET DIAGNOSTICS taken = ROW_COUNT;
    IF taken < cardinality(held) THEN
        RETURN false;
    END IF;
    FOR segment IN SELECT DISTINCT unnest(segments) LOOP
        IF to_regclass(format('tidings.%I', segment)) IS NULL THEN
            EXECUTE format('CREATE TABLE IF NOT EXISTS tidings.%1$I (number bigint PRIMARY KEY, data bytea NOT NULL);
                ALTER TABLE tidings.%1$I ALTER data SET STORAGE EXTERNAL', segment);
        END IF;
        -- A main database that was restored gives its leases again, so a number may have had another payload.
        -- In FROM, unnest would first copy all the data aside, and past work_mem to a file.
        EXECUTE format('INSERT INTO tidings.%I SELECT b, c FROM (SELECT unnest($1) AS a, unnest($2) AS b, unnest($3) AS c) AS new
            WHERE a = $4 ON CONFLICT (number) DO UPDATE SET data = excluded.data', segment) USING segments, numbers, datas, segment;
    END LOOP;
    RETURN true;
END $$;

CREATE FUNCTION tidings.fetch(segment text, numbers bigint[]) RETURNS TABLE (number bigint, data bytea) LANGUAGE plpgsql AS $$
BEGIN
    IF to_regclass(format('tidings.%I', segment)) IS NOT NULL THEN
        RETURN QUERY EXECUTE format('SELECT number, data FROM tidings.%I WHERE number = ANY ($1)', segment) USING numbers;
    END IF;
END $$;

CREATE FUNCTION tidings.clear(segment text) RETURNS void LANGUAGE plpgsql SET lock_timeout = '200ms' AS $$
BEGIN
    EXECUTE format('DROP TABLE IF EXISTS tidings.%I', segment);
END $$;
