"""Compare the answers in the clients' journals with the contents of the stores.

Nothing here imports intentlog, so a mistake in the product cannot excuse itself. The formats come
from the docs and the schema, and the hashes of the record from the reference package, `astp`.

journal     reads what the clients sent and were told
writes      one episode's answers against its rows: lost, doubled, reordered
proofs      its seal and its audit chain
state       the shared state's commits and events, and what its readers saw
agents      the LangGraph agent's messages, memories and erasures
feed        the copies that were kept from the feed of changes
packs       the bytes behind every row, and no others
points      the index
leftovers   whatever is unfinished or stray

It holds one episode or one page of packs at a time, besides the keys of objects and of points, and
the writes to the state.
"""

from collections import defaultdict

from tests.chaos.checker import (
    agents,
    feed,
    journal,
    leftovers,
    packs,
    points,
    proofs,
    state,
    writes,
)
from tests.chaos.checker.findings import Findings
from tests.chaos.checker.stores import open_stores

__all__ = ["Findings", "check", "settled"]


async def settled(env):
    """Whether the service has nothing left to do."""
    findings = Findings()
    async with open_stores(env) as stores:
        await leftovers.check_work(stores, findings)
        if not findings:  # Listing the bucket is slow.
            await leftovers.check_objects(stores, findings)
    return not findings


async def check(env, journals, agent_journal, copies):
    findings = Findings()
    async with open_stores(env) as stores:
        searchable = await _check_episodes(stores.postgres, journals, findings)
        searchable |= await agents.searchable(stores.postgres)
        markers = await packs.check(stores, findings)
        await agents.check(stores.postgres, agent_journal, *markers, findings)
        for copy in sorted(copies.glob("*.sqlite")):
            await feed.check(stores.postgres, copy, findings)
        await points.check(stores, searchable, findings)
        await leftovers.check_work(stores, findings)
        await leftovers.check_objects(stores, findings)
        await _count_recoveries(stores.postgres, findings)
    return findings


async def _check_episodes(postgres, journals, findings):
    """Return the episode and sequence index of each segment that should have a point."""
    by_key = defaultdict(list)
    sql = f"SELECT * FROM intentlog.episodes WHERE id NOT IN {agents.EPISODES} ORDER BY created_at"
    for row in await postgres.fetch(sql):
        by_key[row["key"]].append(row)

    searchable, sharers = set(), []
    for folder in sorted(journals.iterdir()):
        client_runs, episodes = journal.read(folder), by_key.pop(folder.name, [])
        writes.check_opening(folder.name, client_runs, episodes, findings)
        searchable |= {(str(episode["id"]),) * 2 for episode in episodes}  # Their titles.
        segments, plain = [], {}
        for episode in episodes:
            rows = await postgres.fetch(
                "SELECT * FROM intentlog.segments WHERE episode_id = $1 ORDER BY sequence_index",
                episode["id"],
            )
            await proofs.check(postgres, episode, rows, client_runs, findings)
            segments += map(writes.Segment.of, rows)
            plain |= writes.plain_hashes(client_runs, rows)
        findings.checked.update(episodes=len(episodes), segments=len(segments))
        if folder.name.startswith(state.PREFIX):
            sharers += client_runs
            continue
        writes.check(folder.name, client_runs, segments, findings, plain)

        indexed = {
            call.content_hash
            for client_run in client_runs
            for call in client_run.calls
            if call.indexed
        }
        searchable |= {
            (s.episode_id, s.sequence_index) for s in segments if plain[s.content_hash] in indexed
        }

    stored = await state.read(postgres)
    state.check(sharers, stored, findings)
    searchable |= state.searchable(sharers, stored)
    signals = "SELECT episode_id::text, node_id::text FROM intentlog.nodes WHERE type = 'signal'"
    searchable |= set(map(tuple, await postgres.fetch(signals)))
    await state.check_gate_episodes(postgres, by_key.pop(None, []), findings)
    for key in by_key:
        findings.add("uninvited", f"{key}: nobody opened this episode")
    stored = await postgres.fetchval(
        f"SELECT count(*) FROM intentlog.segments WHERE episode_id NOT IN {agents.EPISODES}"
    )
    if extra := stored - findings.checked["segments"]:
        findings.add("uninvited", f"{extra} segments are in no episode that a client opened")
    return searchable


async def _count_recoveries(postgres, findings):
    """Count recovered batches, which show that the faults did interrupt work."""
    row = await postgres.fetchrow(
        """
        SELECT count(*) AS batches,
               count(*) FILTER (WHERE phase = 'abandoned') AS batches_abandoned,
               count(*) FILTER (WHERE replays > 0) AS batches_replayed
        FROM intentlog.batches
        """
    )
    findings.checked.update(dict(row))
