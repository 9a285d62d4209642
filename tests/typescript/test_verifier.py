"""The TypeScript verifier gives the Python verifier's verdicts, on real and tampered proofs."""

import base64
import json
from collections import Counter
from copy import deepcopy
from functools import reduce
from operator import getitem

import pytest

from intentlog import verify_proof
from intentlog.protocol.trust import keys
from tests.protocol.trust.builders import PUBLIC, SIGNER, digest, episode_proof
from tests.protocol.verify.test_chains import our_chain, successive_proofs
from tests.protocol.verify.test_proofs import SEALED_ORDER, SIGNALS, old_proof
from tests.support.deployment import eventually
from tests.support.records import full_episode, sealed
from tests.typescript import package

pytestmark = pytest.mark.slow

STRANGER = keys.public_identity(digest("stranger"))
_REMOVED = object()


@pytest.fixture
def in_node(build, processes):
    async def verify(cases):
        lines = "".join(json.dumps({"proof": p, "options": o}) + "\n" for p, o in cases)
        program = ("node", package.program("verify-each"))
        done = await processes.run(program=program, stdin=lines.encode())
        assert done.code == 0, done.err
        return [json.loads(line) for line in done.out.split("\n")[:-1]]

    return verify


@pytest.fixture
def compare(in_node):
    async def compare(named):
        """Return how many cases were verified, only ok, and neither."""
        verdicts = Counter()
        reports = await in_node([(proof, options) for _, proof, options in named])
        for (name, proof, options), ours in zip(named, reports, strict=True):
            theirs = verify_proof(proof, **options)
            if is_beyond_javascript(name[-1]) and theirs.ok and not ours["ok"]:
                assert "not a well-formed proof" in ours["failures"][0], (name, ours)
                continue
            same = ("ok", "verified", "signed_audit_records")
            if theirs.ok:
                same += ("profile", "recomputed")
                assert len(ours["vouched"]) == len(theirs.vouched), (name, ours)
                assert len(ours["not_checked"]) >= len(theirs.not_checked), (name, ours)
            expected = {field: getattr(theirs, field) for field in same}
            assert {field: ours[field] for field in same} == expected, (name, ours, theirs)
            verdicts["verified" if theirs.verified else "ok" if theirs.ok else "failed"] += 1
        return verdicts

    return compare


def is_beyond_javascript(value):
    """Node refuses these in any field that it knows, and Python only in one that it hashes."""
    return value == 1 << 64 or (isinstance(value, str) and "\ud800" in value)


def places(value, path=()):
    """Yield the path to each value in a document. Of a long list, only the ends are taken."""
    if isinstance(value, dict | list):
        steps = value if isinstance(value, dict) else {0, len(value) - 1} if value else ()
        for step in steps:
            yield (*path, step)
            yield from places(value[step], (*path, step))


def replacements(value):
    yield from (_REMOVED, None)
    match value:
        case bool():
            yield from (not value, int(value))
        case int():
            yield from (value + 1, value - 1, -1, str(value), value + 0.5, 1 << 64)
        case str() if value:
            other = "1" if value[0] == "0" else "0"
            yield from (other + value[1:], value.upper(), value + "0", value + "\n", "", 7)
            yield from (value + "\ud800", value.replace("-", ""), value.replace("+00:00", "Z"))
            yield value.replace("+00:00", "+01:00")
        case list():
            yield from (value[::-1], value + value[:1], [], {})
        case _:
            yield from ("0" * 64, [])


def tampered(proof):
    """Yield the proof with each value removed, changed or respelt in turn."""
    for *parents, last in places(proof):
        genuine = reduce(getitem, (*parents, last), proof)
        for value in replacements(genuine):
            if (type(value), value) == (type(genuine), genuine):
                continue
            copy = deepcopy(proof)
            holder = reduce(getitem, parents, copy)
            if value is _REMOVED:
                del holder[last]
            else:
                holder[last] = value
            yield (*parents, last, value), copy


