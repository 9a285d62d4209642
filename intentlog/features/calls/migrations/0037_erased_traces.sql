-- The traces that have had a call erased, so that a span which comes again can be refused.
CREATE TABLE intentlog.erased_traces (
    workspace_id integer NOT NULL,
    digest       bytea NOT NULL,   -- The `keyed_digest` of its id.
    PRIMARY KEY (workspace_id, digest)
);
