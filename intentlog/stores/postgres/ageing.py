"""Find the episodes that time has caught up with."""

from intentlog.protocol.rows import EpisodeRow
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.tables import columns, episode_row

_OLDER = f"""
    SELECT {columns(EpisodeRow)} FROM intentlog.episodes
    WHERE created_at < now() - make_interval(secs => $1) AND {{}} ORDER BY created_at LIMIT $2
"""


async def idle(database: Database, seconds: float, limit: int) -> list[EpisodeRow]:
    # An index on `updated_at` would cost every write, so this looks at each open episode.
    still_open = """
        finish_batch_id IS NULL AND blocking_gates = 0
        AND updated_at < now() - make_interval(secs => $1) AND NOT EXISTS (
            SELECT FROM intentlog.parts p WHERE pending AND episode_id = episodes.id
        )
    """
    return list(map(episode_row, await database.fetch(_OLDER.format(still_open), seconds, limit)))


async def expired(database: Database, seconds: float, limit: int) -> list[EpisodeRow]:
    rows = await database.fetch(_OLDER.format("erased_at IS NULL"), seconds, limit)
    return list(map(episode_row, rows))
