-- docs/storage.md describes these. A released file is never changed: a change is the next file.

CREATE TABLE tidings.head (
    incarnation bigint NOT NULL,
    secret bytea NOT NULL,
    is_whole boolean NOT NULL,
    epoch bigint NOT NULL,
    commits bigint NOT NULL DEFAULT 0,
    ends bigint NOT NULL DEFAULT 0,
    arrival bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 10);

CREATE TABLE tidings.lease (
    term bigint NOT NULL,
    beat bigint NOT NULL,
    address text
) WITH (fillfactor = 10);
INSERT INTO tidings.lease VALUES (0, 0, NULL);

-- An index takes about 2,700 bytes, so a longer key is cut, and told from others by a digest of the rest.
CREATE TABLE tidings.rows (
    start bytea NOT NULL,
    digest bytea NOT NULL,
    rest bytea NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (start, digest)
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.02);

-- A row has its payload as `data`, or names a deposit by its `shelf`, `segment` and `number`.
CREATE TABLE tidings.log (
    span integer NOT NULL,
    first bigint NOT NULL,
    ends bigint NOT NULL,
    channel bigint NOT NULL,
    arrival bigint NOT NULL,
    events bigint NOT NULL,
    bytes bigint NOT NULL,
    epoch bigint NOT NULL,
    levels bytea NOT NULL,
    shelf text NOT NULL,
    segment text NOT NULL,
    number bigint NOT NULL,
    data bytea
) PARTITION BY LIST (span);
ALTER TABLE tidings.log ALTER data SET STORAGE EXTERNAL;

CREATE TABLE tidings.spans (
    id integer PRIMARY KEY,
    first bigint NOT NULL,
    arrival bigint NOT NULL
);

CREATE TABLE tidings.tallies (
    span integer NOT NULL,
    channel bigint NOT NULL,
    shelf text NOT NULL,
    segment text NOT NULL,
    bytes bigint NOT NULL,
    ends bigint NOT NULL,
    PRIMARY KEY (span, channel, shelf, segment)
) WITH (fillfactor = 30);

CREATE TABLE tidings.channels (
    id bigint PRIMARY KEY,
    events bigint NOT NULL,
    bytes bigint NOT NULL,
    kept_from bigint NOT NULL DEFAULT 0,
    dropped_until bigint
) WITH (fillfactor = 30);

