-- Shared state. `state_commits` is part of the record. The other tables follow from it and from the
-- segments' content, and `intentlog check` compares them with that. Keys start with the workspace,
-- since its state carries on across episodes.

-- A commit is decided under its workspace's row. A sequence would commit out of order, and a
-- poller would miss rows.
CREATE TABLE intentlog.state_clocks (
    workspace_id integer PRIMARY KEY,
    clock        bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 50);

-- Ids, names and paths only. Whatever can be erased is in `state_messages` and `state_values`.
CREATE TABLE intentlog.state_commits (
    workspace_id integer NOT NULL,
    clock        bigint NOT NULL,
    id           uuid NOT NULL,
    episode_id   uuid NOT NULL,
    verb         text NOT NULL,
    outcome      text NOT NULL CHECK (outcome IN ('applied', 'fast_forward', 'held', 'no_op')),
    branch       text NOT NULL,
    agent        text NOT NULL,
    principal    text NOT NULL,
    governs      boolean NOT NULL,
    created_at   timestamptz NOT NULL,
    size         integer NOT NULL,
    said_at      bigint NOT NULL,
    parent       bigint NOT NULL,
    head         bigint NOT NULL,
    other_parent bigint NOT NULL,
    depth        bigint NOT NULL,
    run          bigint NOT NULL,
    page         bigint NOT NULL,
    edits        bytea NOT NULL,
    notes        text NOT NULL,
    isolated     boolean NOT NULL,
    draft_id     uuid,
    entry_id     uuid,
    chain_id     uuid,
    entry_at     bigint,
    explained    boolean NOT NULL,
    PRIMARY KEY (workspace_id, clock)
);
CREATE INDEX state_commits_by_id ON intentlog.state_commits (workspace_id, id);
CREATE INDEX state_runs ON intentlog.state_commits (workspace_id, clock) WHERE run = clock;
CREATE UNIQUE INDEX state_spent_drafts ON intentlog.state_commits (workspace_id, draft_id)
    WHERE draft_id IS NOT NULL;
CREATE INDEX state_chains ON intentlog.state_commits (workspace_id, chain_id, clock)
    WHERE chain_id IS NOT NULL;
CREATE INDEX state_entries ON intentlog.state_commits (workspace_id, clock)
    WHERE entry_id IS NOT NULL;
CREATE INDEX state_entries_by_id ON intentlog.state_commits (workspace_id, entry_id)
    WHERE entry_id IS NOT NULL;
CREATE INDEX state_registrations ON intentlog.state_commits (workspace_id, agent, clock)
    WHERE verb IN ('register', 'deregister') AND outcome = 'applied';
CREATE TRIGGER immutable BEFORE UPDATE OR DELETE OR TRUNCATE ON intentlog.state_commits
    EXECUTE FUNCTION intentlog.refuse();

CREATE TABLE intentlog.state_branches (
    workspace_id integer NOT NULL,
    name         text COLLATE "C" NOT NULL,
    clock        bigint NOT NULL,   -- Of the commit that last moved it.
    PRIMARY KEY (workspace_id, name)
) WITH (fillfactor = 70);

CREATE TABLE intentlog.state_pages (
    workspace_id integer NOT NULL,
    number       bigint NOT NULL,
    body         bytea NOT NULL,
    PRIMARY KEY (workspace_id, number)
);

CREATE TABLE intentlog.state_messages (
    workspace_id integer NOT NULL,
    clock        bigint NOT NULL,
    why          text NOT NULL,
    topic        bytea,
    change       text,
    PRIMARY KEY (workspace_id, clock)
);

CREATE TABLE intentlog.state_values (
    workspace_id integer NOT NULL,
    clock        bigint NOT NULL,
    position     integer NOT NULL,
    value        text NOT NULL,
    PRIMARY KEY (workspace_id, clock, position)
);

CREATE TABLE intentlog.state_holds (
    workspace_id    integer NOT NULL,
    clock           bigint NOT NULL,
    gate_episode_id uuid NOT NULL,
    -- The ids of the hold's intents are made from this, so that no caller can take one first.
    seed            uuid NOT NULL DEFAULT gen_random_uuid(),
    gate_id         uuid,
    outcome         text,
    commit_id       uuid,
    message         text,
    PRIMARY KEY (workspace_id, clock)
);
CREATE INDEX state_holds_open ON intentlog.state_holds (workspace_id, clock) WHERE outcome IS NULL;

CREATE TABLE intentlog.state_events (
    episode_id          uuid NOT NULL,
    node_id             uuid NOT NULL,
    number              bigint GENERATED ALWAYS AS IDENTITY,
    workspace_id        integer NOT NULL,
    source              text NOT NULL,
    watermark           timestamptz,
    original_episode_id uuid NOT NULL,
    original_id         uuid NOT NULL,
    idempotency_key     bytea,
    event_id            bytea,
    fingerprint         bytea,
    change              bytea,
    PRIMARY KEY (episode_id, node_id)
);
CREATE INDEX ON intentlog.state_events (workspace_id, idempotency_key, number)
    WHERE idempotency_key IS NOT NULL;
CREATE INDEX ON intentlog.state_events (workspace_id, event_id, number) WHERE event_id IS NOT NULL;
CREATE INDEX ON intentlog.state_events (workspace_id, fingerprint, number)
    WHERE fingerprint IS NOT NULL;
CREATE INDEX ON intentlog.state_events (workspace_id, change, number) WHERE change IS NOT NULL;
CREATE INDEX ON intentlog.state_events (workspace_id, source, watermark)
    WHERE watermark IS NOT NULL AND original_id = node_id;
