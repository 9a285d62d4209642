"""Replace an episode key that is derived from content with a keyed digest of it.

An intent's id is a digest of its key, and stays for ever. A reader could test guesses against it.
"""

import hmac
from collections.abc import Sequence
from uuid import UUID, uuid5

from intentlog.protocol.formats import LEVEL_2
from intentlog.protocol.rows import NO_EPISODE
from intentlog.stores.postgres import format_level
from intentlog.stores.postgres.database import Database


async def for_key(database: Database, workspace_id: int, key: str) -> str:
    """Return the key's digest under the workspace's secret.

    Return the key itself if it has opened an episode, or if the first release may yet use it, so
    that one key never names two episodes.
    """
    [(secret, level, used)] = await database.fetch(
        f"""
        SELECT key_secret, {format_level.CURRENT}, EXISTS (
            SELECT FROM intentlog.outcomes
            WHERE scope_id = $2 AND intent_id = $3 AND workspace_id = $1
        ) FROM intentlog.workspaces WHERE id = $1
        """,
        workspace_id,
        NO_EPISODE,
        uuid5(NO_EPISODE, key),
    )
    if used or level < LEVEL_2:
        return key
    return "opaque:" + hmac.digest(secret.bytes, key.encode(), "sha256").hex()


async def episodes_opened(
    database: Database, workspace_id: int, keys: Sequence[str]
) -> dict[str, UUID]:
    """Return the episodes that these keys opened, erased ones too."""
    sql = """
        SELECT k.n, o.node_id FROM unnest($3::uuid[]) WITH ORDINALITY k(id, n), LATERAL (
            SELECT node_id FROM intentlog.outcomes
            WHERE scope_id = $2 AND intent_id = k.id AND workspace_id = $1 AND code IS NULL LIMIT 1
        ) o ORDER BY k.n
    """
    ids = [uuid5(NO_EPISODE, key) for key in keys]
    rows = await database.fetch(sql, workspace_id, NO_EPISODE, ids) if ids else []
    return {keys[n - 1]: episode_id for n, episode_id in rows}
