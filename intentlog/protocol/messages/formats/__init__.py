"""The formats of messages. Each module's `read` takes an object, and returns a `Reading`.

To add one, write its module and list it here. The first that knows an item has it.
"""

from intentlog.protocol.messages.formats import (
    chat,
    chatgpt,
    claude_ai,
    claude_code,
    codex,
    gemini_cli,
    langchain,
    openhands,
    pydantic_ai,
    responses,
    sharegpt,
    tool_events,
)

FORMATS = (
    langchain.read,
    chat.read,
    responses.read,
    sharegpt.read,
    chatgpt.read,
    claude_ai.read,
    pydantic_ai.read,
    gemini_cli.read,
    openhands.read,
    codex.read,
    claude_code.read,
    tool_events.read,
)
