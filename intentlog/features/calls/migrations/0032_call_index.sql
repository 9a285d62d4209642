-- What queries across a workspace filter and add up, copied from each call. Erased with it.
CREATE TABLE intentlog.calls (
    episode_id    uuid NOT NULL,
    node_id       uuid NOT NULL,
    workspace_id  integer NOT NULL,
    type          text NOT NULL,
    name          text NOT NULL,   -- Of the model or the tool.
    status        text NOT NULL,
    agent         text NOT NULL,
    started_at    timestamptz NOT NULL,
    seconds       float8 NOT NULL,
    input_tokens  bigint NOT NULL,
    output_tokens bigint NOT NULL,
    trace_id      uuid,
    PRIMARY KEY (episode_id, node_id)
);
CREATE INDEX calls_by_time ON intentlog.calls (workspace_id, started_at, node_id);
CREATE INDEX calls_by_name ON intentlog.calls (workspace_id, name, started_at, node_id);
CREATE INDEX calls_by_agent ON intentlog.calls (workspace_id, agent, started_at, node_id);
CREATE INDEX calls_failed ON intentlog.calls (workspace_id, status, started_at, node_id)
    WHERE status <> 'ok';
CREATE INDEX calls_failed_by_name ON intentlog.calls (workspace_id, name, started_at, node_id)
    WHERE status <> 'ok';
CREATE INDEX calls_by_trace ON intentlog.calls (trace_id) WHERE trace_id IS NOT NULL;
