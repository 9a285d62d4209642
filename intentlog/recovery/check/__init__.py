"""`intentlog check`: compare all four stores, and repair them. It can run beside live writes."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from uuid import UUID

import msgspec
from msgspec.structs import replace

from intentlog import registry
from intentlog.coordinator.search.marks import has_lost_points, read_mark
from intentlog.coordinator.search.service import Search
from intentlog.protocol.errors import CorruptData
from intentlog.recovery.check.compacted import check_compacted
from intentlog.recovery.check.episodes import check_episode, check_tips
from intentlog.recovery.check.packs import check_listing, check_pack
from intentlog.recovery.check.points import PointCheck
from intentlog.recovery.check.progress import ProgressSaver, Stage
from intentlog.recovery.check.rows import check_rows
from intentlog.recovery.findings import Checker, Finding, Kind
from intentlog.recovery.pacing import Pacer, with_retries
from intentlog.stores.connections import Stores
from intentlog.stores.pairing import has_our_marker
from intentlog.stores.postgres import indexing, inventory, supersessions

_LINES_MAX = 1000

CHECKERS: list[type[Checker]] = registry.load(lambda feature: feature.checks)


class Line(msgspec.Struct, frozen=True):
    kind: str
    subject: str
    detail: str
    repaired: bool


class Checked(msgspec.Struct):
    batches: int = 0
    episodes: int = 0
    found: dict[str, int] = msgspec.field(default_factory=Counter)
    repaired: int = 0
    findings: list[Line] = []  # The first of them. `found` counts them all.
    resumed: bool = False  # If so, the counts include the earlier run's, and `findings` does not.

    @property
    def outstanding(self) -> int:
        return sum(self.found.values()) - self.repaired


async def check(
    stores: Stores,
    search: Search,
    *,
    repair: bool = False,
    resume: bool = False,
    rate: float | None = None,
    on_finding: Callable[[Line], None] = lambda _: None,
) -> Checked:
    """`rate` bounds the calls to S3 and the episodes that are read, together, in each second."""
    pace, saver = Pacer(rate), ProgressSaver(stores.database)
    stores = with_retries(stores, pace)
    await has_our_marker(stores)  # Raises for another database's bucket, but not if it has none.
    if resume:
        await saver.load()
    at = saver.progress
    result = Checked(at.batches, at.episodes, Counter(at.found), at.repaired)
    result.resumed = at.stage is not Stage.START
    try:
        async for finding in _findings(stores, search, result, saver, pace):
            repaired = repair and await _repair(finding)
            line = Line(finding.kind, finding.subject, finding.detail, repaired)
            result.found[finding.kind.value] += 1
            result.repaired += repaired
            if len(result.findings) < _LINES_MAX:
                result.findings.append(line)
            on_finding(line)
    except BaseException:
        await saver.save()
        raise
    await saver.clear()
    return result


async def _repair(finding: Finding) -> bool:
    try:
        return finding.repair is not None and await finding.repair() is not False
    except CorruptData:
        return False  # What it would be derived from is damaged too.


async def _findings(
    stores: Stores, search: Search, result: Checked, saver: ProgressSaver, pace: Pacer
) -> AsyncIterator[Finding]:
    database, start = stores.database, saver.progress

    async def reached(stage: Stage, **position: int | UUID) -> None:
        counts = {"batches": result.batches, "episodes": result.episodes}
        found = {"found": dict(result.found), "repaired": result.repaired}
        await saver.advance(replace(saver.progress, stage=stage, **position, **counts, **found))

    points = None
    if row := await indexing.find(database):
        points = PointCheck(stores, search, row)
        if await read_mark(search.index, row.every_collection()) is None:
            if await has_lost_points(search.index, row) and not result.resumed:
                yield points.wiped()
            points = None

    # A resumed check has counted these, but its checkers must still learn what not to trust.
    checkers = [make(database) for make in CHECKERS]
    for checker in checkers:
        async for finding in checker.first():
            if not result.resumed:
                yield finding

    if start.stage <= Stage.BATCHES:
        async for batch_id in inventory.committed_batches(database, start.after_batch):
            result.batches += 1
            # A sweep may move a pack between our two readings. Real damage shows in both.
            if first := await _check_batch(stores, points, checkers, batch_id):
                for finding in await _check_batch(stores, points, checkers, batch_id):
                    if finding in first:
                        yield finding
            await reached(Stage.BATCHES, after_batch=batch_id)

    if start.stage <= Stage.EPISODES:
        async for episode_id in inventory.episode_ids(database, start.after_episode):
            await pace.step()
            result.episodes += 1
            async for finding in _check_episode(stores, episode_id):
                yield finding
            await reached(Stage.EPISODES, after_episode=episode_id)

    # One of these that is interrupted starts again.
    last_stages = {
        Stage.FEATURES: [checker.last() for checker in checkers],
        Stage.LISTING: [check_listing(stores)],
        Stage.TIPS: [check_tips(stores)],
        Stage.POINTS: [points.extra()] if points else [],
    }
    for stage, parts in last_stages.items():
        if start.stage <= stage:
            await reached(stage)
            for part in parts:
                async for finding in part:
                    yield finding


async def _check_episode(stores: Stores, episode_id: UUID) -> AsyncIterator[Finding]:
    head = await inventory.head(stores.database, episode_id)
    for finding in await check_episode(stores.database, head) if head else ():
        yield finding
    async for finding in check_compacted(stores, episode_id):
        yield finding
    if not await supersessions.match_segments(stores.database, episode_id):
        detail = "the table `supersessions` does not say what its segments supersede"
        rebuild = partial(supersessions.rebuild, stores.database, episode_id)
        yield Finding(Kind.WRONG_ROW, f"episode {episode_id}", detail, rebuild)


async def _check_batch(
    stores: Stores, points: PointCheck | None, checkers: Sequence[Checker], batch_id: int
) -> list[Finding]:
    record = await inventory.batch(stores.database, batch_id)
    findings, frames = await check_pack(stores, record)
    if frames:
        findings += check_rows(record, frames)
        for checker in checkers:
            findings += await checker.batch(record, frames)
        try:
            findings += await points.missing(record, frames) if points else []
        except ValueError as error:
            findings.append(Finding(Kind.WRONG_ROW, f"batch {batch_id}", f"in a segment, {error}"))
    detail = f"it has no row, though batch {batch_id} holds segments of it"
    orphaned = {segment.episode_id for workspace, segment in record.segments if workspace is None}
    return findings + [Finding(Kind.BROKEN_SPINE, f"episode {id_}", detail) for id_ in orphaned]
