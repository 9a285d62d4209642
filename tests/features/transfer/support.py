"""Export to bytes and import from them, forge an export, and fill a workspace."""

import json
from hashlib import sha256
from io import BytesIO

import pytest

from intentlog.features.calls.rules import RecordToolCall
from intentlog.features.transfer.exporter import export_workspace
from intentlog.features.transfer.importer import import_workspace
from intentlog.features.transfer.model import Expected
from intentlog.state import DELETE, Held
from tests.support.records import WHY, full_episode, sealed
from tests.support.threads import TOOL_CALL, every_write, open_thread

ROOT_KEY = sha256(b"root").digest()
INTENT = {"intent": "For the test"}


async def export(deployment, name="test", **options):
    await export_workspace(deployment.stores, name, file := BytesIO(), **options)
    return file.getvalue()


async def load(deployment, data, name="moved", digest=None, signers=()):
    expected = Expected.of(digest, signers)
    return await import_workspace(deployment.stores, BytesIO(data), name, expected)


def records_of(data):
    records = [json.loads(line) for line in data.splitlines()]
    return [{k: v for k, v in record.items() if k != "checksum"} for record in records]


def with_checksums(records):
    """Write a file from the manual's description alone, as a forger would."""
    data = b""
    for record in records:
        data += json.dumps(record, separators=(",", ":")).encode()[:-1]
        data += b',"checksum":"%s"}\n' % sha256(data).hexdigest().encode()
    return data


def rows_in(records, table):
    return [row for record in records if record.get("table") == table for row in record["rows"]]


def writes_in(records):
    batches = [batch for record in records for batch in record.get("batches", ())]
    return [frame["write"] for batch in batches for frame in batch["frames"]]


async def place_order(log, episode):
    async with log.transaction(key="order-17") as tx:
        tx.append(episode, "Order placed.")
        tx.collection("orders").put("17", "two pears", metadata={"paid": False})
    return tx.receipts


async def fill(deployment):
    """Put rows in every table that moves, with the service running. Return what was made."""
    thread = await open_thread(deployment, "chat", subject="ann", labels={"env": "prod"})
    await deployment.write(*every_write(thread, "threaded"))
    async with deployment.serving(INTENTLOG_ROOT_KEY=ROOT_KEY.hex()), deployment.client() as log:
        made = await full_episode(log, "walrus")
        made.thread, made.seal = thread, await sealed(made.episode)
        made.open = episode = await log.open_episode(agent="writer", key="open")
        made.kept = await episode.append("narwhal kept", key="kept")
        await episode.append("narwhal newer", supersedes=made.kept)
        made.erased = await episode.append("CONFIDENTIAL segment", key="erased")
        wide = {f"/wide/k{n}": n for n in range(40)}
        await episode.commit({"/plan": {"a": [1, 2.5], "b": {"c": b"d"}}, **wide}, **INTENT)
        await episode.branch("side", **INTENT)
        await episode.commit({"/plan/b/e": 1, "/wide/k1": DELETE}, branch="side", **INTENT)
        await episode.commit({"/tags": {1, 2}}, **INTENT)
        await episode.merge("side", **INTENT)
        erased_commit = await episode.commit({"/CONFIDENTIAL key": "CONFIDENTIAL value"}, **INTENT)
        await episode.write_entry({"topic": "prices", "price": 1}, **INTENT)
        await episode.ingest("crm", {"a": 1}, event_id="1")
        await episode.propose_policy("pay", {"effect": "hold", "paths": ["/paid"]}, **INTENT)
        await episode.ratify_policy("pay", 1, **INTENT)
        with pytest.raises(Held) as held:
            await episode.commit({"/paid": 1}, **INTENT)
        made.held = held.value.receipt
        made.order = await place_order(log, episode)
        await log.collection("arrows").put("north", "up the map", vectors=[[0, 1, 0]])
        made.gate = await episode.raise_gate({"ask": "May I?"}, blocking=False)
        await episode.add_context("given", type="retrieval")
        await (await episode.snapshot(actor="reader")).tail(1)
        gone = await log.open_episode(
            agent="writer", subject="CONFIDENTIAL subject", title="CONFIDENTIAL"
        )
        await gone.append("CONFIDENTIAL of a subject")
        await gone._write(RecordToolCall, json.dumps(TOOL_CALL | {"trace_id": "ab" * 16}))
        for node in (made.erased, erased_commit):
            await episode.erase(node, wait="committed", **WHY)
        made.erasure = await log.subjects.erase("CONFIDENTIAL subject", **WHY)
    return made
