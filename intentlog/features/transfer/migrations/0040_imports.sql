-- An import keeps what it has read in these tables, where no role or read looks. One transaction
-- then inserts all of it into the real tables, verifies it there, and empties these.
CREATE TABLE intentlog.imports (
    workspace_id   integer PRIMARY KEY REFERENCES intentlog.workspaces,
    export_id      uuid NOT NULL,
    made_workspace boolean NOT NULL,   -- If so, an abort deletes the workspace again.
    renamed        boolean NOT NULL,
    line           bigint NOT NULL,    -- The last one that is staged...
    checksum       text NOT NULL,      -- ...and its checksum, which covers all lines before it.
    started_at     timestamptz NOT NULL DEFAULT now(),
    completed_at   timestamptz
);

CREATE TABLE intentlog.import_rows (
    workspace_id integer NOT NULL REFERENCES intentlog.imports ON DELETE CASCADE,
    table_name   text NOT NULL,
    line         bigint NOT NULL,
    rows         json NOT NULL,
    PRIMARY KEY (workspace_id, table_name, line)
);

-- Each batch of the export gets a new id, in the same order, and a new pack. Until the import
-- completes, that pack's row in `objects` has no batch, so no sweep or erasure visits it.
CREATE TABLE intentlog.import_batches (
    workspace_id integer NOT NULL REFERENCES intentlog.imports ON DELETE CASCADE,
    old_id       bigint NOT NULL,
    new_id       bigint NOT NULL UNIQUE,
    key          text COLLATE "C",   -- Null if none of its frames is left.
    declared_at  timestamptz NOT NULL,
    stored_at    timestamptz,
    committed_at timestamptz NOT NULL,
    PRIMARY KEY (workspace_id, old_id)
);

CREATE TABLE intentlog.import_frames (
    workspace_id integer NOT NULL REFERENCES intentlog.imports ON DELETE CASCADE,
    old_batch_id bigint NOT NULL,
    old_offset   integer NOT NULL,
    new_offset   integer NOT NULL,
    new_length   integer NOT NULL,
    PRIMARY KEY (workspace_id, old_batch_id, old_offset)
);