async def test_on_published_proofs_and_on_seals_of_every_version(compare, astp_source):
    published = [json.loads(path.read_bytes()) for path in astp_source.glob("docs/proofs/*.json")]
    shortest = {
        proof["seal"]["spine_algorithm_version"]: proof
        for proof in sorted(published, key=lambda proof: -len(str(proof)))
    }
    old = [old_proof(0, 2), old_proof(1, 1, annotation=SEALED_ORDER)]
    unusual = [old_proof(1, 1), old_proof(0, 1, annotation=SIGNALS[::-1])]
    unusual.append(old_proof(1, 1, signals=[digest(n).hex() for n in range(50)]))
    cases = []
    for proof in (*published, *old, *unusual):
        trust = {"root": proof["seal"].get("episode_root_hash") or STRANGER}
        for whole in (proof, proof | {"profile": "attested"}):
            cases += [("whole", whole, options) for options in ({}, trust, {"trust": PUBLIC})]
        if proof in (*shortest.values(), *old):
            cases += [(name, copy, trust) for name, copy in tampered(proof)]
    verdicts = await compare(cases)
    assert verdicts["verified"] > 100 and verdicts["ok"] > 10 and verdicts["failed"] > 1000


async def test_on_a_signed_witnessed_and_anchored_episode(compare, in_node, deployment, tsa):
    settings = {"INTENTLOG_ROOT_KEY": SIGNER.material.hex(), "INTENTLOG_TSA_URL": tsa.url}
    token = await deployment.token(scopes=("read", "write", "witness"))
    async with deployment.serving(**settings), deployment.client(token) as log:
        made = await full_episode(log)
        episode = made.episode
        root = (await sealed(episode)).episode_root_hash
        witness = (await episode.witness(digest("witness").hex(), name="zoë")).public_key

        async def anchored():
            proof = await episode.proof()
            return proof["anchors"] and proof["stored"]["crystallization_anchors"]

        await eventually(anchored)
        proofs = [await episode.proof(profile) for profile in ("full", "attested")]
        proofs += [await episode.inclusion_proof(node) for node in (made.second, made.fill)]

    right = {"trust": PUBLIC, "witnesses": witness, "root": root}
    choices = [{}, right, {"trust": [STRANGER, PUBLIC]}, {"witnesses": [witness, STRANGER]}]
    choices += [{name: value} for name in right for value in (right[name], STRANGER)]
    cases = [("whole", proof, options) for proof in proofs for options in choices]
    # Signed at format level 1, and unsigned.
    for proof in (episode_proof(0), episode_proof(0, signer=None)):
        cases += [("built", proof, options) for options in ({}, {"trust": PUBLIC})]
    assert await compare(cases) == {"verified": 21, "ok": 6, "failed": 17}

    cases = [
        (name, copy, right)
        for proof in proofs
        for name, copy in tampered(proof)
        if "receipt" not in name
    ]
    verdicts = await compare(cases)
    assert verdicts["verified"] > 100 and verdicts["failed"] > 1000

    # Damage to a stamp shows only in Python. Node says that it did not check the stamp.
    [anchor] = proofs[0]["anchors"]
    anchor["receipt"] = base64.b64encode(base64.b64decode(anchor["receipt"])[:-1]).decode()
    [report] = await in_node([(proofs[0], right)])
    assert not verify_proof(proofs[0], **right).ok
    assert any("the anchors' time stamps" in what for what in report["not_checked"])
    assert not any("stamp" in what or "authority" in what for what in report["vouched"])


async def test_a_chain_proof_is_not_verified_and_the_report_says_what_can(in_node):
    chain = our_chain(*successive_proofs(2))
    assert verify_proof(chain, trust=PUBLIC).verified
    [report] = await in_node([(chain, {"trust": PUBLIC})])
    assert (report["ok"], report["verified"], report["recomputed"]) == (False, False, [])
    assert "`intentlog verify` for a chain proof" in report["failures"][0]
