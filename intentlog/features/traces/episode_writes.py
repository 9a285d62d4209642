"""Send a request's writes through the queue, in order, as its caller would."""

from collections.abc import Iterator, Sequence
from uuid import UUID, uuid4

import msgspec

from intentlog.api.caller import Caller
from intentlog.protocol.errors import (
    EpisodeFinished,
    IntentlogError,
    InvalidRequest,
    Refused,
    Unauthorized,
    Unavailable,
)
from intentlog.protocol.limits import BATCH_BYTES_MAX, BATCH_INTENTS_MAX
from intentlog.protocol.operations.base import Operation
from intentlog.protocol.wire import WIRE_VERSION, HttpEntry, Intent, Order, Receipt, parse_intent

Write = tuple[Operation, bytes]


async def write(
    caller: Caller, episode_id: UUID, writes: Sequence[Write]
) -> list[Receipt | IntentlogError]:
    """Return each one's receipt, or why it can never be written. Raise if a retry could help."""
    faults = [_fault(episode_id, *one) for one in writes]  # These would leave a hole in the order.
    valid = [one for one, fault in zip(writes, faults, strict=True) if not fault]
    results = iter(await _send(caller, episode_id, valid))
    return [fault or next(results) for fault in faults]


def _fault(episode_id: UUID, operation: Operation, content: bytes) -> InvalidRequest | None:
    intent = Intent(
        WIRE_VERSION, episode_id, operation, episode_id, order=Order(episode_id, 1 << 32, 1 << 32)
    )
    try:
        parse_intent(msgspec.json.encode(intent), len(content), encoded_here=True)
    except InvalidRequest as error:
        return error
    except UnicodeError:
        return InvalidRequest("A name or an id is not valid Unicode.")
    return None


async def _send(
    caller: Caller, episode_id: UUID, writes: Sequence[Write]
) -> list[Receipt | IntentlogError]:
    writer, results = uuid4(), list[Receipt | IntentlogError]()
    for chunk in _chunks(writes):
        entries = []
        for n, (operation, content) in enumerate(chunk, len(results)):
            order = Order(writer, n, len(results)) if len(writes) > 1 else None
            intent = Intent(WIRE_VERSION, episode_id, operation, uuid4(), order=order)
            entries.append(HttpEntry(msgspec.Raw(msgspec.json.encode(intent)), content))
        answers = await caller.relay.write(
            caller.token, entries, {}, early=False, on_queued=lambda: None
        )
        if len(answers) < len(entries):
            raise _try_again()
        for answer in answers:
            result = answer.receipt or (
                answer.problem and IntentlogError.from_problem(answer.problem)
            )
            if isinstance(result, EpisodeFinished | Unauthorized | Unavailable):
                raise result
            if not isinstance(result, Receipt | Refused | InvalidRequest):
                raise _try_again()
            results.append(result)
    return results


def _chunks(writes: Sequence[Write]) -> Iterator[list[Write]]:
    chunk, size = list[Write](), 0
    for one in writes:
        if chunk and (len(chunk) == BATCH_INTENTS_MAX or size + len(one[1]) > BATCH_BYTES_MAX):
            yield chunk
            chunk, size = [], 0
        chunk.append(one)
        size += len(one[1])
    yield from [chunk] if chunk else []


def _try_again() -> Unavailable:
    return Unavailable(
        "Some spans were not committed in time. Send them all again: none is recorded twice."
    )
