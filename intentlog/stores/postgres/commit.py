"""The commit: the one transaction in which intents get their outcomes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from msgspec.structs import astuple

from intentlog.protocol.decide import Item, Known, Verdict
from intentlog.protocol.rows import (
    EpisodeRow,
    ErasureRow,
    IntentKey,
    OutcomeRow,
    Row,
    Turn,
    WriterKey,
)
from intentlog.stores.postgres import erasing, nodes, tables
from intentlog.stores.postgres.database import Connection, Database


async def commit(
    database: Database,
    batch_id: int | None,
    items: Sequence[Item],
    decide: Callable[[Known], Verdict],
    *,
    rehearse: bool = False,
) -> Verdict | None:
    """Win the batch, decide its items under their episodes' locks, and write the verdict.

    Return None if the batch is no longer declared, because someone has committed or abandoned
    it. That someone may be the caller, whose earlier COMMIT went unanswered.
    """
    async with database.transaction(commit=not rehearse) as tx:
        if batch_id is not None and not await tx.fetch(
            "SELECT FROM intentlog.batches WHERE id = $1 AND phase = 'declared' FOR NO KEY UPDATE",
            batch_id,
        ):
            return None
        known = await _lock_and_read(tx, items)
        verdict = decide(known)
        await _write(tx, known, verdict)
        if batch_id is not None:
            await _mark_committed(tx, batch_id, verdict.unused_frames)
    return verdict


async def find_outcomes(tx: Connection, keys: Collection[IntentKey]) -> dict[IntentKey, OutcomeRow]:
    if not keys:
        return {}
    # LATERAL with a LIMIT is always one index probe for each key, whatever the statistics say.
    rows = await tx.fetch(
        f"""
        SELECT found.* FROM unnest($1::uuid[], $2::int[], $3::uuid[]) AS k(scope, workspace, id),
        LATERAL (
            SELECT {tables.columns(OutcomeRow)} FROM intentlog.outcomes
            WHERE scope_id = k.scope AND workspace_id = k.workspace AND intent_id = k.id LIMIT 1
        ) found
        """,
        *zip(*keys, strict=True),
    )
    return {IntentKey(*row[:3]): OutcomeRow(*row) for row in rows}


async def _lock_and_read(tx: Connection, items: Sequence[Item]) -> Known:
    submissions = [item.submission for item in items]
    node_keys = {key for s in submissions for key in s.intent.op.names(s.intent.episode)}
    named = {s.intent.episode for s in submissions} | {key.episode_id for key in node_keys}
    # Locks are taken in one order, so that batches do not deadlock over episodes. An episode that
    # does not exist has no row to lock. There, the primary keys fail the slower of two racers.
    episodes = await tx.fetch(
        f"""
        SELECT {tables.columns(EpisodeRow)} FROM intentlog.episodes
        WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE
        """,
        list(named),
    )
    outcomes = await find_outcomes(tx, {submission.key for submission in submissions})
    writers = {writer for submission in submissions if (writer := submission.writer_key())}
    counters = await tx.fetch(
        """
        SELECT date_trunc('milliseconds', clock_timestamp()), found.* FROM (SELECT) always
        LEFT JOIN (
            SELECT w.* FROM unnest($1::uuid[], $2::int[], $3::uuid[]) AS k(episode, workspace, id),
            LATERAL (
                SELECT episode_id, workspace_id, writer, next_n, batch_id FROM intentlog.writers
                WHERE episode_id = k.episode AND workspace_id = k.workspace AND writer = k.id
                LIMIT 1
            ) w
        ) found ON true
        """,
        *(zip(*writers, strict=True) if writers else ((), (), ())),
    )
    absent = list(named - {row["id"] for row in episodes})
    if absent and await tx.fetch("SELECT FROM intentlog.episodes WHERE id = ANY($1)", absent):
        # It was opened while we read, so we may have seen its open's outcome without its row.
        return await _lock_and_read(tx, items)
    return Known(
        now=counters[0][0],
        episodes={row["id"]: tables.episode_row(row) for row in episodes},
        outcomes=outcomes,
        turns={WriterKey(*row[1:4]): Turn(*row[4:]) for row in counters if row["writer"]},
        named_rows=await nodes.all_about(tx, node_keys) if node_keys else (),
    )


async def _write(tx: Connection, known: Known, verdict: Verdict) -> None:
    # Not one upsert, which would overwrite an episode that a racing batch has just opened.
    heads = verdict.episodes.values()
    await tables.insert(tx, EpisodeRow, [astuple(e) for e in heads if e.id not in known.episodes])
    await tables.update_by_id(tx, EpisodeRow, [astuple(e) for e in heads if e.id in known.episodes])

    by_type: defaultdict[type, list[Row]] = defaultdict(list)
    for row in verdict.rows:
        by_type[type(row)].append(row)
    for row_type, rows in by_type.items():
        await tables.insert(tx, row_type, rows)
    if ErasureRow in by_type:
        await erasing.take_effect(tx, [row for row in verdict.rows if isinstance(row, ErasureRow)])

    if verdict.turns:
        await tx.execute(
            """
            INSERT INTO intentlog.writers AS w (episode_id, workspace_id, writer, next_n, batch_id)
            SELECT * FROM unnest($1::uuid[], $2::int[], $3::uuid[], $4::int8[], $5::int8[])
            ON CONFLICT (episode_id, workspace_id, writer) DO UPDATE
            SET next_n = greatest(w.next_n, excluded.next_n),
                batch_id = greatest(w.batch_id, excluded.batch_id)
            """,
            *zip(*verdict.turns, strict=True),
            *zip(*verdict.turns.values(), strict=True),
        )


async def _mark_committed(tx: Connection, batch_id: int, unused_frames: list[int]) -> None:
    await tx.execute(
        """
        WITH pack AS (
            UPDATE intentlog.objects SET state = 'live' WHERE batch_id = $1 AND state = 'declared'
        )
        UPDATE intentlog.batches
        SET phase = 'committed', stored_at = now(), committed_at = clock_timestamp(),
            unused_frames = $2
        WHERE id = $1
        """,
        batch_id,
        unused_frames,
    )
