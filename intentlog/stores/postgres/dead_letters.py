"""Intents that were refused as `failed`, and whose frames are still kept."""

from uuid import UUID

from intentlog.protocol.limits import DEAD_LETTER_DAYS
from intentlog.protocol.rows import DeadLetterRow
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.tables import columns

_LETTERS = f"SELECT {columns(DeadLetterRow)} FROM intentlog.dead_letters"


async def find(database: Database, intent_id: UUID) -> list[DeadLetterRow]:
    """An id made from an episode's key can be dead in several workspaces."""
    rows = await database.fetch(f"{_LETTERS} WHERE intent_id = $1", intent_id)
    return [DeadLetterRow(*row) for row in rows]


async def expired(database: Database, *, limit: int) -> list[DeadLetterRow]:
    sql = f"{_LETTERS} WHERE failed_at < now() - make_interval(days => $1) LIMIT $2"
    return [DeadLetterRow(*row) for row in await database.fetch(sql, DEAD_LETTER_DAYS, limit)]


async def discard(database: Database, letter: DeadLetterRow) -> bool:
    """Hand a dead letter's frame to the next sweep. The intent stays refused."""
    return bool(
        await database.fetch(
            """
            WITH letter AS (
                DELETE FROM intentlog.dead_letters
                WHERE scope_id = $1 AND workspace_id = $2 AND intent_id = $3
                RETURNING batch_id, frame_offset
            )
            UPDATE intentlog.batches SET unused_frames = unused_frames || letter.frame_offset
            FROM letter WHERE id = letter.batch_id RETURNING id
            """,
            letter.scope_id,
            letter.workspace_id,
            letter.intent_id,
        )
    )
