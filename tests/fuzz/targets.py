"""Fuzz targets: one function for each parser, with valid seed inputs.

A target returns what it parsed, or raises one of its `allowed` errors. Anything else is a bug.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple
from uuid import UUID, uuid4

import msgspec
from blake3 import blake3

from intentlog.cli.json_input import FILE_BYTES_MAX, json_values
from intentlog.coordinator.admission import admit, submission
from intentlog.features.state.rules.operations import Govern
from intentlog.protocol import proof as proofs
from intentlog.protocol import roots
from intentlog.protocol.batch import Known
from intentlog.protocol.decide import decide
from intentlog.protocol.entry_groups import join, split, write_count
from intentlog.protocol.errors import BadSetup, CorruptData, Forbidden, InvalidRequest
from intentlog.protocol.generic.leaf import leaf_hash
from intentlog.protocol.generic.merkle import merkle_root
from intentlog.protocol.operations.append import Append
from intentlog.protocol.operations.base import Randomness
from intentlog.protocol.operations.close import Close
from intentlog.protocol.operations.consult import Consult
from intentlog.protocol.operations.context import AddContext
from intentlog.protocol.operations.finish import Finish
from intentlog.protocol.operations.open import Open
from intentlog.protocol.operations.seal import SealEpisode
from intentlog.protocol.operations.signal import AddSignal
from intentlog.protocol.queue import Entry
from intentlog.protocol.roots import Components
from intentlog.protocol.verify.proof import verify_proof
from intentlog.protocol.wire import Intent, Order, Receipt
from intentlog.stores.pack import blank_frames, read_pack, spans, write_pack
from intentlog.stores.postgres.tokens import Principal
from tests.support.queries import run_query

RANDOMNESS = Randomness(uuid4, bytes)
BATCH = 7
EPISODE = UUID(int=1)
NOW = datetime(2026, 1, 1, tzinfo=UTC)
SEPARATOR = b"\x1e"  # Between the fields of an entry. No JSON text holds it.

_PRINCIPALS = {b"token": Principal("fuzzer", 1, ["write"])}
_OPEN = submission(Intent(1, EPISODE, Open("agent"), key="first"), 1, "fuzzer")


def entry(data):
    """Take `intent SEPARATOR reply SEPARATOR content` all the way from the queue to a verdict."""
    intent, reply, content = [*data.split(SEPARATOR, 2), b"", b""][:3]
    admitted, *led = admit(Entry(b"token", intent, content, reply), _PRINCIPALS)
    # Past this point even a typed error is a bug: one entry would hold up its whole batch.
    written = [_OPEN, admitted, *led, admitted, *led]
    packed, frames = write_pack(BATCH, written)
    items = read_pack(BATCH, packed)
    # By `repr`, because 1, 1.0 and True are equal.
    assert [repr(tuple(item)) for item in items] == [
        repr(pair) for pair in zip(written, frames, strict=True)
    ]
    results = run_query(decide(BATCH, items, Known(NOW, {}, {}, {}), RANDOMNESS, {})).results
    first, repeat = results[1], results[2 + len(led)]
    assert first == repeat
    assert msgspec.json.decode(msgspec.json.encode(first), type=type(first)) == first
    return admitted


def group(data):
    """Split `intent SEPARATOR content`. Nothing may be lost, nor counted as less than it is."""
    intent, _, content = data.partition(SEPARATOR)
    members = split(Entry(b"token", intent, content, b"inbox/group"))
    assert len(members) == write_count(intent)
    assert b"".join(member.content for member in members) == content
    return [one for member in members for one in admit(member, _PRINCIPALS)]


def _group_seeds():
    writes = [seed.split(SEPARATOR, 2) for seed in _entry_seeds()[:3]]
    return [SEPARATOR.join(join([("7.0", fields[0], fields[-1]) for fields in writes]))]


def commit(data):
    """Take `data`, as a commit's content, to a verdict, in a workspace that has a tree."""
    last = submission(Intent(1, EPISODE, Govern(), key="last"), 1, "fuzzer", data)
    # Past this point a refusal is an answer, and any error is a bug.
    written = [_OPEN, *_EARLIER_COMMITS, last, last]
    items = read_pack(BATCH, write_pack(BATCH, written)[0])
    *_, first, repeat = run_query(
        decide(BATCH, items, Known(NOW, {}, {}, {}), RANDOMNESS, {})
    ).results
    assert msgspec.json.decode(msgspec.json.encode(first), type=type(first)) == first
    assert first == repeat
    return first if isinstance(first, Receipt) else None


