"""The writes of an agent's thread, as a client in another language would build them."""

from uuid import uuid4

import msgspec

from intentlog.features.threads.model import digest
from tests.support.deployment import intent

TIMES = {"status": "ok", "started_at": "2026-01-01T00:00:00Z", "ended_at": "2026-01-01T00:00:01Z"}
MODEL_CALL = {"call": TIMES, "gen_ai.input.messages": {"parts": []}}
TOOL_CALL = TIMES | {"gen_ai.tool.name": "t", "gen_ai.tool.type": "function"}


def message_key(text, source="test", **more):
    return {"ref": uuid4(), "source": source, "text_digest": digest(text), **more}


def every_write(episode_id, text):
    """Return one write of each kind, as pairs of an intent and its content. Each has `text`."""
    said, encode = message_key(text, id_digest=uuid4()), msgspec.json.encode
    again = said | {"ref": uuid4(), "source": "other", "exact_digest": uuid4(), "needs_exact": True}
    writes = [
        ("message", {"message": said}, f"{text} said".encode()),
        ("message", {"message": again}, f"{text} copy".encode()),
        ("message_context", {"message": message_key("r"), "type": "tool_output"}, text.encode()),
        ("message_data", {"message": message_key("d")}, text.encode()),
        (
            "checkpoint",
            {"namespace": digest(""), "checkpoint_id": text, "needs": [said["ref"]]},
            text.encode(),
        ),
        ("session_add", {}, encode([{"ref": said["ref"], "placeholder": {"id": text}}])),
        ("model_call", {}, encode(MODEL_CALL | {"call": TIMES | {"gen_ai.request.model": text}})),
        ("tool_call", {"ref": uuid4()}, encode(TOOL_CALL | {"gen_ai.tool.call.arguments": text})),
        (
            "document",
            {"collection": "memories", "namespace": [text], "id": text},
            encode({"value": {"v": text}}),
        ),
    ]
    return [(intent(episode_id, kind, **op), content) for kind, op, content in writes]


async def open_thread(deployment, thread, **about):
    [receipt] = await deployment.write(intent(uuid4(), "open", agent="a", thread=thread, **about))
    return receipt.episode_id
