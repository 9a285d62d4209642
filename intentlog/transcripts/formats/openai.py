"""OpenAI: chat messages, and the items of the Responses API, of which some have no role."""

from intentlog.transcripts.conversation import Speaker


def speaker(value: object) -> Speaker | None:
    match value:
        case {"role": str(role)}:
            return by_role(role)
        case {"type": "function_call" | "custom_tool_call", "name": _}:
            return Speaker("assistant")
        case {"type": "function_call_output" | "custom_tool_call_output", "output": _}:
            return by_role("tool")
        case {"type": "reasoning", "summary": _}:
            return Speaker("assistant", "REASONING")
    return None


def by_role(role: str) -> Speaker:
    return Speaker(role, "ARTIFACT" if role in ("tool", "function") else "CONVERSATION")
