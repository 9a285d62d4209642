"""A refusal says in words what a field allows, and never quotes its regular expression."""

import ast
import re
from pathlib import Path
from uuid import uuid4

import msgspec
import pytest

import intentlog
from intentlog.features.state.model.fields import BranchName
from intentlog.protocol.errors import InvalidRequest
from intentlog.protocol.fields import Hex, Name
from intentlog.protocol.wire import malformed
from tests.support.api import http_to


@pytest.mark.parametrize(
    ("kind", "value", "words"),
    [
        (Name, "a\0", "text with no NUL character"),
        (Hex, "zz", "64 hex digits"),
        (BranchName, "two words", "a name with no spaces or control characters"),
    ],
)
def test_an_error_describes_the_pattern(kind, value, words):
    with pytest.raises(msgspec.ValidationError) as raised:
        msgspec.convert([value], list[kind])
    assert f"malformed: Expected {words} - at `$[0]`." in str(malformed(raised.value))


def test_every_pattern_in_the_source_is_described():
    def is_described(value, constants):
        if isinstance(value, ast.Name):
            shared = ("NO_NUL", "AGENT_PATTERN", "CURSOR_PATTERN")
            is_shared = value.id in shared and value.id not in constants
            return is_shared or is_described(constants.get(value.id), constants)
        return isinstance(value, ast.Call) and value.func.id in ("described", "hex_digits")

    found = {}
    for path in Path(intentlog.__file__).parent.rglob("*.py"):
        if "pattern=" not in (text := path.read_text()):
            continue
        tree = ast.parse(text)
        constants = {ast.unparse(n.targets[0]): n.value for n in tree.body if type(n) is ast.Assign}
        for node in ast.walk(tree):
            if isinstance(node, ast.keyword) and node.arg == "pattern":
                found[f"{path}:{node.lineno}"] = is_described(node.value, constants)
    assert len(found) > 10
    assert [place for place, described in found.items() if not described] == []


async def test_the_api_the_client_and_the_verifier_describe_patterns_in_words(service):
    async with http_to(service.env) as http:
        reply = await http.get("/v1/ids", params={"prefix": "xyz"})
    assert "`prefix`: Expected 4 to 32 lowercase hex digits" in reply.json()["message"]

    async with service.client() as log:
        with pytest.raises(InvalidRequest, match="Expected text with no NUL character"):
            await log.episode(uuid4()).append("x", agent="a\0")
        episode = await log.open_episode(agent="a")
        await episode.append("x")
        await episode.finish()
        await episode.wait_sealed()
        proof = await episode.proof()
    proof["seal"]["spine_root"] = "zz"
    [failure] = intentlog.verify_proof(proof).failures
    assert re.search("Expected 64 hex digits - at `.*spine_root`", failure)
