"""Turn a stored outcome into a receipt or a problem, and answer a repeated intent from it."""

from collections.abc import Mapping
from uuid import UUID

import msgspec

from intentlog.protocol.batch import Submission
from intentlog.protocol.errors import IntentlogError, KeyConflict, KeyErased, Problem, Refused
from intentlog.protocol.named_nodes import NamedNodes
from intentlog.protocol.operations.node_helpers import NodeWrite
from intentlog.protocol.rows import NO_EPISODE, EpisodeRow, NodeKey, OutcomeRow
from intentlog.protocol.wire import Intent, Receipt


def result_of(outcome: OutcomeRow) -> Receipt | Problem:
    episode_id = outcome.node_id if outcome.scope_id == NO_EPISODE else outcome.scope_id
    details = msgspec.json.decode(outcome.details) if outcome.details else None
    if outcome.code or episode_id is None or outcome.node_id is None:
        code, message = outcome.code or Refused.code, outcome.message or ""
        return Problem(code, message, outcome.rule, outcome.intent_id, episode_id, details)
    content_hash = outcome.content_hash.hex() if outcome.content_hash else None
    return Receipt(
        outcome.intent_id,
        episode_id,
        outcome.node_id,
        outcome.batch_id,
        outcome.sequence_index,
        content_hash,
        details,
    )


def answer_repeat(
    first: OutcomeRow, repeat: Submission, episodes: Mapping[UUID, EpisodeRow], named: NamedNodes
) -> Receipt | Problem:
    """Return the first result again, unless this is another write, or the first was erased."""
    result = result_of(first)
    error: IntentlogError
    if _may_differ(repeat.intent) and _is_erased(first, episodes, named):
        error = _key_erased(first, result.episode_id)
    elif _same_write(first, repeat, episode_of(first, episodes)):
        return result
    else:
        error = KeyConflict(
            "This key was used before, for a different write. The first write stands, and "
            "this one was not stored. Use another key.",
            rule="§15",
            episode_id=result.episode_id,
        )
    return error.about(repeat.key.intent_id, repeat.intent.episode).problem()


def episode_of(outcome: OutcomeRow, episodes: Mapping[UUID, EpisodeRow]) -> EpisodeRow | None:
    episode = episodes.get(outcome.scope_id)
    return episode if episode and episode.workspace_id == outcome.workspace_id else None


def _is_erased(first: OutcomeRow, episodes: Mapping[UUID, EpisodeRow], named: NamedNodes) -> bool:
    if first.code or first.node_id is None:
        return False
    episode = episodes.get(first.scope_id) or episodes.get(first.node_id)
    changed_nothing = first.node_id == first.scope_id  # Then it never had a fingerprint.
    return bool(
        (first.fingerprint is None and not changed_nothing)
        or (episode and episode.erased_at)
        or named.erasure(NodeKey(first.scope_id, first.node_id))  # Earlier in this batch.
    )


def _same_write(first: OutcomeRow, repeat: Submission, episode: EpisodeRow | None) -> bool:
    """Once content is gone it is not compared, or a repeat would confirm a guess at it."""
    if first.fingerprint is None or (episode and episode.erased_at):
        return first.operation == repeat.intent.op.ledger_name
    return first.fingerprint == repeat.fingerprint


def _may_differ(intent: Intent) -> bool:
    """Could a repeat bring other text than its first write did? Not one with a random id."""
    op = intent.op
    has_text = op.takes_content or op.opens_episode or isinstance(op, NodeWrite)
    return has_text and intent.key is not None


def _key_erased(first: OutcomeRow, episode_id: UUID | None) -> KeyErased:
    return KeyErased(
        "The first write under this key committed, and was later erased. This one was not compared "
        "with it, and is not stored. If it is a retry, leave it out. If it is new, use a new key.",
        rule="G-43",
        episode_id=episode_id,
        details={"node_id": str(first.node_id), "sequence_index": first.sequence_index},
    )
