"""Model-written spans in OTLP's JSON, and what a thread holds after them."""

import itertools
import json
from uuid import uuid4

from intentlog.protocol.text import readable
from tests.support.records import listed

_clock = itertools.count(1_780_000_000_000_000_000, 1_000_000_000)


def any_value(value):
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case list():
            return {"arrayValue": {"values": list(map(any_value, value))}}
        case dict():
            return {"kvlistValue": {"values": pairs(value)}}
    return {"stringValue": value}


def pairs(attributes):
    return [{"key": key, "value": any_value(v)} for key, v in attributes.items() if v is not None]


def span(attributes, trace=None, parent=None, events=(), error=None):
    return {
        "traceId": trace or uuid4().hex,
        "spanId": uuid4().hex[:16],
        "parentSpanId": parent["spanId"] if parent else "",
        "name": "step",
        "startTimeUnixNano": str(next(_clock)),
        "endTimeUnixNano": str(next(_clock)),
        "attributes": pairs(attributes),
        "events": [{"name": name, "attributes": pairs(fields)} for name, fields in events],
        "status": {"code": 2, "message": error} if error else {},
    }


def request(*spans):
    resource = {"attributes": pairs({"service.name": "shop"})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": list(spans)}]}]}


def said(role, *parts):
    blocks = [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts]
    return {"role": role, "parts": blocks}


def chat(shown, *output, thread="t", more=None, **options):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": thread,
        "gen_ai.request.model": "m",
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 2,
        "gen_ai.input.messages": json.dumps(shown),
        "gen_ai.output.messages": json.dumps(output),
    }
    return span(attributes | (more or {}), **options)


def tool(name, result, call_id="c1", more=None, **options):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.call.arguments": '{"order": 7}',
        "gen_ai.tool.call.result": result,
    }
    return span(attributes | (more or {}), **options)


def conversation(thread="t", **more):
    """Three turns, one with a tool. The user says "yes" twice, and is twice told "ok"."""
    call = {"type": "tool_call", "id": "c1", "name": "refund", "arguments": {"order": 7}}
    answer = {"type": "tool_call_response", "id": "c1", "response": {"paid": 5}}
    history = [said("system", "Be brief."), said("user", "Refund 7")]
    trace, about = uuid4().hex, {"thread": thread, "more": more}
    spans = [chat(history, said("assistant", call), trace=trace, **about)]
    in_thread = more | {"gen_ai.conversation.id": thread}
    spans.append(tool("refund", '{"paid":  5}', trace=trace, more=in_thread))
    history += [said("assistant", call), said("tool", answer)]
    spans.append(chat(history, said("assistant", "Sure?"), trace=trace, **about))
    history.append(said("assistant", "Sure?"))
    for _ in range(2):
        history.append(said("user", "yes"))
        spans.append(chat(history, said("assistant", "ok"), **about))
        history.append(said("assistant", "ok"))
    return spans


CONVERSATION = ["Be brief.", "Refund 7", 'refund({"order":7})', "Sure?", "yes", "ok", "yes", "ok"]


def text_of(stored):
    return stored.content and readable(stored.content, stored.media_type)


async def held(log, thread="t"):
    """Return the texts of a thread's segments, and of its tools' results."""
    segments, results = [], []
    for info in reversed(await listed(log.episodes(thread=thread))):
        episode = log.episode(info.episode_id)
        segments += map(text_of, await listed(episode.segments()))
        results += map(text_of, await listed(episode.nodes("context")))
    return segments, results
