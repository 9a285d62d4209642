"""Messages with a `role`: OpenAI's, Anthropic's, Gemini's, OpenTelemetry's and many others."""

from typing import Any

from intentlog.protocol.messages.model import Reading, Said


def read(item: dict[str, Any]) -> Reading:
    match item:
        case {"role": str(role)}:
            return Said("assistant" if role == "model" else role, item)
        case {"object": "chat.completion", "choices": [*choices]}:
            replies = [choice.get("message") for choice in choices if isinstance(choice, dict)]
            return Said("assistant", replies)
    return None
