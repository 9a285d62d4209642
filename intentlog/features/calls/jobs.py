"""The erasure step that deletes what queries know of erased calls."""

from intentlog.features.calls import sql
from intentlog.recovery.erasure_steps import ErasureStep
from intentlog.recovery.report import Report
from intentlog.stores.connections import Stores
from intentlog.stores.postgres.erasure_progress import ErasureGroup


async def erase_calls(stores: Stores, work: ErasureGroup, report: Report) -> None:
    await sql.delete(stores.database, work.episode_id, work.node_ids)


ERASE_CALLS = ErasureStep("calls", erase_calls)
