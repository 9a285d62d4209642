"""Name a step's messages, so that each is recorded once, in whatever order spans come.

A message has up to two refs. Its *history* ref is its text, and how many like it come before it in
the span. Its *origin* ref is its text, and the call that produced it or the trace in which the user
said it. The thread pairs the two kinds (see `threads.matching`), so it holds as many messages of
one text as the longest history shows, or as have an origin, whichever is more.
"""

import hmac
from collections import Counter
from typing import NamedTuple
from uuid import UUID

from intentlog.features.threads.items import Item, call_ids
from intentlog.features.threads.model import digest
from intentlog.features.traces.model import Step


class Named(NamedTuple):
    item: Item
    origin: UUID | None
    history: UUID | None


class Refs:
    """Refs outlive an erasure, so they are keyed with a secret that no caller can get."""

    def __init__(self, secret: bytes, thread_id: UUID, erasure_count: int = 0) -> None:
        self._secret = secret + thread_id.bytes
        self._erasure_count = erasure_count

    def of_call(self, step: Step) -> UUID:
        return self._ref("call", step.span.trace_id, step.span.span_id)

    def of_items(self, step: Step) -> list[Named]:
        """Name what it was shown, its output, and last its tools."""
        span, named = step.span, []
        roles = [item.mark and item.mark.role for item in step.shown]
        turn = max((at + 1 for at, role in enumerate(roles) if role == "assistant"), default=0)
        in_span, in_turn = Counter[UUID](), Counter[UUID]()
        for at, item in enumerate([*step.shown, *step.output, *filter(None, [step.tools])]):
            said, role = _what_it_says(item), item.mark and item.mark.role
            in_span[said] += 1
            history: UUID | None = self._ref("history", said, in_span[said])
            origin = None
            if role in ("system", "tools"):  # These are not a person's, so they may come back.
                history = self._ref("history", said, in_span[said], self._erasure_count)
            elif at >= len(step.shown):
                origin = self._ref("output", span.trace_id, span.span_id, at - len(step.shown))
                history = history if role and step.kind == "model" else None
            elif role == "user" and at >= turn and step.kind == "model" and not span.failed:
                in_turn[said] += 1
                origin = self._ref("turn", span.trace_id, said, in_turn[said])
            named.append(Named(item, origin, history))
        return named

    def _ref(self, *parts: object) -> UUID:
        return UUID(
            bytes=hmac.digest(self._secret, " ".join(map(str, parts)).encode(), "sha256")[:16]
        )


def _what_it_says(item: Item) -> UUID:
    if item.mark is None:
        return digest(item.content)
    answers = (item.metadata or {}).get("tool_call_id") or ""
    return digest(
        item.mark.text, item.mark.media, answers, *call_ids(item.content, item.media_type)
    )
