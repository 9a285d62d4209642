"""Look up the keys that transactions have used."""

from collections.abc import Sequence

from intentlog.protocol.operations.transaction import TransactionRow, UsedKey
from intentlog.protocol.queries import LookupResults
from intentlog.stores.postgres.query_runner import Source
from intentlog.stores.postgres.tables import columns

TABLE = "intentlog.transaction_keys"


async def load(source: Source, lookups: Sequence[UsedKey]) -> LookupResults:
    sql = f"""
        SELECT found.* FROM unnest($1::int[], $2::uuid[]) k(workspace, id), LATERAL (
            SELECT {columns(TransactionRow)} FROM {TABLE}
            WHERE workspace_id = k.workspace AND key_id = k.id LIMIT 1
        ) found
    """
    keys = [one.workspace_id for one in lookups], [one.key_id for one in lookups]
    return {UsedKey(*row[:2]): TransactionRow(*row) for row in await source.fetch(sql, *keys)}
