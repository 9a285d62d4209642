"""The core's methods of `Episode`: appending, other nodes, finishing, witnessing and erasing."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from os import PathLike
from typing import Any, Literal, Self, Unpack, cast, get_args
from uuid import UUID, uuid4

import msgspec

from intentlog.client import attachments, erasure
from intentlog.client.episode_writer import EpisodeWriter, NodeOptions, WriteOptions
from intentlog.client.ids import EpisodeRef, Located, NodeRef, episode_id_of, node_id_of
from intentlog.client.pending import Pending
from intentlog.client.session import polls
from intentlog.client.witness import witness_record
from intentlog.protocol.context import EntryType, Posture
from intentlog.protocol.errors import (
    CorruptData,
    IntentlogError,
    InvalidRequest,
    KeyConflict,
    NotSealed,
    QueueFull,
)
from intentlog.protocol.lifecycle import ENDED
from intentlog.protocol.nodes import ConsultationType, Placement, Resolution, SignalClass
from intentlog.protocol.operations.append import Append, Reference, Retention, SegmentType
from intentlog.protocol.operations.archive import Archive
from intentlog.protocol.operations.attest import AddWitness
from intentlog.protocol.operations.codicil import AddCodicil
from intentlog.protocol.operations.consult import Consult, Transcript, Utterance
from intentlog.protocol.operations.context import AddContext
from intentlog.protocol.operations.crystallize import Crystallize
from intentlog.protocol.operations.erase import Erase
from intentlog.protocol.operations.finish import Finish
from intentlog.protocol.operations.open import Open
from intentlog.protocol.operations.signal import AddSignal
from intentlog.protocol.reads import GET_ERASURE_REPORT, GET_PROPOSAL
from intentlog.protocol.trust.witness import Role, WitnessRecord
from intentlog.protocol.views import EpisodeInfo, ErasureReport, Seal
from intentlog.protocol.wire import Receipt, Upload, malformed

Nodes = NodeRef | Sequence[NodeRef] | None
Wait = Literal["committed", "keyword", "complete"]  # How far a searchable write must have come.
WAITS = get_args(Wait)


class SegmentOptions(WriteOptions, total=False):
    type: SegmentType  # CONVERSATION unless given.
    agent: str | None
    media_type: str | None
    metadata: dict[str, Any] | None
    index: bool  # False keeps it out of search.
    retention: Retention
    expected_tip: int | None  # Append only if this is the last sequence index; -1 for none.
    approval: NodeRef | None  # Append only if this gate approved it, and at the present tip.
    cites: Nodes
    continues: Nodes
    supersedes: Nodes


class SearchableNodeOptions(NodeOptions, total=False):
    index: bool  # False keeps it out of search.


class CoreEpisode(EpisodeWriter):
    def __repr__(self) -> str:
        return f"Episode({self.id})"

    async def submit(self, content: str | bytes, **options: Unpack[SegmentOptions]) -> Pending:
        """Enqueue a segment, and return a handle to await later. This promises nothing yet.

        It waits only if the client already holds as many unanswered writes as it may.
        """
        return await self._submit(partial(append_of, self.id), content, options)

    async def append(
        self,
        content: str | bytes,
        *,
        wait: Wait = "committed",
        **options: Unpack[SegmentOptions],
    ) -> Receipt:
        """Add a segment, and return once it is committed or, if asked, searchable too.

        With `wait="keyword"` it can then be found by its words, and with "complete" by meaning too.
        """
        check_wait(wait, WAITS)
        timeout = options.get("timeout")
        pending = await self._submit(partial(append_of, self.id), content, options)
        receipt = await pending.result(timeout)
        if wait != "committed" and options.get("index", True):
            await self._session.wait_indexed(receipt, wait, timeout)
        return receipt

    async def add_signal(
        self,
        content: str | bytes,
        *,
        signal_class: SignalClass = "observational",
        placement: Placement = "SPINE",
        triggered: Nodes = (),
        **options: Unpack[SearchableNodeOptions],
    ) -> Receipt:
        """Record an event from outside. A causal one names the segments that it triggered."""
        fields = {"signal_class": signal_class, "placement": placement}
        ids = tuple(map(node_id_of, _as_sequence(triggered)))
        return await self._write(AddSignal, content, **fields, triggered=ids, **options)

    async def add_context(
        self,
        content: str | bytes,
        *,
        type: EntryType,
        salted: bool = True,
        personal: bool = False,
        retain: bool = True,
        source_version_hash: str | None = None,
        attachment: NodeRef | None = None,
        resolves: NodeRef | None = None,
        **options: Unpack[SearchableNodeOptions],
    ) -> Receipt:
        """Record content that `agent` was given. If this fails, the seal shows a declared gap."""
        try:
            return await self._write(
                AddContext,
                content,
                type=type,
                salted=salted,
                personal=personal,
                retain=retain,
                source_version_hash=source_version_hash,
                attachment_id=node_id_of(attachment) if attachment else None,
                resolves=node_id_of(resolves) if resolves else None,
                **options,
            )
        except (InvalidRequest, KeyConflict, QueueFull) as error:
            # The service declares a gap for any write that it stored. It did not store this one.
            for agent in (options.get("agent"), None):
                gap = partial(AddContext, type=type, captured=False, agent=agent)
                with suppress(IntentlogError):
                    await self._session.outbox.submit(self.id, gap, b"", None, None, urgent=True)
                    error.add_note("A declared-incomplete entry was submitted in its place.")
                    break
            raise

    async def declare_incomplete(
        self, *, type: EntryType, **options: Unpack[NodeOptions]
    ) -> Receipt:
        """Record that `agent` was given something which was not captured."""
        return await self._write(AddContext, type=type, captured=False, **options)

    async def attach(
        self, content: attachments.Attachable, **options: Unpack[SearchableNodeOptions]
    ) -> Receipt:
        """Stream a file in, always over HTTP. `timeout` bounds a silence, not the whole upload."""
        attachments.check(content)
        fields: dict[str, Any] = dict(options)
        timeout = fields.pop("timeout", None)
        try:
            upload = Upload(uuid4() if fields.get("key") is None else None, **fields)
        except (ValueError, TypeError) as error:
            raise malformed(error) from None
        return await self._session.api.upload(
            f"/v1/episodes/{self.id}/attachments",
            upload,
            partial(attachments.chunks, content),
            repeatable=isinstance(content, bytes | PathLike),  # A stream can be read only once.
            seconds=timeout,
        )

    async def add_consultation(
        self,
        prompt: str,
        exchanges: Iterable[tuple[str, str] | Mapping[str, str]],
        *,
        consulted_agent: str,
        consulted_episode: EpisodeRef | None = None,
        type: ConsultationType = "advisory",
        resolution: Resolution | None = None,
        **options: Unpack[NodeOptions],
    ) -> Receipt:
        """Record a consultation whole. Each exchange is a speaker and what that speaker said."""
        try:
            content = msgspec.json.encode(Transcript(prompt, list(map(_utterance, exchanges))))
            msgspec.json.decode(content, type=Transcript)
        except UnicodeError:
            raise malformed("a string in it is not valid Unicode") from None
        except (ValueError, TypeError) as error:
            raise malformed(error) from None
        return await self._write(
            Consult,
            content,
            consulted_agent=consulted_agent,
            consulted_episode_id=episode_id_of(consulted_episode) if consulted_episode else None,
            type=type,
            resolution=resolution,
            **{"media_type": "application/json", **options},
        )

    async def witness(
        self,
        secret: str,
        *,
        name: str,
        role: Role = "SEAL_WITNESS",
        role_detail: str | None = None,
        timeout: float | None = None,
    ) -> WitnessRecord:
        """Recompute the root here, and countersign it with your own key, which is never sent."""
        proposal = await self._session.api.read(GET_PROPOSAL(self.id))
        record = witness_record(self.id, proposal, secret, name, role, role_detail)
        key = f"witness {record.public_key} {record.role} {name}"
        try:
            receipt = await self._write(AddWitness, record=record, key=key, timeout=timeout)
        except KeyConflict:  # It was witnessed before, at another time, or that was refused.
            who = attrgetter("witness_id", "public_key", "role")
            async for node in self.nodes("witness"):
                first = msgspec.convert(node.payload["record"], WitnessRecord)
                if who(first) == who(record):
                    return first
            receipt = await self._write(AddWitness, record=record, timeout=timeout)
        # In an erased episode a repeat is not compared, and so gets the first record's receipt.
        return msgspec.convert((await self.node(receipt)).payload["record"], WitnessRecord)

    async def crystallize(self, **options: Unpack[WriteOptions]) -> Receipt:
        """Fix the spine root as it stands. The episode stays open."""
        return await self._write(Crystallize, **options)

    async def finish(self, **options: Unpack[WriteOptions]) -> Receipt:
        """Refuse further writes, and have the episode sealed. Finishing twice is harmless."""
        return await self._write(Finish, **options)

    async def wait_sealed(self, timeout: float | None = None) -> Seal:
        if seal := (await self._wait_ended(timeout)).seal:
            return seal
        raise NotSealed(
            f"Episode {self.id} closed with no persistent segment, so there is nothing to seal.",
            rule="§5.4",
            episode_id=self.id,
        )

    async def add_codicil(
        self, content: str | bytes, **options: Unpack[SearchableNodeOptions]
    ) -> Receipt:
        """Add a remark to a finished episode. It is in the audit chain, and under no root."""
        return await self._write(AddCodicil, content, **options)

    async def open_successor(
        self,
        *,
        agent: str | None = None,
        title: str = "",
        capture_posture: Posture | None = None,
        key: str | None = None,
        timeout: float | None = None,
    ) -> Self:
        """Wait for this finished episode's seal, and open one that names its root.

        It has this one's subject and labels.
        """
        info = await self._wait_ended(timeout)
        about = (info.subject, info.labels or None)
        opening = partial(Open, agent or info.agent, title, capture_posture, self.id, *about)
        return type(self)(self._session, await self._session.open_episode(opening, key, timeout))

    async def archive(self, **options: Unpack[WriteOptions]) -> Receipt:
        """Retire an episode that has ended. It still reads and verifies."""
        return await self._write(Archive, **options)

    async def erase(
        self,
        node: NodeRef | Literal["all"],
        *,
        authority: str,
        request_id: str,
        by: str | None = None,
        dry_run: bool = False,
        wait: Literal["committed", "complete"] = "complete",
        timeout: float | None = None,
        progress: erasure.Progress | None = None,
    ) -> ErasureReport:
        """Erase one node's content or, with "all", the whole episode's, which also finishes it.

        It is unreadable once this is committed, and out of every store once it is complete.
        """
        check_wait(wait)
        node_id = None if node == "all" else node_id_of(node)
        monitor = erasure.ErasureMonitor(
            self._session, GET_ERASURE_REPORT(self.id, node_id), self.id
        )
        if not dry_run:
            fields: dict[str, Any] = {"authority": authority, "request_id": request_id, "by": by}
            await self._write(Erase, node_id=node_id, timeout=timeout, **fields)
            if wait == "complete":
                return await monitor.until_complete(timeout, progress)
        return await monitor.report()

    async def _wait_ended(self, timeout: float | None) -> EpisodeInfo:
        seconds = self._session.timeout if timeout is None else timeout
        async for _ in polls(seconds):
            info = await self.info()
            if info.status in ENDED:
                return info
            if info.seal_alarm:
                raise CorruptData(info.seal_alarm, episode_id=self.id)
        raise NotSealed(
            f"Episode {self.id} is still {info.status} after {seconds:g} s. Its writes are safe. "
            + info.why_unsealed(),
            episode_id=self.id,
        )


def append_of(
    episode_id: UUID,
    /,
    cites: Nodes = None,
    continues: Nodes = None,
    supersedes: Nodes = None,
    **fields: Any,
) -> Append:
    """Make the operation from `SegmentOptions`. A bare node id is one of that episode's."""
    if fields and fields.get("approval") is not None:
        fields["approval"] = node_id_of(fields["approval"])
    if cites or continues or supersedes:
        kinds = {"CITES": cites, "CONTINUES": continues, "SUPERSEDES": supersedes}
        fields["references"] = tuple(
            Reference(
                cast(Any, kind),
                to.episode_id if isinstance(to, Located) else episode_id,
                node_id_of(to),
            )
            for kind, nodes in kinds.items()
            for to in _as_sequence(nodes)
        )
    return Append(**fields)


def check_wait(wait: str, choices: Sequence[str] = ("committed", "complete")) -> None:
    if wait not in choices:
        listed = " or ".join(f'"{choice}"' for choice in choices)
        raise InvalidRequest(f"`wait` is {listed}. Nothing was written.")


def _utterance(exchange: tuple[str, str] | Mapping[str, str]) -> Utterance:
    if isinstance(exchange, Mapping):
        return Utterance(**exchange)
    if isinstance(exchange, str):
        raise TypeError("an exchange is a speaker and a text")
    return Utterance(*exchange)


def _as_sequence(nodes: Nodes) -> Sequence[NodeRef]:
    if nodes is None:
        return ()
    return nodes if isinstance(nodes, Sequence) and not isinstance(nodes, str) else [nodes]
