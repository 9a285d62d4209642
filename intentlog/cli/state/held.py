"""Show whoever decides a held commit what it would change. What it writes is never cut short."""

from contextlib import suppress
from typing import NamedTuple
from uuid import UUID

import msgspec

from intentlog.cli.output import in_line
from intentlog.cli.state import lines
from intentlog.client import Client
from intentlog.protocol.errors import NotFound, TooLarge
from intentlog.protocol.state.ancestry import EMPTY
from intentlog.protocol.state.views import spelt
from intentlog.protocol.views import GateInfo
from intentlog.state import Commit, State, TooCostly

_REPLACED_SHOWN = 20
_LATER_COMMITS_MAX = 2000
_UNREADABLE = (NotFound, TooLarge, TooCostly)


class _Context(msgspec.Struct):
    held_commit: UUID


class Behind(NamedTuple):
    fields: dict[str, object]  # For the gate's JSON.
    lines: list[str]


async def behind_gate(client: Client, gate: GateInfo) -> Behind | None:
    """Describe the commit that a gate holds. Any agent's gate can name one, so that is checked."""
    try:
        named = msgspec.json.decode(gate.context_json or "", type=_Context)
        commit = await client.state.show(named.held_commit)
    except (ValueError, RecursionError, NotFound):
        return None
    if commit.hold is None or commit.hold.gate_id != gate.node_id:
        return None
    held = (lines.reason_line(reason) for reason in commit.reasons if reason.effect != "allow")
    return Behind(
        {"held_commit": spelt(commit)},
        [
            lines.labelled("holds", f"commit {commit.id}, on {commit.branch}"),
            *(lines.labelled("guard", line) for line in held),
            *lines.why_lines(commit),
            *await asked_lines(client.state, commit),
        ],
    )


async def asked_lines(state: State, commit: Commit) -> list[str]:
    if commit.change is None:
        return ["(erased)"]
    found = list(lines.change_lines(commit.change))
    if commit.verb == "merge":
        return found + await _merge_lines(state, commit)
    for op in commit.change.get("ops", ())[:_REPLACED_SHOWN]:
        with suppress(*_UNREADABLE):
            old = (await state.read(op["path"], commit.head)).value
            found.append(lines.labelled("replaces", f"{op['path']}  {lines.text_of(old, 200)}"))
    return found


async def _merge_lines(state: State, commit: Commit) -> list[str]:
    source, workspace = commit.change["source"], commit.change.get("workspace")
    try:
        then = None if workspace else await _source_then(state, source, commit.clock)
        found = await state.preview(then or source, commit.head, workspace=workspace)
    except _UNREADABLE as error:
        return [f"What it would merge cannot be shown. {in_line(error.message)}"]
    caveat = [] if then else ["This is the source as it is now. It merges the source as it was:"]
    differences = map(lines.difference_line, found.differences)
    return [*caveat, *differences, *lines.conflict_lines(found.conflicts)]


async def _source_then(state: State, source: str, clock: int) -> UUID | None:
    """Return where a ref stood at a clock, unless too much has happened since to tell."""
    now = None
    with suppress(NotFound):
        now = await state.head(source)
    async for later in state.replay(clock):
        if later.branch == source and later.verb != "branch":
            return next(iter(later.parents), EMPTY.id)
        if later.branch == source or later.clock - clock > _LATER_COMMITS_MAX:
            return None
    return now
