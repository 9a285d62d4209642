-- The feed records only how far each episode had come at each commit. What lies between two such
-- rows is read from the record, so neither table holds anything that an erasure must remove.

-- A commit adds a row here for each episode that it changes. It waits for no other commit to do so.
CREATE TABLE intentlog.feed_pending (
    workspace_id  integer NOT NULL,
    stage         smallint NOT NULL,
    erased        boolean NOT NULL,
    -- Taken under the episode's lock, so it keeps an episode's order. It is no use as a cursor,
    -- since a lower one can commit later.
    arrival       bigint GENERATED ALWAYS AS IDENTITY,
    episode_id    uuid NOT NULL,
    segment_count bigint NOT NULL,
    node_count    bigint NOT NULL,
    PRIMARY KEY (workspace_id, arrival)
);

-- Readers move committed rows here, and number them. A number never appears after a higher one.
CREATE TABLE intentlog.feed_entries (
    workspace_id  integer NOT NULL,
    stage         smallint NOT NULL,
    erased        boolean NOT NULL,
    number        bigint NOT NULL,
    episode_id    uuid NOT NULL,
    segment_count bigint NOT NULL,
    node_count    bigint NOT NULL,
    -- Cursors carry it, which exposes one from another workspace or from before a restore.
    nonce         integer NOT NULL DEFAULT floor(random() * 1e9),
    PRIMARY KEY (workspace_id, number)
);
CREATE INDEX feed_entries_by_episode ON intentlog.feed_entries (episode_id, number);

-- See `Stage`, in progress.py.
CREATE FUNCTION intentlog.stage_of(status text) RETURNS smallint LANGUAGE sql IMMUTABLE RETURN
    CASE WHEN status IN ('CREATED', 'ACTIVE') THEN 1
         WHEN status IN ('CLOSING', 'CLOSING_PENDING_SEAL') THEN 2
         WHEN status IN ('CLOSED', 'SEALED') THEN 3
         ELSE 4 END;

-- A trigger, so that it covers every writer: either kind of commit, a bulk erasure, the first
-- release, and whatever inserts episodes directly.
CREATE FUNCTION intentlog.follow_episode() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO intentlog.feed_pending
        (workspace_id, episode_id, stage, segment_count, node_count, erased)
    VALUES (NEW.workspace_id, NEW.id, intentlog.stage_of(NEW.status), NEW.segment_count,
            NEW.node_count, NEW.erased_at IS NOT NULL);
    RETURN NULL;
END $$;
CREATE TRIGGER feed_insert AFTER INSERT ON intentlog.episodes FOR EACH ROW
    EXECUTE FUNCTION intentlog.follow_episode();
CREATE TRIGGER feed_update AFTER UPDATE OF status, segment_count, node_count, erased_at
    ON intentlog.episodes FOR EACH ROW EXECUTE FUNCTION intentlog.follow_episode();

-- For episodes that were stored without those triggers. It is safe to repeat, and beside writes.
CREATE FUNCTION intentlog.add_to_feed(episode_ids uuid[]) RETURNS void LANGUAGE sql AS $$
    INSERT INTO intentlog.feed_pending
        (workspace_id, episode_id, stage, segment_count, node_count, erased)
    SELECT workspace_id, id, intentlog.stage_of(status), segment_count, node_count,
           erased_at IS NOT NULL
    FROM intentlog.episodes WHERE id = ANY(episode_ids) ORDER BY created_at, id
$$;
SELECT intentlog.add_to_feed(array_agg(id)) FROM intentlog.episodes GROUP BY workspace_id;

-- Number a workspace's oldest pending rows, and return how many were taken. A row that adds nothing
-- to its episode's earlier ones is dropped. Only readers wait for the lock.
--
-- It is a function so that a paused process holds no lock, and so that the last statement sees what
-- the lock's previous holder committed.
CREATE FUNCTION intentlog.number_feed(workspace integer, at_most integer) RETURNS integer
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    taken_count integer;
BEGIN
    IF NOT EXISTS (SELECT FROM intentlog.feed_pending WHERE workspace_id = workspace) THEN
        RETURN 0;
    END IF;
    PERFORM pg_advisory_xact_lock(hashtext('intentlog.feed'), workspace);
    WITH taken AS (
        DELETE FROM intentlog.feed_pending WHERE workspace_id = workspace AND arrival = ANY(ARRAY(
            SELECT arrival FROM intentlog.feed_pending WHERE workspace_id = workspace
            ORDER BY arrival LIMIT at_most
        ))
        -- No term ever falls, so the sum orders an episode's rows.
        RETURNING *, stage + segment_count + node_count + erased::int AS changes
    ), compared AS (
        SELECT *, greatest(0, max(changes) OVER earlier, (
            SELECT stage + segment_count + node_count + erased::int FROM intentlog.feed_entries
            WHERE episode_id = taken.episode_id ORDER BY number DESC LIMIT 1
        )) AS changes_before
        FROM taken WINDOW earlier AS (
            PARTITION BY episode_id ORDER BY arrival ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW
        )
    ), numbered AS (
        INSERT INTO intentlog.feed_entries
            (workspace_id, episode_id, stage, segment_count, node_count, erased, number)
        SELECT workspace, episode_id, stage, segment_count, node_count, erased,
               row_number() OVER (ORDER BY arrival) + (
                   SELECT coalesce(max(number), 0) FROM intentlog.feed_entries
                   WHERE workspace_id = workspace
               )
        FROM compared WHERE changes > changes_before
    ) SELECT count(*) INTO taken_count FROM taken;
    RETURN taken_count;
END $$;

-- Finds the document whose current version was erased, once that version's own row is gone.
CREATE INDEX documents_deleted ON intentlog.documents (node_id) WHERE deleted;