def pack(data):
    """Read and blank a pack, both as it is and with its checksums made right."""
    with suppress(CorruptData, BadSetup):
        blank_frames(BATCH, data, {span.offset for span in spans(BATCH, data)})
    with suppress(CorruptData, BadSetup):
        _read_and_blank(_with_checksums(data))
    return _read_and_blank(data)


def envelope(data):
    """Read a pack of one intact frame, whose envelope is `data`."""
    header = write_pack(BATCH, [])[0][:-4] + (1).to_bytes(4)  # It ends with the frame count.
    frame = len(data).to_bytes(4) + bytes(4) + data
    return _read_and_blank(header + frame + blake3(frame).digest())


def _read_and_blank(data):
    items = read_pack(BATCH, data)
    try:
        blanked = blank_frames(BATCH, data, {item.frame.offset for item in items[:1]})
        assert (read_pack(BATCH, blanked) if blanked else []) == items[1:]
    except (CorruptData, BadSetup) as error:
        raise AssertionError("Blanking spoiled a pack that could be read.") from error
    return items


def _with_checksums(data):
    result = bytearray(data)
    for offset, length in list(spans(BATCH, data)):
        end = offset + length
        result[end - 32 : end] = blake3(data[offset : end - 32]).digest()
    return bytes(result)


def proof(data):
    """Read a file as `intentlog verify` does, and verify each value in it."""
    with NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        reports = [verify_proof(value) for _, value in json_values(Path(file.name))]
    for report in reports:
        assert report.ok == (not report.failures)
        assert "episode_root_hash" in report.recomputed or not report.ok
        msgspec.json.encode(report)  # It has to be printable, whatever it quotes.
    return reports


def valid_proof(profile="full"):
    leaves = [roots.segment_leaf(EPISODE, n, UUID(int=n + 2), bytes([n]) * 32) for n in range(3)]
    parts = roots.components(merkle_root(map(leaf_hash, leaves)), "none")
    seal = {name: value.hex() for name, value in parts._asdict().items()} | {
        "episode_root_hash": roots.episode_root(EPISODE, parts).hex(),
        "spine_algorithm_version": 3,
        "ordering_version": 2,
        "capture_posture": "none",
        "leaf_count": len(leaves),
        "closed_at": NOW,
        "sealed_at": NOW,
    }
    stored = {"segments": [*map(proofs.stored, leaves)]}
    head = {"format": proofs.FORMAT, "profile": profile, "episode_id": EPISODE, "seal": seal}
    return msgspec.json.decode(msgspec.json.encode(head | {"stored": stored}))


def proof_with_context():
    """We write no context entries, but must read them. These do not match the seal."""
    gap = {
        "entry_id": str(UUID(int=8)),
        "episode_id": str(EPISODE),
        "entry_type": "file",
        "provided_to": "agent",
        "provided_at": NOW.isoformat(),
        "capture_state": "declared_incomplete",
        "provided_before_sequence_index": 1,
        "verifiability_at_seal": None,
        "media_type": "text/plain",
    }
    fill = {"entry_id": str(UUID(int=9)), "resolves": gap["entry_id"], "content_hash": "ab" * 32}
    fill |= {"capture_state": "captured", "verifiability_at_seal": "attested"}
    document = valid_proof()
    document["stored"] |= {
        "context_entries": [gap, gap | fill],
        "signal_content_hashes": ["cd" * 32],
    }
    return document


