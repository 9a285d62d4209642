"""Bundles: export one with everything in it, then tamper with each part."""

import base64
import copy
import json
import random
from functools import partial

import msgspec
import pytest

from intentlog import Client, IntentlogError, Unavailable, UnsupportedVersion
from intentlog.cli import bundle_writer
from intentlog.cli.commands import export
from intentlog.protocol.bundle import PIECE_BYTES, AuditLine
from intentlog.protocol.generic.audit import AuditRecord, record_hash
from intentlog.protocol.salts import hash_content
from intentlog.protocol.verify.bundle import verify_bundle
from tests.support.records import WHY, full_episode, sealed


def verify(lines):
    return verify_bundle(enumerate(lines, 1))


def failures(lines):
    return " ".join(verify(lines).failures)


def altered(value):
    """Return another value that is as well formed, where that is easy."""
    match value:
        case bool():
            return not value
        case int():
            return value + 1
        case str() if value:
            return ("1" if value[0] != "1" else "2") + value[1:]
        case list() if value:
            return value * 2
    return "x"


def index_of(lines, receipt):
    return next(n for n, line in enumerate(lines) if line.get("node_id") == str(receipt.node_id))


def with_line(lines, number, **fields):
    return [*lines[:number], lines[number] | fields, *lines[number + 1 :]]


def with_rehashed_audit_chain(lines):
    """Recompute the audit chain's hashes, as a forger would."""
    lines, prior = copy.deepcopy(lines), None
    for line in (line for line in lines if line.get("kind") == "audit"):
        fields = msgspec.structs.asdict(msgspec.convert(line, AuditLine))
        line["prior_audit_hash"] = prior and prior.hex()
        prior = record_hash(AuditRecord(**fields | {"prior_audit_hash": prior}))
        line["record_hash"] = lines[-1]["audit_head"] = prior.hex()
    return lines


def assert_every_change_is_detected(lines):
    for number, line in enumerate(lines[1:], 1):
        assert not verify(lines[:number]).ok
        assert not verify(lines[:number] + lines[number + 1 :]).ok, line
        assert not verify(lines[: number + 1] + lines[number:]).ok, line
        for name in line.keys() | {"smuggled"}:
            changed = with_line(lines, number, **{name: altered(line.get(name))})
            if line.get("type") == "context" and name == "salt" and line[name]:
                assert verify(changed).ok != json.loads(line["payload"])["retained"]
            else:
                assert not verify(changed).ok, (name, line)
        for name, value in (line.get("binding") or {}).items():
            binding = line["binding"] | {name: altered(value)}
            assert not verify(with_line(lines, number, binding=binding)).ok, name
    proof = lines[0]["proof"]
    for name, value in proof["seal"].items():
        seal = proof["seal"] | {name: altered(value)}
        assert not verify(with_line(lines, 0, proof=proof | {"seal": seal})).ok, name


async def exported(episode):
    return [json.loads(msgspec.json.encode(line)) async for line in bundle_writer._lines(episode)]


async def test_verify_detects_any_change_to_a_bundle_and_accepts_only_recorded_erasures(workspace):
    async with Client.from_env(workspace.env) as log:
        made = await full_episode(log, "walrus", capture_posture="all_external")
        await sealed(episode := made.episode)
        await episode.add_codicil("")
        whole = await exported(episode)
        await episode.erase(made.second, **WHY)
        partly = await exported(episode)
        await episode.erase("all", **WHY)
        wholly = await exported(episode)

    assert (verify(whole).failures, verify(whole).erased) == ([], [])
    assert whole[-1]["audit_head"] in " ".join(verify(whole).not_checked)
    assert verify(partly).failures == verify(wholly).failures == []
    assert f"segment 2 ({made.second.node_id}): GDPR-Art17, request r-1" in verify(partly).erased
    assert "the whole episode" in verify(wholly).erased[0]
    assert "walrus" not in json.dumps(wholly)
    assert_every_change_is_detected(partly)

    for receipt in (made.third, made.salted, made.file):
        at = index_of(whole, receipt)
        gone = {"erased": True, "metadata": None} | {
            k: None for k in ("source", "salt", "metadata_salt") if k in whole[at]
        }
        claimed = with_line(whole, at, **gone)
        del claimed[at + 1]
        assert "has no erasure of it" in failures(claimed)

    # With its hash and the whole audit chain made to fit, other content still fails at the root.
    at = index_of(whole, made.aside)
    forged = hash_content(b"forged", base64.b64decode(whole[at]["salt"])).hex()
    text = json.dumps(with_line(whole, at + 1, text="forged"))
    lines = with_rehashed_audit_chain(json.loads(text.replace(made.aside.content_hash, forged)))
    assert failures(lines).startswith("exclusion_hash is sealed as")

    later = verify(with_line(whole, 0, novel=1, proof=whole[0]["proof"] | {"novel": 1}))
    assert (later.ok, "novel" in later.not_checked[0]) == (True, True)
    with pytest.raises(UnsupportedVersion):
        verify(with_line(whole, 0, format="intentlog-bundle/2"))


@pytest.mark.slow
async def test_export_and_verify_as_commands(service, processes, tmp_path, monkeypatch):
    cli = partial(processes.run, env=service.env)
    binary = random.Random(0).randbytes(2 * PIECE_BYTES + 1)
    async with Client.from_env(service.env) as log:
        episode = await log.open_episode(agent="a")
        await episode.append("\0" * PIECE_BYTES + "é")
        await episode.attach(binary)
        refused = await cli("export", episode.id, "-o", "b.jsonl")
        assert (refused.code, "ACTIVE, not sealed" in refused.err) == (1, True)
        assert not (tmp_path / "b.jsonl").exists()
        await sealed(episode)

        assert (await cli("export", episode.id, "-o", "b.jsonl")).code == 0
        text = (await cli("export", episode.id)).out
        assert text == (tmp_path / "b.jsonl").read_text()

        # An export that fails part of the way leaves the file that was there, and nothing else.
        before, reading = set(tmp_path.iterdir()), episode.read_attachment
        with pytest.raises(Unavailable), export._whole_or_nothing(tmp_path / "b.jsonl") as file:
            file.write(b"half")
            raise Unavailable("")
        assert (set(tmp_path.iterdir()), (tmp_path / "b.jsonl").read_text()) == (before, text)

        async def with_a_codicil_meanwhile(node):
            await episode.add_codicil("late", key=next(keys))
            async for chunk in reading(node):
                yield chunk

        monkeypatch.setattr(episode, "read_attachment", with_a_codicil_meanwhile)
        keys = iter("abb")
        with (tmp_path / "raced.jsonl").open("wb") as file:
            with pytest.raises(IntentlogError, match="changed while"):
                await bundle_writer.write_bundle(episode, file)
            await bundle_writer.write_bundle(episode, file, attempts=2)
        raced = (tmp_path / "raced.jsonl").read_text()
        assert (failures(map(json.loads, raced.splitlines())), raced.count('"late"')) == ("", 2)

    check = partial(processes.run, "verify", "-", "--json", "--consistency-only")
    report = (await check(stdin=text.replace("\n", "\r\n").encode("utf-16"))).json()
    assert (report["profile"], report["recomputed"][0]) == ("bundle", "content")
    for damaged, says in (
        (text[: len(text) // 2], "cut short"),
        (text.replace('{"kind":"end"', '{"kind":"end","kind":"end"'), "twice"),
        (text.replace("é", "e" * 3_000_000), "too large"),
    ):
        done = await check(stdin=damaged.encode())
        assert (done.code, says in done.out) == (1, True), done
