"""An imported workspace reads, repeats, seals, searches and erases as the original does."""

from uuid import uuid4

import pytest
from msgspec.structs import replace

from intentlog import KeyErased, SubjectErased, verify_proof
from intentlog.features.transfer.sql import catalog
from intentlog.protocol.errors import BadSetup, InvalidRequest
from intentlog.protocol.trust.keys import public_identity
from intentlog.stores.postgres import tokens
from tests.erasure.scan import places_containing, stores_containing
from tests.features.transfer.support import (
    INTENT,
    ROOT_KEY,
    export,
    fill,
    load,
    place_order,
    records_of,
    rows_in,
)
from tests.support.deployment import eventually, intent
from tests.support.records import WHY, assert_provable, listed, sealed


async def test_every_table_declares_how_it_moves(deployment):
    """If this fails for a new table, add a `registry.Table` to its feature's `tables`."""
    stored = await catalog.stored_columns(deployment.stores.database)
    assert sorted(table.name for table in catalog.declarations()) == sorted(stored)
    for table in (await catalog.moving_tables(deployment.stores.database)).values():
        names = {column.name for column in table.all_columns}
        assert {*table.declared.omit, *table.declared.values, *table.declared.ids} <= names
        assert table.declared.rows or {"workspace_id", "episode_id"} & names, table.name


async def everything(log, made):
    """What a client can read of the workspace, but for batch ids."""
    seen = {"episodes": await listed(log.episodes())}
    for info in seen["episodes"]:
        episode = log.episode(info.episode_id)
        seen[info.episode_id] = [
            await listed(episode.segments()),
            await listed(episode.nodes()),
            await listed(episode.audit_chain()),
            [(e.intent_id, e.committed_at) async for e in episode.ledger()],
        ]
    return seen | {
        "proof": await log.episode(made.episode.id).proof(),
        "file": await listed(log.episode(made.episode.id).read_attachment(made.file)),
        "state": [await log.state.get("/", ref) for ref in ("main", "side")],
        "commits": await listed(log.state.log()),
        "entries": await listed(log.state.entries()),
        "gates": await listed(log.gates()),
        "thread": await log.threads.get("chat"),
        "labelled": await listed(log.episodes(labels={"env": "prod"}, subject="ann")),
        "calls": await listed(log.calls.list(made.thread)),
        "order": await log.collection("orders").get("17"),
        "opaque": await log.opaque_key("jane@example.com"),
    }


@pytest.mark.slow
async def test_a_workspace_moves_whole_and_goes_on(deployment, target):
    made = await fill(deployment)
    await deployment.converge()
    await deployment.close_search()
    data = await export(deployment)
    async with deployment.serving(["api"]), deployment.client() as log:
        before = await everything(log, made)
    records = records_of(data)
    empty = [table for table in records[0]["columns"] if not rows_in(records, table)]
    assert set(empty) <= {"context_writes"}, "`fill` should put a row in each table that moves"
    assert places_containing({"export": data}, [b"CONFIDENTIAL"]) == set()

    summary = await load(target, data)
    assert summary.episodes == len(before["episodes"])
    assert await target.check() == []
    token = await target.token("moved", tokens.SCOPES)
    await target.close_search()
    async with target.serving(["api"]), target.client(token) as log:
        assert await everything(log, made) == before

    async with target.serving(INTENTLOG_ROOT_KEY="12345678" * 8), target.client(token) as log:
        proof = await log.episode(made.episode.id).proof()
        assert verify_proof(proof, trust=public_identity(ROOT_KEY)).verified
        episode = await log.open_episode(agent="writer", key="open")
        assert episode.id == made.open.id
        again = await episode.append("narwhal kept", key="kept")
        assert replace(again, batch_id=0) == replace(made.kept, batch_id=0)
        order = await place_order(log, episode)
        assert [r.node_id for r in order] == [r.node_id for r in made.order]
        batch_of = "SELECT batch_id FROM intentlog.segments WHERE node_id = $1"
        assert {r.batch_id for r in order} == {await target.value(batch_of, order[0].node_id)}
        with pytest.raises(KeyErased):
            await episode.append("CONFIDENTIAL segment", key="erased")
        with pytest.raises(SubjectErased):
            await log.open_episode(agent="writer", subject="CONFIDENTIAL subject")
        receipt = await log.subjects.receipt(made.erasure.erasure_id)
        assert receipt["workspace"] == "moved"

        await episode.commit({"/plan/b/f": 2}, **INTENT)
        await episode.decide_gate(made.gate, "approved", by="dana")
        hold = (await log.state.show(made.held)).hold
        await log.episode(hold.episode_id).decide_gate(hold.gate_id, "approved", by="dana")
        await log.state.wait_held(made.held)
        assert await log.state.get("/plan/b") == {"c": b"d", "e": 1, "f": 2}
        assert await log.state.get("/paid") == 1
        await episode.append("narwhal after the move", wait="complete")
        await sealed(episode)
        await assert_provable(episode)

        async def finds(query, text, **only):
            return text in [hit.text for hit in await log.search(query, **only)]

        await eventually(lambda: finds("walrus", "walrus first"))
        await eventually(lambda: finds("threaded", "threaded said", subject="ann"))
        await eventually(lambda: log.collection("orders").search("pears", where={"paid": False}))
        await eventually(lambda: log.collection("arrows").search(vector=[0, 1, 0]))
        await log.episode(made.episode.id).erase("all", **WHY)
        await log.subjects.erase("ann", **WHY)
    await target.converge()
    erased = [b"walrus first", b"walrus title", b"threaded said", b"CONFIDENTIAL"]
    assert await stores_containing(target, erased) == set()
    assert await target.contents(target.resident) == [b"resident"]

    # A second move, of commits that were hashed under two workspace ids.
    data = await export(target, "moved")
    await deployment.wipe()
    await deployment.token("second")  # So that its id changes again.
    await load(deployment, data, "third")
    await deployment.converge()


