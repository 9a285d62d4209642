"""The telemetry of Vercel's AI SDK, up to version 6. Later versions write GenAI's conventions."""

from intentlog.features.traces.attributes import first, text, with_prefix
from intentlog.features.traces.calls import model_step, tool_step
from intentlog.features.traces.conventions.genai import details_of
from intentlog.features.traces.messages import items_of
from intentlog.features.traces.model import Span, Step


def read(span: Span) -> Step | None:
    given = span.attributes
    operation = text(given, "ai.operationId") or ""
    if operation == "ai.toolCall":
        tool, call_id = text(given, "ai.toolCall.name"), text(given, "ai.toolCall.id")
        arguments, result = given.get("ai.toolCall.args"), given.get("ai.toolCall.result")
        return tool_step(span, tool, call_id, arguments, result)
    if not operation.endswith((".doGenerate", ".doStream")):
        return None
    thought, said = (
        given.get("ai.response.reasoning"),
        first(given, "ai.response.text", "ai.response.object"),
    )
    parts = [{"type": "reasoning", "text": thought}, said or ""]
    calls = given.get("ai.response.toolCalls")
    return model_step(
        span,
        items_of(given.get("ai.prompt.messages")),
        items_of([{"parts": parts, "tool_calls": calls}], "assistant")
        if thought or said or calls
        else [],
        given.get("ai.prompt.tools"),
        with_prefix(given, "gen_ai.request."),
        **details_of(given),
    )
