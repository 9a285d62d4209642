"""How much work is open. Every count reads a partial index, never the history."""

from intentlog.protocol.views import Backlog
from intentlog.stores.postgres.database import Database

OPEN_PHASES = ("declared", "committed", "coordinated")


async def measure(database: Database) -> dict[str, Backlog]:
    """Count intents in each open phase, and the other things that wait for a role."""
    phases = " UNION ALL ".join(
        f"""
        SELECT '{phase}', coalesce(sum(intent_count), 0), min({phase}_at)
        FROM intentlog.batches WHERE phase = '{phase}'
        """
        for phase in OPEN_PHASES
    )
    rows = await database.fetch(
        f"""
        SELECT name, items, extract(epoch FROM now() - oldest)::float8 FROM (
            {phases}
            UNION ALL SELECT 'episodes_to_seal', count(*), min(updated_at) FROM intentlog.episodes
                WHERE status IN ('CLOSING', 'CLOSING_PENDING_SEAL')
            UNION ALL SELECT 'seal_alarms', count(*), min(updated_at) FROM intentlog.episodes
                WHERE status IN ('CLOSING', 'CLOSING_PENDING_SEAL') AND seal_alarm IS NOT NULL
            UNION ALL SELECT 'open_erasures', count(*), min(erased_at) FROM intentlog.erasures
                WHERE completed_at IS NULL
            UNION ALL SELECT 'dead_letters', count(*), min(failed_at) FROM intentlog.dead_letters
        ) AS t(name, items, oldest)
        """
    )
    return {name: Backlog(items, oldest) for name, items, oldest in rows}
