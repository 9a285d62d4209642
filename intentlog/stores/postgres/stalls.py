"""End the transactions of paused processes, where Postgres's own time-outs do not.

None of those fires while the server waits for the rest of a COPY, or for a client to read a reply.
"""

from intentlog.stores.postgres.database import STALL_LABEL, Database


async def end_stalled(database: Database, *, dry_run: bool) -> list[int]:
    """Return the server processes ended. Their clients see an outage, and try again."""
    rows = await database.fetch(
        """
        SELECT pid, CASE WHEN $2 THEN true ELSE pg_terminate_backend(pid) END AS ended
        FROM pg_stat_activity
        WHERE datname = current_database() AND usename = session_user
          AND wait_event_type = 'Client' AND xact_start IS NOT NULL
          AND state_change + substring(application_name FROM $1)::interval < statement_timestamp()
        """,
        f"^{STALL_LABEL} ([0-9]+ ms)$",
        dry_run,
    )
    return [row["pid"] for row in rows if row["ended"]]
