"""Checks of a queue entry's token and shape. A rejected entry is answered, but never stored."""

from collections.abc import Mapping
from uuid import uuid5

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from intentlog.protocol.batch import Leader, Submission
from intentlog.protocol.json_keys import check_unique_keys
from intentlog.protocol.operations.transaction import Content, Transaction
from intentlog.protocol.queue import Entry, Reply, parse_reply
from intentlog.protocol.rows import IntentKey
from intentlog.protocol.wire import Intent, malformed, parse_intent
from intentlog.stores.postgres.tokens import Principal, require, require_authenticated

# Defaults are left out and keys are sorted, so the same body has the same fingerprint in any
# client, and in a later release whose operations have more fields.
_canonical = msgspec.json.Encoder(order="sorted")


def admit(
    entry: Entry, principals: Mapping[bytes, Principal], *, expand: bool = True
) -> list[Submission]:
    """Return the entry as a submission, or raise the error that answers it.

    With `expand`, a transaction is followed by one for each of its writes.
    """
    principal = require_authenticated(principals.get(entry.token))
    intent = parse_intent(entry.intent, len(entry.content))
    require(principal, intent.op.scope)
    reply = parse_reply(entry.reply)
    if expand and isinstance(intent.op, Transaction):
        return _with_its_writes(intent, intent.op, entry.content, principal, reply)
    return [submission(intent, principal.workspace_id, principal.token_id, entry.content, reply)]


def _with_its_writes(
    intent: Intent, op: Transaction, content: bytes, principal: Principal, reply: Reply | None
) -> list[Submission]:
    try:
        writes = msgspec.json.decode(content, type=Content)
        check_unique_keys(content, list[dict[str, msgspec.Raw]])
    except (ValueError, RecursionError) as error:
        raise malformed(f"its content is not a list of writes: {error}") from None
    if intent.key or writes[0].episode != intent.episode:
        raise malformed("a transaction has its key in its `op`, and its first write's episode")
    sender = (principal.workspace_id, principal.token_id)
    found = [submission(replace(intent, op=replace(op, count=len(writes))), *sender, b"", reply)]
    leader = Leader(intent.episode, intent.intent_id())
    for position, write in enumerate(writes):
        # The same key gives the same ids, by which a repeat is compared with the first.
        id_ = uuid5(op.key_id() or leader.intent_id, str(position))
        fields = {"v": intent.v, "episode": write.episode, "op": write.op, "id": id_}
        one = parse_intent(
            msgspec.json.encode(fields | {"time_ms": intent.time_ms}), len(write.content)
        )
        if not one.op.in_transactions:
            raise malformed(f"write {position} is of a kind that no transaction can hold")
        require(principal, one.op.scope)
        found.append(replace(submission(one, *sender, write.content), leader=leader))
    return found


def submission(
    intent: Intent,
    workspace_id: int,
    principal: str,
    content: bytes = b"",
    reply: Reply | None = None,
) -> Submission:
    key = IntentKey(intent.scope_id(), workspace_id, intent.intent_id())
    op = intent.op
    fields = _canonical.encode(op.fingerprint_fields())
    fingerprint = blake3(fields).update(op.fingerprint_content(content)).digest()
    return Submission(intent, key, principal, fingerprint, reply, content)
