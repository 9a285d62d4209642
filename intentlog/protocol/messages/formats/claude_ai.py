"""A message in an export from claude.ai."""

from typing import Any

from intentlog.protocol.messages.model import Reading, Said


def read(item: dict[str, Any]) -> Reading:
    match item:
        case {"sender": "human" | "assistant" as sender} if "text" in item or "content" in item:
            listed = item.get("attachments")
            attached = [
                [one.get("file_name"), one.get("extracted_content")]
                for one in (listed if isinstance(listed, list) else ())
                if isinstance(one, dict)
            ]
            said = item.get("content") or item.get("text")  # The second is a copy of the first.
            return Said("user" if sender == "human" else sender, [said, attached])
    return None