-- A commit is one statement, so a writer that stalls holds no lock. It can be sent again if its answer is lost.
CREATE FUNCTION tidings.commit(
    own_epoch bigint, number bigint, new_ends bigint, new_arrival bigint, own_span integer,
    firsts bigint[], endings bigint[], channels bigint[], arrivals bigint[], counts bigint[], sizes bigint[],
    prefixes bytea[], shelves text[], segments text[], numbers bigint[], datas bytea[],
    kinds smallint[], starts bytea[], digests bytea[], rests bytea[], vals bytea[]
) RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    UPDATE tidings.head SET commits = number, ends = new_ends, arrival = new_arrival WHERE epoch = own_epoch AND commits = number - 1;
    IF NOT FOUND THEN
        -- It writes, so that this answer too waits for a synchronous standby.
        UPDATE tidings.head SET commits = number WHERE epoch = own_epoch AND commits = number;
        RETURN FOUND;
    END IF;
    IF cardinality(firsts) > 0 THEN
        INSERT INTO tidings.spans VALUES (own_span, firsts[1], arrivals[1]) ON CONFLICT DO NOTHING;
        IF FOUND THEN
            EXECUTE format('CREATE TABLE tidings.log_%1$s (LIKE tidings.log INCLUDING STORAGE);
                CREATE INDEX ON tidings.log_%1$s (ends); CREATE INDEX ON tidings.log_%1$s (channel, ends);
                ALTER TABLE tidings.log ATTACH PARTITION tidings.log_%1$s FOR VALUES IN (%1$s)', own_span);
        END IF;
        -- In FROM, unnest would first copy all the data aside, and past work_mem to a file.
        EXECUTE format('INSERT INTO tidings.log_%s SELECT $1, unnest($3), unnest($4), unnest($5), unnest($6), unnest($7), unnest($8),
            $2, unnest($9), unnest($10), unnest($11), unnest($12), nullif(unnest($13), '''')', own_span)
            USING own_span, own_epoch, firsts, endings, channels, arrivals, counts, sizes, prefixes, shelves, segments, numbers, datas;
        INSERT INTO tidings.tallies AS old
            SELECT own_span, c, g, h, sum(f), max(b) FROM unnest(channels, shelves, segments, sizes, endings) AS new(c, g, h, f, b) GROUP BY c, g, h
            ON CONFLICT (span, channel, shelf, segment) DO UPDATE SET bytes = old.bytes + excluded.bytes, ends = excluded.ends;
        INSERT INTO tidings.channels AS old
            SELECT c, sum(e), sum(f) FROM unnest(channels, counts, sizes) AS new(c, e, f) GROUP BY c
            ON CONFLICT (id) DO UPDATE SET events = old.events + excluded.events, bytes = old.bytes + excluded.bytes;
    END IF;
    IF 0 = ANY (kinds) THEN
        INSERT INTO tidings.rows SELECT a, b, c, d FROM unnest(kinds, starts, digests, rests, vals) AS new(kind, a, b, c, d) WHERE kind = 0
            ON CONFLICT (start, digest) DO UPDATE SET value = excluded.value;
    END IF;
    IF 1 = ANY (kinds) THEN
        INSERT INTO tidings.rows AS old SELECT a, b, c, d FROM unnest(kinds, starts, digests, rests, vals) AS new(kind, a, b, c, d) WHERE kind = 1
            ON CONFLICT (start, digest) DO UPDATE SET value = old.value || excluded.value;
    END IF;
    IF 2 = ANY (kinds) THEN
        DELETE FROM tidings.rows USING unnest(kinds, starts, digests) AS gone(kind, a, b) WHERE kind = 2 AND start = a AND digest = b;
    END IF;
    RETURN true;
END $$;

-- The first rows that end after a sequence, of one channel or of all, from one span. Those past `room` bytes are left out.
-- One whose topics can't start with `wanted` comes with an empty payload, and takes no room.
CREATE FUNCTION tidings.read(after bigint, until bigint, own_channel bigint, most integer, room bigint, has_data boolean, wanted bytea)
RETURNS SETOF tidings.log LANGUAGE plpgsql AS $$
DECLARE
    own_span integer;
BEGIN
    SELECT min(span) INTO own_span FROM tidings.tallies WHERE ends > after AND (own_channel IS NULL OR channel = own_channel);
    IF own_span IS NOT NULL THEN
        RETURN QUERY EXECUTE format('SELECT span, first, ends, channel, arrival, events, bytes, epoch, levels, shelf,
                CASE WHEN is_wanted THEN segment ELSE '''' END, number, CASE WHEN NOT is_wanted THEN '''' WHEN $6 THEN data END FROM (
                SELECT *, sum(bytes * is_wanted::integer) OVER (ORDER BY ends) - bytes * is_wanted::integer AS before FROM (
                    SELECT *, position(levels IN $7) = 1 OR position($7 IN levels) = 1 AS is_wanted
                    FROM tidings.log_%s WHERE ends > $1 AND ($3 IS NULL OR channel = $3) ORDER BY ends LIMIT $4
                ) AS near
            ) AS summed WHERE first < $2 AND before <= $5 ORDER BY ends', own_span)
            USING after, until, own_channel, most, room, has_data, wanted;
    END IF;
END $$;

-- Where the first row starts whose last event did not arrive before a time.
CREATE FUNCTION tidings.seek(time_us bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    own_span integer;
    sequence bigint;
    last bigint := (SELECT ends FROM tidings.head);
BEGIN
    FOR own_span IN SELECT id FROM tidings.spans WHERE id >= (SELECT coalesce(max(id), 0) FROM tidings.spans WHERE arrival < time_us) ORDER BY id LOOP
        EXECUTE format('SELECT first FROM tidings.log_%s WHERE arrival >= $1 ORDER BY ends LIMIT 1', own_span) INTO sequence USING time_us;
        IF sequence IS NOT NULL THEN
            RETURN sequence;
        END IF;
    END LOOP;
    RETURN last;
END $$;

-- Removes the rows of the segments whose events have all gone. With none, it drops one such span, or writes anew one that is
-- mostly dead. Gives whether there was anything.
CREATE FUNCTION tidings.reclaim(ids bigint[], floors bigint[], open_span integer) RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '200ms' AS $$
DECLARE
    own_span integer;
    kept numeric;
    gone tidings.tallies;
BEGIN
    -- A backup holds this.
    IF NOT pg_try_advisory_xact_lock(7410, 2) THEN
        RETURN false;
    END IF;
    FOR gone IN DELETE FROM tidings.tallies USING unnest(ids, floors) AS known(id, floor)
        WHERE segment <> '' AND id = channel AND ends <= floor RETURNING tallies.*
    LOOP
        EXECUTE format('DELETE FROM tidings.log_%s WHERE channel = $1 AND segment = $2 AND ends <= $3', gone.span)
            USING gone.channel, gone.segment, gone.ends;
    END LOOP;
    IF FOUND THEN
        RETURN true;
    END IF;
    SELECT spans.id, sum(bytes) FILTER (WHERE ends > coalesce(floor, 0)) INTO own_span, kept
        FROM tidings.spans LEFT JOIN tidings.tallies ON span = spans.id LEFT JOIN unnest(ids, floors) AS known(id, floor) ON known.id = channel
        WHERE spans.id < open_span GROUP BY spans.id
        HAVING 4 * coalesce(sum(bytes) FILTER (WHERE ends > coalesce(floor, 0) AND segment = ''), 0) < sum(bytes) FILTER (WHERE segment = '')
            OR count(bytes) = 0
        ORDER BY spans.id LIMIT 1;
    IF own_span IS NULL THEN
        RETURN false;
    END IF;
    DELETE FROM tidings.tallies USING unnest(ids, floors) AS known(id, floor) WHERE span = own_span AND id = channel AND ends <= floor;
    IF kept IS NULL THEN
        DELETE FROM tidings.spans WHERE id = own_span;
        EXECUTE format('DROP TABLE tidings.log_%s', own_span);
    ELSE
        EXECUTE format('CREATE TEMPORARY TABLE survivors ON COMMIT DROP AS
                SELECT * FROM tidings.log_%1$s WHERE (channel, segment) IN (SELECT channel, segment FROM tidings.tallies WHERE span = %1$s);
            TRUNCATE tidings.log_%1$s; INSERT INTO tidings.log_%1$s SELECT * FROM survivors', own_span);
    END IF;
    RETURN true;
END $$;