@pytest.mark.slow
async def test_a_new_column_moves_and_an_unknown_table_stops_the_move(deployment, target):
    await deployment.new_episode(b"a")
    old = await export(deployment)
    add = "ALTER TABLE intentlog.episodes ADD extra jsonb NOT NULL DEFAULT '0'"
    await deployment.sql(add)
    await deployment.sql("""UPDATE intentlog.episodes SET extra = '{"a": [1.10]}'""")
    data = await export(deployment)
    with pytest.raises(BadSetup, match="column that this release lacks"):
        await load(target, data)
    await target.sql(add)
    await load(target, data)
    extras = "SELECT array_agg(extra::text ORDER BY workspace_id) FROM intentlog.episodes"
    assert await target.value(extras) == ["0", '{"a": [1.10]}']

    await target.wipe()
    await load(target, old, "older")
    assert await target.value(extras) == ["0"]

    await deployment.sql("CREATE TABLE intentlog.novel (workspace_id integer)")
    with pytest.raises(BadSetup, match="novel"):
        await export(deployment)


@pytest.mark.slow
async def test_compacted_and_shared_packs_give_only_the_workspaces_own_frames(deployment, target):
    other = await deployment.token("other")
    ours, theirs = await deployment.new_episode(), uuid4()
    await deployment.write(intent(theirs, "open", agent="a"), token=other)
    for n in range(10):
        await deployment.enqueue((intent(theirs, "append"), b"OF-THE-NEIGHBOUR"), token=other)
        await deployment.write((intent(ours, "append"), b"ours %d" % n))
    await deployment.converge()
    assert await deployment.value("SELECT count(*) FROM intentlog.objects WHERE compacted")
    data = await export(deployment)
    assert places_containing({"export": data}, [b"OF-THE-NEIGHBOUR", str(theirs).encode()]) == set()

    await load(target, data)
    await target.converge()
    assert await target.contents(ours) == [b"ours %d" % n for n in range(10)]
    assert await target.value("SELECT count(*) FROM intentlog.objects WHERE compacted")


@pytest.mark.slow
async def test_state_that_was_merged_from_another_workspace_does_not_move(service):
    token = await service.token("other", tokens.SCOPES)
    async with service.client(token) as other, service.client() as log:
        theirs = await other.open_episode(agent="bob")
        await theirs.commit({"/theirs": 1}, **INTENT)
        await theirs.propose_policy("out", {"effect": "allow", "actions": ["export"]}, **INTENT)
        await theirs.ratify_policy("out", 1, **INTENT)
        await (await log.open_episode(agent="ann")).merge("main", workspace="other", **INTENT)
    with pytest.raises(InvalidRequest, match="merged from another workspace"):
        await export(service)
    assert rows_in(records_of(await export(service, "other")), "state_values")
