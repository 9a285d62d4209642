"""An episode's methods for commits, branches, merges, entries and drafts."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Unpack
from uuid import UUID, uuid4

import msgspec

from intentlog.client.episode_writer import EpisodeWriter
from intentlog.features.state.client import commit_builder
from intentlog.features.state.client.commit_builder import (
    Changes,
    CommitOptions,
    DraftRef,
    EntryRef,
    Ref,
    WhyOptions,
    draft_id_of,
    entry_id_of,
    entry_of,
    malformed,
    ops_of,
    ref_of,
)
from intentlog.features.state.client.reads import StateReader
from intentlog.features.state.model import paths
from intentlog.features.state.model.errors import MergeConflict, StaleRead, UnknownDraft
from intentlog.features.state.model.justification import Why
from intentlog.features.state.model.ops import AnyOp, paths_of
from intentlog.features.state.model.receipts import CommitReceipt, Held
from intentlog.features.state.model.rows import HELD, MAIN
from intentlog.features.state.model.values import Value
from intentlog.features.state.model.views import Draft
from intentlog.features.state.reads import AMEND_DRAFT, CREATE_DRAFT
from intentlog.features.state.rules import messages, verbs
from intentlog.features.state.rules.drafts import verb_for_draft
from intentlog.features.state.rules.operations import Govern, MakeCommit
from intentlog.features.state.rules.verbs import branches, entries, writes
from intentlog.protocol.errors import IntentlogError
from intentlog.protocol.read_spec import Call

_NOT_WHY = CommitOptions.__annotations__.keys() - WhyOptions.__annotations__.keys()


class DraftOptions(WhyOptions, total=False):
    agent: str | None
    expires_in: float  # Seconds.


class CommitMethods(EpisodeWriter):
    """Each of these makes one commit. One that waits for a person raises `Held`."""

    async def commit(
        self,
        changes: Changes,
        *,
        intent: str,
        branch: str = MAIN,
        base: Ref | None = None,
        read: Sequence[str] = (),
        **options: Unpack[CommitOptions],
    ) -> CommitReceipt:
        """Set paths, or with the value `DELETE` delete them: all, or none.

        With a `base`, only if none of them, and none in `read`, has changed since that commit.
        """
        since = None if base is None else ref_of(base)
        write = partial(writes.Write, ops_of(changes), branch, since, read)
        return await self._commit(write, intent, options)

    async def branch(
        self, name: str, start: Ref = MAIN, *, intent: str, **options: Unpack[CommitOptions]
    ) -> CommitReceipt:
        return await self._commit(
            partial(branches.CreateBranch, name, ref_of(start)), intent, options
        )

    async def delete_branch(
        self, name: str, *, intent: str, **options: Unpack[CommitOptions]
    ) -> CommitReceipt:
        """Delete a branch's name. Its commits stay."""
        return await self._commit(partial(branches.DeleteBranch, name), intent, options)

    async def merge(
        self,
        source: Ref,
        into: str = MAIN,
        *,
        intent: str,
        resolutions: Changes = (),
        keep_top_level: bool = False,
        workspace: str | None = None,
        **options: Unpack[CommitOptions],
    ) -> CommitReceipt:
        """Merge three ways. Each conflict needs a resolution: a value, `DELETE` or a `Side`."""
        name, chosen = ref_of(source), ops_of(resolutions)
        merge = partial(branches.Merge, name, into, chosen, keep_top_level, workspace)
        try:
            return await self._commit(merge, intent, options)
        except MergeConflict as error:
            theirs = name if workspace else (error.details or {}).get("theirs")
            await self._add_conflicts(error, chosen, source=theirs, workspace=workspace)
            raise

    async def write_entry(
        self, entry: Mapping[str, Value], *, intent: str, **options: Unpack[CommitOptions]
    ) -> CommitReceipt:
        """Tell the other agents something. Its `topic`, if it has one, is what they attune to."""
        return await self._commit(partial(entries.WriteEntry, entry_of(entry)), intent, options)

    async def supersede(
        self,
        old: EntryRef,
        entry: Mapping[str, Value],
        *,
        intent: str,
        **options: Unpack[CommitOptions],
    ) -> CommitReceipt:
        """Replace anyone's entry or, if it has been replaced already, the newest in its chain."""
        change = partial(entries.Supersede, entry_of(entry), entry_id_of(old))
        return await self._commit(change, intent, options)

    async def retract(
        self, entry: EntryRef, *, intent: str, **options: Unpack[CommitOptions]
    ) -> CommitReceipt:
        """Take back an entry of one's own. It stays readable, unlike one that is erased."""
        return await self._commit(partial(entries.Retract, entry_id_of(entry)), intent, options)

    async def draft(
        self,
        changes: Changes,
        *,
        intent: str,
        branch: str = MAIN,
        base: Ref | None = None,
        **options: Unpack[DraftOptions],
    ) -> Draft:
        """Try changes out. A draft is no part of the record, and lasts only for `expires_in`."""
        since = None if base is None else ref_of(base)
        return await self._draft(intent, options, ops=ops_of(changes), branch=branch, base=since)

    async def draft_entry(
        self, entry: Mapping[str, Value], *, intent: str, **options: Unpack[DraftOptions]
    ) -> Draft:
        """Draft an entry, which only its agent attunes to."""
        return await self._draft(intent, options, entry=entry_of(entry))

    async def amend(self, draft: DraftRef, changes: Changes) -> Draft:
        found = await self._state().draft(draft)
        return await self._send_draft(AMEND_DRAFT(found.id, ops_of(changes), len(found.ops)))

    async def promote(
        self,
        draft: DraftRef,
        *,
        intent: str | None = None,
        resolutions: Changes = (),
        **options: Unpack[CommitOptions],
    ) -> CommitReceipt:
        """Commit a draft, merged with what its branch has gained. Its why stands, unless given."""
        found, chosen = await self._to_promote(draft, options), ops_of(resolutions)
        merged = {"agent": found.agent if found.episode_id == self.id else None, **options}
        reason = found.why.intent if intent is None else intent
        while True:  # Each round has more ops, and a draft has a limited number.
            try:
                change = partial(verb_for_draft, found, chosen)
                return await self._commit(change, reason, merged, found.id, found.why)
            except MergeConflict as error:
                await self._add_conflicts(error, chosen, draft=found)
                raise
            except StaleRead:
                if options.get("key"):  # The refusal is that key's outcome.
                    raise
                sent, found = found, await self._state().draft(found)
                if len(found.ops) <= len(sent.ops):
                    raise

    async def discard(
        self, draft: DraftRef, *, intent: str, **options: Unpack[CommitOptions]
    ) -> CommitReceipt:
        """Give a draft up. The reason is recorded, and the draft's values are not."""
        try:
            await self._state().draft(draft)
        except UnknownDraft as error:
            if not _may_repeat(error, options):
                raise
        return await self._commit(writes.Discard, intent, options, draft_id_of(draft))

    def _state(self) -> StateReader:
        return StateReader(self)

    async def _commit(
        self,
        make: Callable[[], verbs.AnyVerb],
        intent: str,
        options: Mapping[str, Any],
        draft_id: UUID | None = None,
        why: Why | None = None,
    ) -> CommitReceipt:
        kind, content, fields = build_commit(self.id, make, intent, options, draft_id, why)
        receipt = CommitReceipt.of(await self._write(kind, content, **fields))
        if receipt.outcome == HELD:
            raise Held.of(receipt)
        return receipt

    async def _add_conflicts(
        self, error: MergeConflict, chosen: Sequence[AnyOp], **theirs: Any
    ) -> None:
        resolved = set(map(paths.text_of, paths_of(chosen)))
        with suppress(IntentlogError):  # The refusal is the error to see.
            found = await self._state().preview(into=(error.details or {}).get("ours"), **theirs)
            error.conflicts = [c for c in found.conflicts if c.path not in resolved]

    async def _draft(self, intent: str, options: Mapping[str, Any], **fields: Any) -> Draft:
        rest = dict(options)
        fields |= {name: rest.pop(name) for name in ("agent", "expires_in") if name in rest}
        why = commit_builder.why_of(self.id, intent, rest)
        return await self._send_draft(CREATE_DRAFT(uuid4(), self.id, why, **fields))

    async def _send_draft(self, call: Call[Draft]) -> Draft:
        with malformed("draft"):
            body = msgspec.Raw(msgspec.json.encode(call.body))
        return await self._session.api.read(call._replace(body=body))

    async def _to_promote(self, draft: DraftRef, options: Mapping[str, Any]) -> Draft:
        try:
            return await self._state().draft(draft)
        except UnknownDraft as error:
            if isinstance(draft, Draft) and _may_repeat(error, options):
                return draft
            raise


def build_commit(
    episode_id: UUID,
    make: Callable[[], verbs.AnyVerb],
    intent: str,
    options: Mapping[str, Any],
    draft_id: UUID | None = None,
    why: Why | None = None,
) -> tuple[type[MakeCommit], bytes, dict[str, Any]]:
    """Return a commit's kind of operation, its content, and the options that are not its why."""
    rest = dict(options)
    fields = {name: rest.pop(name) for name in _NOT_WHY if name in rest}
    why = commit_builder.why_of(episode_id, intent, rest, why)
    with malformed("commit"):
        message = messages.Message(why, make(), commit_builder.nonce(), draft_id)
        content = msgspec.json.encode(message)
    governs = messages.parse_message(content).change.governs()
    return Govern if fields.pop("govern", False) or governs else MakeCommit, content, fields


def _may_repeat(error: UnknownDraft, options: Mapping[str, Any]) -> bool:
    """It may be this very call that spent the draft. If so, its key gets the first receipt."""
    return bool(options.get("key") and error.details)
