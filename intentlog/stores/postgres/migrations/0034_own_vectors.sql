-- An index has one more collection for each of these sizes of writers' own vectors.
ALTER TABLE intentlog.indexes ADD COLUMN vector_sizes integer[] NOT NULL DEFAULT '{}';
