"""The wire format: parsing intents, their limits and errors, and small text and id helpers."""

import itertools
import json
import random
from uuid import uuid4

import pytest
from hypothesis import given
from hypothesis import strategies as st

from intentlog import IntentlogError, InvalidRequest, TooLarge, UnsupportedVersion
from intentlog.protocol.errors import Problem
from intentlog.protocol.ids import random_ids
from intentlog.protocol.limits import CONTENT_BYTES_MAX
from intentlog.protocol.messages.reading import MESSAGE_MEDIA_TYPE
from intentlog.protocol.queue import parse_reply
from intentlog.protocol.text import PASSAGE_CHARS_MAX, readable
from intentlog.protocol.wire import parse_intent
from tests.support.passages import passages

GOOD = {"v": 1, "episode": str(uuid4()), "key": "k", "op": {"kind": "append"}}


def intent_json(**fields):
    return json.dumps(GOOD | fields).encode()


def append(**fields):
    return intent_json(op={"kind": "append", **fields})


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "truncated"),
        (b"\xff\xfe", "malformed"),
        (b"[" * 60_000, "Expected `object`"),
        (b'{"v":1,"op":{"metadata":' + b"[" * 60_000, "malformed"),
        (intent_json(episode="7"), r"\$.episode"),
        (intent_json(key=None), "`id` or a `key`"),
        (intent_json(id=str(uuid4())), "`id` or a `key`"),
        (intent_json(key="k" * 1025), "1024"),
        (intent_json(surprise=1), "surprise"),
        (intent_json(op={"kind": "teleport"}), "teleport"),
        (intent_json(order={"writer": str(uuid4()), "n": 2**64 + 1, "lowest": 0}), r"\$.order.n"),
        (intent_json(order={"writer": str(uuid4()), "n": 0, "lowest": 1}), "lowest"),
        (append(type="GOSSIP"), r"\$.op.type"),
        (append(agent="nul\0"), r"\$.op.agent"),
        (append(agent="\ud800"), "malformed"),
        (append(metadata={"x": float("nan")}), "malformed"),
        (append(metadata={"x": json.loads("[" * 32 + "]" * 32)}), "32 deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_intent_gets_an_error_that_names_the_cause(data, cause):
    with pytest.raises(InvalidRequest, match=cause):
        parse_intent(data, 0)


def test_another_version_is_named_as_such_whatever_else_it_holds():
    with pytest.raises(UnsupportedVersion, match="not 2"):
        parse_intent(b'{"shape": "new", "v": 2}', 0)


def test_input_at_the_limit_is_accepted_and_one_byte_more_is_refused():
    assert parse_intent(intent_json(), CONTENT_BYTES_MAX).key == "k"
    with pytest.raises(TooLarge, match="16,777,216"):
        parse_intent(intent_json(), CONTENT_BYTES_MAX + 1)
    with pytest.raises(TooLarge, match="65,536"):
        parse_intent(append(metadata={"x": "y" * 65_536}), 0)


@pytest.mark.parametrize("reply", [b"", b"a:b", b"{x}", b"a/b/c", b"a\n", b"*", b"a" * 65])
def test_a_reply_cannot_name_another_key(reply):
    assert parse_reply(reply) is None


def test_an_error_from_a_newer_service_keeps_its_code():
    error = IntentlogError.from_problem(Problem("brand_new", "Something.", "G-99"))
    assert (type(error), error.code, error.rule) == (IntentlogError, "brand_new", "G-99")


@given(st.lists(st.tuples(st.integers(1, 90), st.sampled_from(" \n")), max_size=120))
def test_every_word_is_whole_in_some_passage(shapes):
    words = [f"{n}{'x' * size}" for n, (size, _) in enumerate(shapes)]
    text = "".join(word + gap for word, (_, gap) in zip(words, shapes, strict=True))
    found = list(passages(text.encode(), None))
    assert all(len(passage) <= PASSAGE_CHARS_MAX for passage in found)
    assert set(words) <= {word for passage in found for word in passage.split()}


def test_a_message_reads_as_its_words_and_calls():
    call = {"id": "call_9", "function": {"name": "grep", "arguments": '{"broken'}}
    message = {"role": "x", "content": [{"type": "text", "text": "hi"}], "tool_calls": [call]}
    assert readable(json.dumps(message).encode(), MESSAGE_MEDIA_TYPE) == 'hi\ngrep({"broken)'
    assert list(passages(b"\xff binary", None)) == []


def test_ids_made_in_bulk_are_distinct_and_of_version_4():
    ids = list(itertools.islice(random_ids(random.Random(0).randbytes), 1000))
    assert len(set(ids)) == 1000
    assert {(id_.version, id_.variant) for id_ in ids} == {(4, uuid4().variant)}
