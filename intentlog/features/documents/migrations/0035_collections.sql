ALTER TABLE intentlog.documents
    ADD COLUMN content_digest uuid,   -- Erased with the current version.
    ADD COLUMN dimensions integer NOT NULL DEFAULT 0;   -- Of its own vectors, if it has any.
-- A collection's documents have no namespace. A whole id could be too long for an index.
CREATE INDEX documents_by_id ON intentlog.documents
    (workspace_id, path, (left(id, 500) COLLATE "C"), digest) WHERE NOT deleted AND namespace = '{}';
