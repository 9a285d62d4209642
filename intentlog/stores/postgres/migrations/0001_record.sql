-- Tables that grow with every write have keys that start with the episode, so that they can be
-- partitioned, and no foreign keys: one transaction writes all of them, under the episode's lock.
-- Work in progress is found through partial indexes, so finding it never costs more with history.

CREATE TABLE intentlog.deployment (
    only_row            boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    database_id         uuid NOT NULL DEFAULT gen_random_uuid(),
    anchoring           boolean NOT NULL DEFAULT false,   -- Whether an authority is set.
    reporter            text,   -- The process that exports the deployment's gauges.
    reporter_expires_at timestamptz NOT NULL DEFAULT '-infinity'
);
INSERT INTO intentlog.deployment DEFAULT VALUES;

CREATE TABLE intentlog.workspaces (
    id            integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name          text NOT NULL UNIQUE,
    min_witnesses integer NOT NULL DEFAULT 0
);

-- The public halves of the keys that have signed seals. The newest is the one that signs now.
CREATE TABLE intentlog.signing_keys (
    version    integer PRIMARY KEY,
    public_key text NOT NULL UNIQUE,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE intentlog.tokens (
    id           text PRIMARY KEY,
    token_hash   bytea NOT NULL UNIQUE,
    workspace_id integer NOT NULL REFERENCES intentlog.workspaces,
    scopes       text[] NOT NULL,
    created_at   timestamptz NOT NULL DEFAULT now(),
    revoked_at   timestamptz
);

-- The write intent log. What changes from phase to phase is here, once for the whole batch.
CREATE TABLE intentlog.batches (
    id               bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    phase            text NOT NULL DEFAULT 'declared'
        CHECK (phase IN ('declared', 'committed', 'coordinated', 'complete', 'abandoned')),
    intent_count     integer NOT NULL,
    intent_ids       uuid[] NOT NULL,
    episode_ids      uuid[] NOT NULL,                   -- Of each intent, in the same order.
    unused_frames    integer[] NOT NULL DEFAULT '{}',   -- Offsets that are still to be blanked.
    lease_expires_at timestamptz NOT NULL,
    replays          integer NOT NULL DEFAULT 0,        -- How often recovery began to commit it.
    index_mark       bigint,                            -- The index's mark once it held this batch.
    reason           text,                              -- Why it was abandoned, or is stuck.
    declared_at      timestamptz NOT NULL DEFAULT now(),
    stored_at        timestamptz,
    committed_at     timestamptz,
    coordinated_at   timestamptz,
    completed_at     timestamptz,
    abandoned_at     timestamptz
);
ALTER TABLE intentlog.batches ALTER intent_ids SET STORAGE EXTERNAL;  -- Random ids do not compress.
CREATE INDEX batches_in_flight ON intentlog.batches (id) WHERE phase IN ('declared', 'committed');
CREATE INDEX batches_to_index ON intentlog.batches (id) WHERE phase = 'coordinated';
CREATE INDEX batches_abandoned ON intentlog.batches (id) WHERE phase = 'abandoned';
CREATE INDEX batches_to_scrub ON intentlog.batches (id) WHERE unused_frames <> '{}';
CREATE INDEX batches_by_mark ON intentlog.batches (index_mark) WHERE index_mark IS NOT NULL;

-- Every S3 key is registered here before its PUT. It goes declared -> live -> retired, or
-- declared -> retired, and never back.
CREATE TABLE intentlog.objects (
    key         text COLLATE "C" PRIMARY KEY,
    batch_id    bigint NOT NULL REFERENCES intentlog.batches,
    state       text NOT NULL DEFAULT 'declared' CHECK (state IN ('declared', 'live', 'retired')),
    declared_at timestamptz NOT NULL DEFAULT now(),
    retired_at  timestamptz,
    deleted_at  timestamptz,
    delete_at   timestamptz CHECK (delete_at IS NULL OR state = 'retired')  -- When it is next due.
);
CREATE UNIQUE INDEX objects_live ON intentlog.objects (batch_id) WHERE state = 'live';
CREATE INDEX objects_declared ON intentlog.objects (batch_id) WHERE state = 'declared';
CREATE INDEX objects_to_delete ON intentlog.objects (delete_at) WHERE delete_at IS NOT NULL;

CREATE TABLE intentlog.episodes (
    id                    uuid PRIMARY KEY,
    workspace_id          integer NOT NULL REFERENCES intentlog.workspaces,
    intent_id             uuid NOT NULL,
    key                   text,
    agent                 text NOT NULL,
    title                 text NOT NULL,
    status                text NOT NULL CHECK (status IN
        ('CREATED', 'ACTIVE', 'CLOSING', 'CLOSING_PENDING_SEAL', 'CLOSED', 'SEALED', 'ARCHIVED')),
    capture_posture       text,
    predecessor_id        uuid,
    segment_count         bigint NOT NULL,
    leaf_count            bigint NOT NULL,
    frontier              bytea NOT NULL,
    spine_root            bytea,
    node_count            bigint NOT NULL,
    context_count         bigint NOT NULL,
    bound_count           bigint NOT NULL,
    tally                 bytea NOT NULL,
    crystallization_hash  bytea,
    episode_root_hash     bytea,
    open_gates            integer NOT NULL,
    blocking_gates        integer NOT NULL CHECK (blocking_gates BETWEEN 0 AND open_gates),
    witness_count         integer NOT NULL,
    audit_count           bigint NOT NULL,
    audit_head            bytea,
    finish_batch_id       bigint,
    created_at            timestamptz NOT NULL,
    updated_at            timestamptz NOT NULL,
    closed_at             timestamptz,
    sealed_at             timestamptz CHECK (sealed_at >= closed_at),
    erased_at             timestamptz,
    seal_lease_expires_at timestamptz,
    seal_alarm            text,
    surplus_witnesses     integer NOT NULL DEFAULT 0,   -- Records that a sealer found not to count.
    CHECK (status = 'ARCHIVED' OR (status = 'SEALED') = (sealed_at IS NOT NULL))
) WITH (fillfactor = 70);  -- Room for each new head beside the old, with no index to update.
CREATE INDEX episodes_by_age ON intentlog.episodes (workspace_id, created_at, id);
CREATE INDEX episodes_open ON intentlog.episodes (created_at) WHERE finish_batch_id IS NULL;
CREATE INDEX episodes_unerased ON intentlog.episodes (created_at) WHERE erased_at IS NULL;
CREATE INDEX episodes_to_seal ON intentlog.episodes (finish_batch_id)
    WHERE status IN ('CLOSING', 'CLOSING_PENDING_SEAL');

-- This primary key is what makes a write happen once.
CREATE TABLE intentlog.outcomes (
    scope_id       uuid NOT NULL,   -- The episode. Nil for an intent that opens one.
    workspace_id   integer NOT NULL,
    intent_id      uuid NOT NULL,
    batch_id       bigint NOT NULL,
    frame_offset   integer,         -- Null once nothing needs the frame.
    operation      text NOT NULL,
    principal      text NOT NULL,
    fingerprint    bytea,           -- Null if it would give away content that is gone.
    node_id        uuid,
    sequence_index bigint,
    content_hash   bytea,
    code           text,
    rule           text,
    message        text,
    details        text,
    PRIMARY KEY (scope_id, intent_id, workspace_id),
    CHECK ((code IS NULL) = (node_id IS NOT NULL))
);

CREATE TABLE intentlog.dead_letters (
    scope_id     uuid NOT NULL,
    workspace_id integer NOT NULL,
    intent_id    uuid NOT NULL,
    batch_id     bigint NOT NULL REFERENCES intentlog.batches,
    frame_offset integer NOT NULL,
    frame_length integer NOT NULL,
    failed_at    timestamptz NOT NULL,
    PRIMARY KEY (scope_id, workspace_id, intent_id)
);

CREATE TABLE intentlog.writers (
    episode_id   uuid NOT NULL,
    workspace_id integer NOT NULL,
    writer       uuid NOT NULL,
    next_n       bigint NOT NULL,
    batch_id     bigint NOT NULL,   -- The newest batch that decided one of its writes.
    PRIMARY KEY (episode_id, workspace_id, writer)
) WITH (fillfactor = 70);

CREATE TABLE intentlog.segments (
    episode_id     uuid NOT NULL,
    sequence_index bigint NOT NULL,
    node_id        uuid NOT NULL,
    type           text NOT NULL,
    agent          text NOT NULL,
    media_type     text,
    metadata       text,
    content_hash   bytea NOT NULL,
    searchable     boolean NOT NULL,
    ephemeral      boolean NOT NULL,
    reference_list text,
    intent_id      uuid NOT NULL,
    batch_id       bigint NOT NULL,   -- Not a key: a pack moves when a frame is blanked.
    frame_offset   integer NOT NULL,
    frame_length   integer NOT NULL,
    created_at     timestamptz NOT NULL,
    claimed_at_ms  bigint,
    PRIMARY KEY (episode_id, sequence_index)
);
CREATE INDEX segments_by_id ON intentlog.segments (episode_id, node_id);
CREATE INDEX segments_by_batch ON intentlog.segments (batch_id);

-- Every node that is not a segment.
CREATE TABLE intentlog.nodes (
    episode_id    uuid NOT NULL,
    position      bigint NOT NULL,
    node_id       uuid NOT NULL,
    type          text NOT NULL,
    agent         text NOT NULL,
    subject_id    uuid,
    segment_count bigint NOT NULL,
    payload       text NOT NULL,
    created_at    timestamptz NOT NULL,
    intent_id     uuid NOT NULL,
    batch_id      bigint NOT NULL,
    media_type    text,
    source        text,
    metadata      text,
    content_hash  bytea,
    frame_offset  integer,
    frame_length  integer,
    PRIMARY KEY (episode_id, position),
    CONSTRAINT registered_type CHECK (type IN ('signal', 'attachment', 'context', 'consultation',
        'participation', 'crystallization', 'codicil', 'erasure', 'tombstone', 'gate', 'decision',
        'timeout', 'proposal', 'signature', 'witness', 'anchor'))   -- G-5
);
CREATE UNIQUE INDEX nodes_by_id ON intentlog.nodes (episode_id, node_id);
CREATE UNIQUE INDEX nodes_by_subject ON intentlog.nodes (episode_id, subject_id, type)
    WHERE subject_id IS NOT NULL;
CREATE UNIQUE INDEX nodes_one_conclusion ON intentlog.nodes (episode_id, subject_id)
    WHERE type IN ('decision', 'timeout');   -- G-17
CREATE INDEX nodes_by_batch ON intentlog.nodes (batch_id);

-- An attachment's content. A part is pending until a sweep has seen the attachment that owns it.
CREATE TABLE intentlog.parts (
    episode_id       uuid NOT NULL,
    node_id          uuid NOT NULL,
    number           integer NOT NULL,
    attach_intent_id uuid NOT NULL,
    content_hash     bytea NOT NULL,
    intent_id        uuid NOT NULL,
    batch_id         bigint NOT NULL,
    frame_offset     integer NOT NULL,
    frame_length     integer NOT NULL,
    created_at       timestamptz NOT NULL,
    pending          boolean NOT NULL DEFAULT true,
    PRIMARY KEY (episode_id, node_id, number)
);
CREATE INDEX parts_by_batch ON intentlog.parts (batch_id);
CREATE INDEX parts_pending ON intentlog.parts (episode_id, node_id) WHERE pending;

-- Apart from the content, which is in S3 (§4.8.3). A salt is never anywhere else.
CREATE TABLE intentlog.salts (
    episode_id uuid NOT NULL,
    node_id    uuid NOT NULL,
    salt       bytea NOT NULL,
    PRIMARY KEY (episode_id, node_id)
);

CREATE TABLE intentlog.bindings (
    episode_id                     uuid NOT NULL,
    node_id                        uuid NOT NULL,
    provided_before_sequence_index bigint,
    verifiability_at_seal          text,
    entry_hash                     bytea NOT NULL,
    PRIMARY KEY (episode_id, node_id)
);

-- Context writes that were declared. One that never commits becomes a declared gap (G-41).
CREATE TABLE intentlog.context_writes (
    episode_id    uuid NOT NULL,
    workspace_id  integer NOT NULL,
    intent_id     uuid NOT NULL,
    batch_id      bigint NOT NULL,
    type          text NOT NULL,
    agent         text,
    segment_count bigint NOT NULL,
    declared_at   timestamptz NOT NULL DEFAULT date_trunc('milliseconds', now()),
    gap_intent_id uuid NOT NULL DEFAULT gen_random_uuid(),
    PRIMARY KEY (episode_id, workspace_id, intent_id)
);

-- How far the removal of each erasure's bytes has come. The erasure itself is a node.
CREATE TABLE intentlog.erasures (
    episode_id        uuid NOT NULL,
    subject_id        uuid NOT NULL,   -- A node, or the episode itself.
    workspace_id      integer NOT NULL,
    erased_at         timestamptz NOT NULL,
    horizon           bigint,          -- The last batch that can hold the bytes, once released.
    -- For a workspace's dead letters that have no episode. The two ids are then made up.
    batch_ids         bigint[] NOT NULL DEFAULT '{}',
    points_due_at     timestamptz DEFAULT now(),
    points_deleted_at timestamptz,
    retry_at          timestamptz NOT NULL DEFAULT now(),
    waiting_for       text NOT NULL DEFAULT 'the recovery role, or `intentlog sweep`',
    completed_at      timestamptz,
    PRIMARY KEY (episode_id, subject_id)
);
CREATE INDEX erasures_open ON intentlog.erasures (retry_at) WHERE completed_at IS NULL;
CREATE INDEX erasures_points ON intentlog.erasures (points_due_at) WHERE points_due_at IS NOT NULL;

CREATE TABLE intentlog.retrievals (
    episode_id     uuid NOT NULL,
    number         bigint GENERATED ALWAYS AS IDENTITY,
    record_id      uuid NOT NULL DEFAULT gen_random_uuid(),
    principal      text NOT NULL,
    actor          text NOT NULL,
    tool_name      text NOT NULL,
    parameters     text NOT NULL,
    segment_ids    uuid[] NOT NULL,
    snapshot_index bigint,
    wall_clock     timestamptz NOT NULL,
    PRIMARY KEY (episode_id, number)
);

CREATE TABLE intentlog.audit_records (
    audit_id              uuid NOT NULL,
    chain_key             text COLLATE "C" NOT NULL,   -- The episode's id, as text.
    delta_sequence        bigint NOT NULL,
    delta_type            text NOT NULL,
    agent_id              text NOT NULL,
    session_id            text NOT NULL,
    human_actor           text,
    wall_clock_time       timestamptz NOT NULL,
    episode_time          bigint NOT NULL,
    forward_delta         text NOT NULL,
    reverse_delta         text NOT NULL,
    affected_nodes        text[] NOT NULL,
    trigger_context       text NOT NULL,
    explicit_reason       text,
    caught_by             text NOT NULL,
    detection_window_open boolean NOT NULL,
    prior_audit_hash      bytea,
    record_hash           bytea NOT NULL,
    PRIMARY KEY (chain_key, delta_sequence)
);

CREATE TABLE intentlog.seals (
    episode_id               uuid PRIMARY KEY REFERENCES intentlog.episodes,
    spine_algorithm_version  integer NOT NULL,
    ordering_version         integer NOT NULL,
    hash_version             integer NOT NULL,
    spine_root               bytea NOT NULL,
    signal_manifest_hash     bytea NOT NULL,
    structural_manifest_hash bytea NOT NULL,
    exclusion_hash           bytea NOT NULL,
    context_manifest_hash    bytea NOT NULL,
    episode_root_hash        bytea NOT NULL,
    capture_posture          text NOT NULL,
    context_entry_count      bigint NOT NULL,
    leaf_count               bigint NOT NULL,
    closed_at                timestamptz NOT NULL,
    sealed_at                timestamptz NOT NULL
);

-- What nodes and seals leave to be done. The triggers below keep both tables, in the same commit.
CREATE TABLE intentlog.open_gates (
    episode_id uuid NOT NULL,
    node_id    uuid NOT NULL,
    number     bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
    raised_at  timestamptz NOT NULL,
    timeout_at timestamptz NOT NULL,
    PRIMARY KEY (episode_id, node_id)
);
CREATE INDEX open_gates_by_timeout ON intentlog.open_gates (timeout_at);

CREATE TABLE intentlog.due_anchors (
    episode_id      uuid NOT NULL,
    subject_id      uuid NOT NULL,   -- A crystallization or, for its seal, the episode.
    crystallized_at timestamptz NOT NULL,
    retry_at        timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (episode_id, subject_id)
);
CREATE INDEX due_anchors_by_retry ON intentlog.due_anchors (retry_at);

CREATE FUNCTION intentlog.follow_node() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    CASE NEW.type
    WHEN 'gate' THEN
        INSERT INTO intentlog.open_gates (episode_id, node_id, raised_at, timeout_at) VALUES (
            NEW.episode_id, NEW.node_id, NEW.created_at,
            (NEW.payload::json ->> 'timeout_at')::timestamptz
        );
    WHEN 'decision', 'timeout' THEN
        DELETE FROM intentlog.open_gates
        WHERE episode_id = NEW.episode_id AND node_id = NEW.subject_id;
    WHEN 'crystallization' THEN
        INSERT INTO intentlog.due_anchors
        SELECT NEW.episode_id, NEW.node_id, NEW.created_at FROM intentlog.deployment WHERE anchoring;
    WHEN 'anchor' THEN
        DELETE FROM intentlog.due_anchors
        WHERE episode_id = NEW.episode_id AND subject_id = NEW.subject_id;
    END CASE;
    RETURN NULL;
END $$;
CREATE TRIGGER follow AFTER INSERT ON intentlog.nodes FOR EACH ROW
    WHEN (NEW.type IN ('gate', 'decision', 'timeout', 'crystallization', 'anchor'))
    EXECUTE FUNCTION intentlog.follow_node();

CREATE FUNCTION intentlog.follow_seal() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO intentlog.due_anchors
    SELECT NEW.episode_id, NEW.episode_id, NEW.sealed_at FROM intentlog.deployment WHERE anchoring;
    RETURN NULL;
END $$;
CREATE TRIGGER follow AFTER INSERT ON intentlog.seals FOR EACH ROW
    EXECUTE FUNCTION intentlog.follow_seal();

-- One row for each Qdrant collection, which holds the vectors of one embedder only.
CREATE TABLE intentlog.indexes (
    collection text PRIMARY KEY DEFAULT 'intentlog_' || replace(gen_random_uuid()::text, '-', ''),
    state      text NOT NULL CHECK (state IN ('building', 'active', 'retired')),
    setting    text NOT NULL,               -- The value of INTENTLOG_EMBEDDER that made it.
    embedder   text NOT NULL,
    mark       bigint NOT NULL DEFAULT 0,   -- Also kept in the collection, which must not fall behind.
    generation bigint NOT NULL DEFAULT 0    -- Counts the times that it did.
);
CREATE UNIQUE INDEX indexes_one_of_each ON intentlog.indexes (state) WHERE state <> 'retired';

-- The ledger of ASTP §12.4: one entry for each committed intent. Refusals stay outside it (G-1).
CREATE VIEW intentlog.ledger AS
SELECT o.intent_id,
       o.workspace_id,
       coalesce(nullif(o.scope_id, '00000000-0000-0000-0000-000000000000'), o.node_id) AS episode_id,
       o.operation,
       o.principal,
       o.node_id,
       o.batch_id,
       b.phase,
       b.declared_at AS initiated_at,
       b.stored_at,
       b.committed_at,
       b.coordinated_at,
       b.completed_at
FROM intentlog.outcomes o JOIN intentlog.batches b ON b.id = o.batch_id
WHERE o.code IS NULL;

-- The record only grows. Erasure may empty a node's source and metadata, and nothing else of it.
CREATE FUNCTION intentlog.refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'intentlog.% refuses this %: the record is immutable (ASTP G-1, G-2)',
        TG_TABLE_NAME, TG_OP
        USING ERRCODE = 'integrity_constraint_violation', HINT = 'Use `intentlog erase`.';
END $$;

CREATE TRIGGER immutable BEFORE UPDATE OR DELETE OR TRUNCATE ON intentlog.audit_records
    EXECUTE FUNCTION intentlog.refuse();
CREATE TRIGGER immutable BEFORE UPDATE OR DELETE OR TRUNCATE ON intentlog.bindings
    EXECUTE FUNCTION intentlog.refuse();
CREATE TRIGGER immutable BEFORE UPDATE OR DELETE OR TRUNCATE ON intentlog.seals
    EXECUTE FUNCTION intentlog.refuse();
CREATE TRIGGER immutable BEFORE UPDATE ON intentlog.salts EXECUTE FUNCTION intentlog.refuse();

CREATE TRIGGER permanent BEFORE DELETE OR TRUNCATE ON intentlog.segments
    EXECUTE FUNCTION intentlog.refuse();
CREATE TRIGGER immutable BEFORE UPDATE ON intentlog.segments FOR EACH ROW
    WHEN (to_jsonb(NEW) <> to_jsonb(OLD) || '{"metadata": null}')
    EXECUTE FUNCTION intentlog.refuse();

CREATE TRIGGER permanent BEFORE DELETE OR TRUNCATE ON intentlog.nodes
    EXECUTE FUNCTION intentlog.refuse();
CREATE TRIGGER immutable BEFORE UPDATE ON intentlog.nodes FOR EACH ROW
    WHEN (to_jsonb(NEW) <> to_jsonb(OLD) || '{"source": null, "metadata": null}')
    EXECUTE FUNCTION intentlog.refuse();

CREATE TRIGGER permanent BEFORE DELETE OR TRUNCATE ON intentlog.outcomes
    EXECUTE FUNCTION intentlog.refuse();

CREATE TRIGGER permanent BEFORE DELETE OR TRUNCATE ON intentlog.episodes
    EXECUTE FUNCTION intentlog.refuse();
CREATE TRIGGER immutable BEFORE UPDATE ON intentlog.episodes FOR EACH ROW
    WHEN ((NEW.id, NEW.workspace_id, NEW.agent, NEW.capture_posture, NEW.predecessor_id)
              IS DISTINCT FROM
          (OLD.id, OLD.workspace_id, OLD.agent, OLD.capture_posture, OLD.predecessor_id)
       OR OLD.erased_at IS NOT NULL AND NEW.erased_at IS DISTINCT FROM OLD.erased_at
       OR OLD.sealed_at IS NOT NULL AND
          (NEW.sealed_at, NEW.closed_at, NEW.episode_root_hash, NEW.segment_count, NEW.leaf_count)
              IS DISTINCT FROM
          (OLD.sealed_at, OLD.closed_at, OLD.episode_root_hash, OLD.segment_count, OLD.leaf_count))
    EXECUTE FUNCTION intentlog.refuse();