_METADATA = {"a": [1, -0.0, 1e300, 2**64, None, True], "é": {"nul": "\0"}}
_APPEND = Append("ARTIFACT", "other", "text/plain", _METADATA, index=False)
_INTENTS = [
    Intent(1, UUID(int=5), Open("agent", "title"), key="second"),
    Intent(1, EPISODE, _APPEND, UUID(int=6), order=Order(UUID(int=7), 3, 3), time_ms=1),
    Intent(1, EPISODE, AddContext(type="retrieval", source="s", resolves=UUID(int=8)), key="given"),
    Intent(1, EPISODE, AddSignal(signal_class="causal", triggered=(UUID(int=8),)), key="heard"),
    Intent(1, EPISODE, Consult(consulted_agent="b", resolution="deferred"), key="asked"),
    Intent(1, EPISODE, Finish(), key="end"),
]
_INTERNAL_INTENTS = [
    Intent(1, EPISODE, Close(), key="close"),
    Intent(1, EPISODE, SealEpisode(Components(*[bytes(32)] * 5)), key="seal"),
]


def _message(verb, **said):
    why = {"intent": "for the fuzzer", "confidence": 0.5, "tags": ["t"], "fields": {"n": 1}}
    return json.dumps({"why": why, "change": {"verb": verb, **said}, "nonce": "0" * 32}).encode()


def _set(path, value):
    return {"op": "set", "path": path, "value": value}


_TREE = {"list": [1, 1.5, {"b": {"$bytes": "AA=="}}], "set": {"$set": [1, "x"]}, "n": None}
_POLICY = {"effect": "hold", "paths": ["/a"], "when": {"not": {"regex": ["path", "^/a/"]}}}
_EARLIER_COMMITS = [
    submission(Intent(1, EPISODE, Govern(), key=str(number)), 1, "fuzzer", message)
    for number, message in enumerate(
        [
            _message("write", ops=[_set("/a", _TREE)]),
            _message("branch", branch="side"),
            _message("write", ops=[_set("/a/n", 1)], branch="side"),
            _message("write", ops=[_set("/a/n", 2)]),
            _message("propose_policy", name="p", policy=_POLICY),
            _message("ratify_policy", name="p", version=1),
        ]
    )
]


def _commit_seeds():
    ops = [_set("/a/list/2/c", _TREE), {"op": "delete", "path": "/a/list/0"}]
    return [
        _message("write", ops=ops, base="side", read=["/a/set"]),
        _message("promote", ops=ops, base="side"),
        _message(
            "merge", source="side", resolutions=[{"op": "take", "path": "/a/n", "side": "base"}]
        ),
        _message("branch", branch="other", start="side"),
        _message("entry", entry={"topic": "t", "tree": _TREE}),
        _message("propose_policy", name="q", policy=_POLICY),
        _message("mark", name="m", mark={"path": "/a", "effect": "review"}),
    ]


def _entry_seeds():
    return [
        SEPARATOR.join((msgspec.json.encode(i), b"inbox/1", b"text" * i.op.takes_content))
        for i in _INTENTS
    ]


def _submissions():
    return [*map(entry, _entry_seeds()), *(submission(i, 1, "sealer") for i in _INTERNAL_INTENTS)]


def _pack_seeds():
    whole, frames = write_pack(BATCH, _submissions())
    blanked = blank_frames(BATCH, whole, {frames[1].offset})
    return [whole, blanked, write_pack(BATCH, [_OPEN])[0]]


def _envelope_seeds():
    return [*map(msgspec.json.encode, _submissions())]


def _proof_seeds():
    texts = [*map(json.dumps, (valid_proof(), valid_proof("attested"), proof_with_context()))]
    return [*map(str.encode, texts), texts[0].encode("utf-16")]


class Target(NamedTuple):
    run: Callable[[bytes], object]
    seeds: Callable[[], list[bytes]]
    allowed: tuple[type[Exception], ...]
    reserved_bytes: int = 0  # What it may allocate, whatever the input.


TARGETS = {
    # `Forbidden` answers a well-formed intent that only the service may make.
    "entry": Target(entry, _entry_seeds, (InvalidRequest, Forbidden)),
    "group": Target(group, _group_seeds, (InvalidRequest, Forbidden)),
    "commit": Target(commit, _commit_seeds, (InvalidRequest,)),
    "pack": Target(pack, _pack_seeds, (CorruptData, BadSetup)),
    "envelope": Target(envelope, _envelope_seeds, (BadSetup,)),
    # A file is read into a buffer of the largest size allowed, whose pages stay untouched.
    "proof": Target(proof, _proof_seeds, (InvalidRequest,), FILE_BYTES_MAX),
}
