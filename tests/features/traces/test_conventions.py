"""Each form of each convention gives the same messages and calls. The spans are model-written."""

import json
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from intentlog.features.traces import json_spans
from intentlog.features.traces.matching import Refs
from intentlog.features.traces.steps import read_request
from tests.support.spans import request, said, span, text_of

CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"q": 1}'}}
SHOWN = [
    said("user", "Hi"),
    said("assistant", {"type": "tool_call", "id": "c1", "name": "find", "arguments": {"q": 1}}),
    said("tool", {"type": "tool_call_response", "id": "c1", "response": "found"}),
]
MESSAGES = {
    "gen_ai.system_instructions": [{"type": "text", "content": "Be brief."}],
    "gen_ai.input.messages": SHOWN,
    "gen_ai.output.messages": [said("assistant", "Done")],
}
CHAT = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "m",
    "gen_ai.usage.input_tokens": 9,
}
EVENTS = [
    ("gen_ai.system.message", {"content": "Be brief."}),
    ("gen_ai.user.message", {"content": "Hi"}),
    ("gen_ai.assistant.message", {"tool_calls": [CALL]}),
    ("gen_ai.tool.message", {"content": "found", "id": "c1"}),
    ("gen_ai.choice", {"index": 0, "message": {"content": "Done"}}),
]
LLM = "llm.input_messages"
FORMS = {
    "attributes": span(CHAT | {name: json.dumps(value) for name, value in MESSAGES.items()}),
    "structured attributes": span(CHAT | MESSAGES),
    "one event": span(CHAT, events=[("gen_ai.client.inference.operation.details", MESSAGES)]),
    "an event for each message": span(CHAT, events=EVENTS),
    "events with JSON": span(
        CHAT, events=[(name, {"gen_ai.event.content": json.dumps(body)}) for name, body in EVENTS]
    ),
    "numbered attributes": span(
        CHAT
        | {"gen_ai.prompt.0.role": "system", "gen_ai.prompt.0.content": "Be brief."}
        | {"gen_ai.prompt.1.role": "user", "gen_ai.prompt.1.content": "Hi"}
        | {"gen_ai.prompt.2.role": "assistant", "gen_ai.prompt.2.tool_calls.0.id": "c1"}
        | {f"gen_ai.prompt.2.tool_calls.0.{k}": v for k, v in CALL["function"].items()}
        | {"gen_ai.prompt.10.role": "tool", "gen_ai.prompt.10.content": "found"}
        | {"gen_ai.prompt.10.tool_call_id": "c1", "gen_ai.completion.0.content": "Done"}
    ),
    "openinference": span(
        {"openinference.span.kind": "LLM", "llm.model_name": "m", "llm.token_count.prompt": 9}
        | {f"{LLM}.0.message.role": "system", f"{LLM}.0.message.content": "Be brief."}
        | {
            f"{LLM}.1.message.role": "user",
            f"{LLM}.1.message.contents.0.message_content.text": "Hi",
        }
        | {f"{LLM}.1.message.contents.0.message_content.type": "text"}
        | {f"{LLM}.2.message.role": "assistant", f"{LLM}.2.message.tool_calls.0.tool_call.id": "c1"}
        | {
            f"{LLM}.2.message.tool_calls.0.tool_call.function.{k}": v
            for k, v in CALL["function"].items()
        }
        | {f"{LLM}.3.message.role": "tool", f"{LLM}.3.message.content": "found"}
        | {f"{LLM}.3.message.tool_call_id": "c1", "llm.output_messages.0.message.content": "Done"}
    ),
}


def steps_of(*spans):
    return read_request(json_spans.decode(json.dumps(request(*spans)).encode()), keep_others=True)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_messages(form):
    [step], [usual] = steps_of(FORMS[form]).steps, steps_of(FORMS["attributes"]).steps
    assert list(map(text_of, step.shown)) == ["Be brief.", "Hi", 'find({"q":1})', "found"]
    assert list(map(text_of, step.output)) == ["Done"]
    assert (step.call.model, step.call.input_tokens, step.call.status) == ("m", 9, "ok")
    refs = Refs(b"secret", UUID(int=0))
    assert [n.history for n in refs.of_items(step)] == [n.history for n in refs.of_items(usual)]


def test_media_and_reasoning_are_kept_and_secrets_are_not():
    image = {"type": "blob", "modality": "image", "content": "iVBORw0KGgo="}
    messages = {
        "gen_ai.input.messages": [said("user", "What is it?", image)],
        "gen_ai.output.messages": [
            said("assistant", {"type": "reasoning", "content": "Hm"}, "A cat")
        ],
        "gen_ai.request.temperature": 0.5,
        "gen_ai.request.api_key": "sk-1",
    }
    [step] = steps_of(span(CHAT | messages)).steps
    assert json.loads(step.shown[0].content)["content"][1] == image
    assert (text_of(step.output[0]), step.call.parameters) == ("Hm\nA cat", {"temperature": 0.5})


_NAMES = [*MESSAGES, *CHAT, "gen_ai.prompt.0", "gen_ai.prompt.0.role", "openinference.span.kind"]
_NAMES += [f"{LLM}.0", f"{LLM}.0.message", f"{LLM}.0.message.contents.0", "llm.tools.0", "tag.tags"]
_NAMES += ["role", "parts", "content", "type", "tool_calls", "function", "name", "output", "id"]
_NAMES += ["output.value", "ai.operationId", "session.id", "message", "gen_ai.tool.call.result"]
_WORDS = ["chat", "execute_tool", "LLM", "TOOL", "tool", "tool_call", "tool-result", "text", "\0"]
_VALUES = st.recursive(
    st.sampled_from([*_WORDS, "", " ", 1, -1, 1.5, True, "[1]", '"\\ud800"', "x.doStream", "NaN"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(_NAMES), inner),
    max_leaves=10,
)
_ATTRIBUTES = st.dictionaries(st.sampled_from(_NAMES), _VALUES)


@given(_ATTRIBUTES, _ATTRIBUTES, st.sampled_from([{}, CHAT, {"openinference.span.kind": "LLM"}]))
def test_any_attributes_give_a_step_or_a_rejection(attributes, in_event, kind):
    steps, rejected = steps_of(span(kind | attributes, events=[("gen_ai.choice", in_event)]))
    assert len(steps) + rejected.total() == 1
    for step in steps:
        assert len(Refs(b"secret", UUID(int=0)).of_items(step)) >= len(step.shown)
