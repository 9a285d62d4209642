-- An erased import keeps the digest of its thread's key, so the sweep must not pass over it again.
DROP INDEX intentlog.episodes_erased_in_threads;
CREATE INDEX episodes_erased_in_threads ON intentlog.episodes (erased_at)
    WHERE thread_digest IS NOT NULL AND erased_at IS NOT NULL AND agent <> 'import';
