"""A small body cannot ask for far more time or memory than its size suggests."""

import json

import pytest

from intentlog.features.calls.shown import SHOWN_MAX
from intentlog.features.traces import json_spans, protobuf_spans, steps
from intentlog.protocol.errors import TooLarge
from intentlog.protocol.limits import MIB
from tests.features.traces.test_protocol import nested
from tests.support.spans import chat, pairs, request, span


def read(spans, resource=None, keep_others=False):
    body = request(*spans)
    body["resourceSpans"][0]["resource"]["attributes"] += pairs(resource or {})
    decoded = json_spans.decode(json.dumps(body).encode())
    return steps.read_request(decoded, keep_others=keep_others)


def test_what_spans_take_from_their_resource_counts_for_each_of_them():
    spans, large = [span({}) for _ in range(70)], "x" * MIB
    assert len(read(spans, {"process.command_line": large}).steps) == 70
    with pytest.raises(TooLarge):
        read(spans, {"process.command_line": large}, keep_others=True)
    for name in ("service.name", "session.id", "tag.tags"):
        with pytest.raises(TooLarge):
            read(spans, {name: [large]})


def test_a_resources_other_attributes_are_not_read_for_each_span():
    class Counted(dict):
        reads = 0

        def __iter__(self):
            return super().__iter__()

        def keys(self):
            Counted.reads += 1
            return super().keys()

    resource, body = Counted({"user.id": "ann"}), request(*(span({}) for _ in range(9)))
    spans = [
        one._replace(resource=resource) for one in json_spans.decode(json.dumps(body).encode())
    ]
    found = steps.read_request(spans, keep_others=False).steps
    assert ([step.subject for step in found], Counted.reads <= 1) == (["ann"] * 9, True)


@pytest.mark.parametrize("field", [b"\x4a", b"\x5a"], ids=["attributes", "events"])
def test_protobuf_with_millions_of_empty_values_is_refused(field):
    fields = (field + b"\0") * 2_100_000
    size = bytes(len(fields) >> shift & 0x7F | 0x80 for shift in (0, 7, 14, 21)) + b"\0"
    with pytest.raises(TooLarge):
        list(protobuf_spans.decode(nested(b"\x12" + size + fields)))


def test_more_messages_than_a_call_can_show_are_one_note():
    [step] = read([chat([{}] * (SHOWN_MAX + 1))]).steps
    assert [item.kind for item in step.shown] == ["ANNOTATION"]


def test_a_request_has_a_limited_number_of_messages(monkeypatch):
    monkeypatch.setattr(steps, "_MESSAGES_MAX", 10, raising=False)
    assert len(read([chat([{}] * 5) for _ in range(2)]).steps) == 2
    with pytest.raises(TooLarge):
        read([chat([{}] * 5) for _ in range(3)])
