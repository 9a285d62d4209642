"""The outbox table's name and definition."""

from intentlog.protocol.errors import InvalidRequest

DEFAULT_TABLE = "intentlog_outbox"

_NAME_BYTES_MAX = 63  # Postgres would cut a longer one short, and so name another table.


def quoted(table: str) -> str:
    """Return `name` or `schema.name` as SQL."""
    parts = table.split(".")
    if not (
        table.isprintable()
        and len(parts) <= 2
        and all(0 < len(part.encode()) <= _NAME_BYTES_MAX for part in parts)
    ):
        raise InvalidRequest(
            f"--table takes NAME or SCHEMA.NAME, each 1 to {_NAME_BYTES_MAX} bytes of printable "
            "text."
        )
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def create_table(table: str) -> str:
    return f"""\
CREATE TABLE IF NOT EXISTS {quoted(table)} (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,

    -- What you insert.
    action text NOT NULL,
    episode_id uuid,
    thread text,
    collection text,
    document_id text,
    content text,
    options jsonb,

    -- Set on a row that is set aside.
    refused_at timestamptz,
    refusal_code text,
    refusal text,

    -- The relay's own.
    created_at timestamptz NOT NULL DEFAULT now(),
    key uuid NOT NULL DEFAULT gen_random_uuid(),
    leased_until timestamptz,
    -- NULL once the row is set aside. Two targets with one hash merely take turns.
    target bigint GENERATED ALWAYS AS (CASE WHEN refused_at IS NULL THEN hashtextextended(
        coalesce(episode_id::text, thread, collection || '/' || document_id), 0
    ) END) STORED,
    bytes bigint GENERATED ALWAYS AS (
        coalesce(octet_length(content), 0)::bigint + coalesce(octet_length(options::text), 0)
        + coalesce(octet_length(thread), octet_length(collection || document_id), 0)
    ) STORED,

    UNIQUE (target, id),
    CONSTRAINT columns_fit_action CHECK (CASE
        WHEN action = 'append' THEN content IS NOT NULL
            AND num_nonnulls(episode_id, thread) = 1 AND num_nonnulls(collection, document_id) = 0
        WHEN action IN ('put', 'delete') THEN (content IS NOT NULL) = (action = 'put')
            AND num_nonnulls(episode_id, thread) = 0 AND num_nonnulls(collection, document_id) = 2
        ELSE false
    END)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
"""
