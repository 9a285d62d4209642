"""An altered export is refused, and leaves nothing. So is one that reaches another workspace."""

from base64 import b64decode, b64encode
from copy import deepcopy
from hashlib import sha256
from uuid import uuid4

import pytest

from intentlog.features.state.rules.renumbering import renumber_page
from intentlog.features.transfer.files import CutShort
from intentlog.features.transfer.model import End, ExportRefused, Lines
from intentlog.protocol.errors import InvalidRequest
from intentlog.protocol.trust.keys import public_identity
from tests.features.transfer.support import (
    ROOT_KEY,
    export,
    fill,
    load,
    records_of,
    rows_in,
    with_checksums,
    writes_in,
)
from tests.support.deployment import intent
from tests.support.threads import open_thread

HASH = "\\x" + "ab" * 32


def change(table, which=lambda row: True, **values):
    def forge(records):
        next(filter(which, rows_in(records, table))).update(values)

    return forge


def drop(table):
    return lambda records: next(r for r in records if r.get("table") == table)["rows"].pop()


def add(table, **values):
    def forge(records):
        rows = next(r for r in records if r.get("table") == table)["rows"]
        rows.append(rows[-1] | values)

    return forge


def reword(text):
    def forge(records):
        write = next(w for w in writes_in(records) if text in b64decode(w.get("content", "")))
        write["content"] = b64encode(b64decode(write["content"]).replace(text, b"x")).decode()

    return forge


def point_pages_at(workspace_id):
    def forge(records):
        for row in rows_in(records, "state_pages"):
            row["body"] = (
                "\\x" + renumber_page(bytes.fromhex(row["body"][2:]), 1, workspace_id).hex()
            )

    return forge


async def assert_nothing_is_left(target):
    await target.converge()
    assert await target.value("SELECT array_agg(name) FROM intentlog.workspaces") == ["test"]
    assert await target.value("SELECT count(*) FROM intentlog.imports") == 0
    assert b"walrus" not in await target.everything_in_s3()


@pytest.mark.slow
async def test_a_forgery_with_good_checksums_is_refused(deployment, target):
    await fill(deployment)
    records = records_of(await export(deployment))
    resident = str(target.resident)
    await open_thread(target, "theirs")
    thread_id = await target.value("SELECT max(thread_id::text) FROM intentlog.episodes")
    forgeries = [
        (reword(b"walrus first"), "does not match the hash"),
        (reword(b"walrus file"), "does not match its hash"),
        (change("segments", agent="mallory"), "not what its audit record says"),
        (change("segments", lambda row: row["metadata"], metadata="{}"), "metadata"),
        (change("nodes", lambda row: row["type"] == "signature", payload="{}"), "audit record"),
        (change("audit_records", session_id="mallory"), "record"),
        (change("seals", episode_root_hash=HASH), "cannot be reproduced"),
        (change("state_values", value="666"), "not what was said"),
        (change("state_commits", agent="mallory"), "not what its audit record says"),
        (change("state_branches", clock=1), "branch"),
        (change("documents", fields="{}"), "documents are wrong"),
        (change("calls", input_tokens=666), "calls"),
        (drop("segments"), "missing"),
        (drop("episodes"), "not the workspace's|Postgres refuses"),
        (add("state_values", clock=666), "nothing in the record accounts"),
        (lambda records: records.pop(-2), "not in S3|frame|Postgres refuses|hash"),
        (change("episodes", status=666), "Postgres refuses"),
        # These would read or change the workspace that is already there.
        (add("segments", episode_id=resident, sequence_index=1), "another workspace"),
        (add("erasures", episode_id=resident, subject_id=resident), "another workspace"),
        (add("audit_records", chain_key=resident, delta_sequence=9), "not the workspace's"),
        (add("salts", episode_id=str(uuid4())), "not the workspace's"),
        (change("documents", episode_id=resident), "another workspace"),
        (change("thread_messages", thread_id=thread_id), "another workspace"),
        (point_pages_at(7), "malformed"),
    ]
    for forge, reason in forgeries:
        forge(forged := deepcopy(records))
        with pytest.raises(ExportRefused, match=reason):
            await load(target, with_checksums(forged))
    await assert_nothing_is_left(target)
    await load(target, with_checksums(records))  # So it is not the rewriting that is refused.


def test_no_byte_of_a_line_can_change():
    line = Lines().encode(End())
    assert Lines().decode(line) == End()
    for at in range(len(line)):
        with pytest.raises(ExportRefused):
            Lines().decode(line[:at] + bytes([line[at] ^ 1]) + line[at + 1 :])


@pytest.mark.slow
async def test_damage_is_refused_at_its_line(deployment, target):
    await deployment.new_episode(b"walrus")
    data = await export(deployment)
    lines = data.splitlines(keepends=True)
    for damaged, reason in [
        (data.replace(b'"tester"', b'"jester"', 1), "line 3 does not match"),
        (b"".join(lines[:2] + lines[3:]), "line 3 does not match"),
        (b"".join([lines[0], lines[2], lines[1], *lines[3:]]), "line 2 does not match"),
        (data + b"\n", "after its last line"),
        (b"{}\n" + data, "does not start"),
    ]:
        with pytest.raises(ExportRefused, match=reason):
            await load(target, damaged)
    await assert_nothing_is_left(target)


@pytest.mark.slow
async def test_a_digest_or_a_signature_covers_what_no_hash_does(deployment, target):
    await deployment.new_episode(b"walrus")
    data, key = await export(deployment, root_key=ROOT_KEY), public_identity(ROOT_KEY)
    records, digest = records_of(data), sha256(data).hexdigest()
    change("episodes", title="Forged")(records)
    unsigned = with_checksums([*records[:-1], {"kind": "end"}])
    for forged, trust, reason in [
        (with_checksums(records), {}, "signature does not verify"),
        (unsigned, {"signers": [key]}, "not signed"),
        (unsigned, {"digest": digest}, "not the expected one"),
        (await export(deployment, root_key=bytes(32)), {"signers": [key]}, "no trusted key"),
    ]:
        with pytest.raises(ExportRefused, match=reason):
            await load(target, forged, **trust)
    await assert_nothing_is_left(target)
    summary = await load(target, data, digest=digest, signers=[key])
    assert (summary.digest, summary.signed_by) == (digest, key)


@pytest.mark.slow
async def test_an_import_takes_only_an_empty_workspace_and_new_ids(deployment, target):
    await deployment.new_episode(b"walrus")
    data = await export(deployment)
    with pytest.raises(InvalidRequest, match="already in use"):
        await load(target, data, None)
    with pytest.raises(ExportRefused, match="only one copy"):
        await load(deployment, data, "copy")

    token = await target.token("raced")
    with pytest.raises(CutShort):
        await load(target, data[:-1], "raced")
    with pytest.raises(InvalidRequest, match="partly imported"):
        await load(target, await export(deployment), "raced")
    with pytest.raises(InvalidRequest, match="still being imported"):
        await export(target, "raced")
    await target.write(intent(uuid4(), "open", agent="early"), token=token)
    with pytest.raises(InvalidRequest, match="during its import"):
        await load(target, data, "raced")
    assert await target.value("SELECT count(*) FROM intentlog.episodes") == 2
