"""Run `check`'s comparisons on an imported workspace, before its transaction commits."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace

from intentlog import registry
from intentlog.features.transfer.sql import publishing
from intentlog.features.transfer.sql.staging import Import
from intentlog.features.transfer.sql.transaction import LongTransaction
from intentlog.protocol.errors import Erased
from intentlog.protocol.nodes import Attachment, Signature, payload_of
from intentlog.protocol.trust.signature import SignedFields, signature_error
from intentlog.recovery.check import CHECKERS
from intentlog.recovery.check.episodes import check_episode
from intentlog.recovery.check.packs import check_pack
from intentlog.recovery.check.rows import check_rows
from intentlog.recovery.findings import Finding, Kind
from intentlog.stores.connections import Stores
from intentlog.stores.content import read_attachment
from intentlog.stores.postgres import inventory, nodes
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.inventory import Head

ImportCheck = Callable[[Database, int], AsyncIterator[Finding]]

IMPORT_CHECKS: list[ImportCheck] = registry.load(lambda feature: feature.import_checks)


async def findings(stores: Stores, tx: LongTransaction, work: Import) -> AsyncIterator[Finding]:
    """Each stage relies on the ones before it, so stop at the first finding."""
    stores = replace(stores, database=tx)
    async for episode_id in publishing.episode_ids(tx, work):
        if head := await inventory.head(tx, episode_id):
            for finding in await check_episode(tx, head):
                yield finding
            async for finding in _check_nodes(stores, head):
                yield finding
    for check in IMPORT_CHECKS:
        async for finding in check(tx, work.workspace_id):
            yield finding
    checkers = [make(tx) for make in CHECKERS]
    async for batch_id in publishing.batch_ids(tx, work):
        record = await inventory.batch(tx, batch_id)
        found, frames = await check_pack(stores, record)
        if frames:
            found += check_rows(record, frames)
            for checker in checkers:
                found += await checker.batch(record, frames)
        for finding in found:
            yield finding


async def _check_nodes(stores: Stores, head: Head) -> AsyncIterator[Finding]:
    """Verify what `check` takes on trust: a seal's signatures, and each attachment as a whole."""
    async for page in nodes.every(stores.database, head.episode.id):
        for node in page:
            if node.type == Attachment.node_type:
                with suppress(Erased):
                    async for _ in read_attachment(stores, node):  # It raises if one is wrong.
                        pass
            elif node.type == Signature.node_type and (seal := head.seal):
                sealed = SignedFields(
                    seal.episode_id,
                    head.episode.agent,
                    seal.episode_root_hash,
                    seal.spine_algorithm_version,
                    seal.leaf_count,
                    seal.closed_at,
                )
                if why := signature_error(sealed, payload_of(node, Signature).record):
                    yield Finding(Kind.BROKEN_SEAL, f"episode {seal.episode_id}", why)
