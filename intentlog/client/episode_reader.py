"""The core's methods for reading an episode: segments, snapshots, nodes, trails and proofs."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from datetime import UTC, datetime
from hashlib import sha3_256
from typing import Any, TypedDict, Unpack
from uuid import UUID, uuid4

from intentlog.client.event_stream import read_events
from intentlog.client.ids import NodeRef, node_id_of
from intentlog.client.session import Session
from intentlog.protocol import reads
from intentlog.protocol.errors import CorruptData, InvalidRequest, NotSealed
from intentlog.protocol.limits import CHAIN_LINKS_MAX
from intentlog.protocol.operation_types import AnySegmentType
from intentlog.protocol.operations.append import Retention
from intentlog.protocol.proof import Profile
from intentlog.protocol.verify.chain import build_chain
from intentlog.protocol.views import (
    AuditEntry,
    EpisodeInfo,
    LedgerEntry,
    Node,
    Retrieval,
    Segment,
    Verification,
)

_VERIFY_SECONDS = 900


class SegmentFilter(TypedDict, total=False):
    type: AnySegmentType
    agent: str
    retention: Retention


class SegmentReader:
    _snapshot: int | None = None
    _actor: str | None = None

    def __init__(self, session: Session, episode_id: UUID) -> None:
        self.id = episode_id
        self._session = session

    async def segment(self, node: NodeRef) -> Segment:
        call = reads.GET_SEGMENT(self.id, node_id_of(node), self._snapshot, self._actor)
        return await self._session.api.read(call)

    def segments(
        self, start: int = 0, end: int | None = None, **only: Unpack[SegmentFilter]
    ) -> AsyncIterator[Segment]:
        """Yield segments in order, from the sequence index `start` to `end`, both included."""
        return self._segments(only, cursor=start, end=end)

    def _segments(self, only: SegmentFilter, **bounds: Any) -> AsyncIterator[Segment]:
        arguments = {"snapshot": self._snapshot, "actor": self._actor, **only, **bounds}
        return self._session.api.pages(reads.LIST_SEGMENTS(self.id, **arguments))


class Snapshot(SegmentReader):
    """An episode's segments up to the sequence index `index`, however it grows (§10.4).

    `index` is -1 if there were none, so it is also the `expected_tip` of the next append.
    """

    def __init__(self, session: Session, episode_id: UUID, index: int, actor: str | None) -> None:
        super().__init__(session, episode_id)
        self.index = self._snapshot = index
        self._actor = actor

    async def tail(
        self, count: int, *, before: int | None = None, **only: Unpack[SegmentFilter]
    ) -> list[Segment]:
        """Return the last `count` segments, in order, of those below the index `before`."""
        if not (isinstance(count, int) and count > 0 and isinstance(before, int | None)):
            raise InvalidRequest("A tail takes a count of at least 1, and a sequence index.")
        end = None if before is None else before - 1
        return [segment async for segment in self._segments(only, tail=count, end=end)]


class EpisodeReader(SegmentReader):
    async def info(self) -> EpisodeInfo:
        return await self._session.api.read(reads.GET_EPISODE(self.id))

    async def snapshot(self, index: int | None = None, *, actor: str | None = None) -> Snapshot:
        """Pin reads to the present tip, or to an earlier one. `actor` is who the reads are for."""
        tip = (await self.info()).segment_count - 1
        if index is not None and not (isinstance(index, int) and -1 <= index <= tip):
            raise InvalidRequest(f"A snapshot of this episode has an index from -1 to {tip}.")
        return Snapshot(self._session, self.id, tip if index is None else index, actor)

    async def tail(
        self, count: int, *, before: int | None = None, **only: Unpack[SegmentFilter]
    ) -> list[Segment]:
        return await (await self.snapshot()).tail(count, before=before, **only)

    async def follow(
        self,
        start: int = 0,
        *,
        timeout: float | None = None,
        erasures: bool = True,
        forever: bool = False,
        **only: Unpack[SegmentFilter],
    ) -> AsyncIterator[Segment]:
        """Yield each segment from the index `start` on, as it commits, until the episode closes.

        A segment that is erased later comes again, with no content, and so do the erased ones
        before `start`. `forever` waits for those after the close, until the episode is erased.

        Once the service has answered, an outage is waited out: for ever, or for `timeout` seconds.
        """
        if not (isinstance(start, int) and start >= 0):
            raise InvalidRequest("`start` is a sequence index, from 0.")
        options = {"start": start, "erasures": bool(erasures), "forever": bool(forever), **only}
        path = f"/v1/episodes/{self.id}/follow"
        async with aclosing(read_events(self._session.api, path, options, Segment, timeout)) as new:
            async for segment in new:
                yield segment

    async def node(self, node: NodeRef) -> Node:
        return await self._session.api.read(reads.GET_NODE(self.id, node_id_of(node)))

    def nodes(
        self, type: str | None = None, *, start: int = 0, for_proof: bool = False
    ) -> AsyncIterator[Node]:
        """Yield the nodes that are not segments, in the order in which they were committed.

        `start` is a position. `for_proof` gives each `content_hash` and `payload` as the node's
        hash binds them.
        """
        return self._session.api.pages(
            reads.LIST_NODES(self.id, type, start, for_proof=bool(for_proof))
        )

    async def read_attachment(self, node: NodeRef) -> AsyncIterator[bytes]:
        """Yield an attachment's content in chunks. It is whole only if this ends with no error."""
        attachment, digest = await self.node(node), sha3_256()
        path = f"/v1/episodes/{self.id}/attachments/{attachment.node_id}"
        async for chunk in self._session.api.download(path):
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != attachment.content_hash:
            raise CorruptData(
                f"Attachment {attachment.node_id} arrived with another hash than it was stored "
                "with. Discard what you read, and check any proxy in between.",
                episode_id=self.id,
            )

    def ledger(self) -> AsyncIterator[LedgerEntry]:
        return self._session.api.pages(reads.LIST_LEDGER(self.id))

    def audit_chain(self) -> AsyncIterator[AuditEntry]:
        return self._session.api.pages(reads.LIST_AUDIT_CHAIN(self.id))

    def retrievals(self) -> AsyncIterator[Retrieval]:
        return self._session.api.pages(reads.LIST_RETRIEVALS(self.id))

    async def proof(self, profile: Profile = "full") -> dict[str, Any]:
        """Return the sealed episode's proof of record, in the format astp-proof-of-record/1."""
        return await self._session.api.read(reads.GET_PROOF(self.id, profile))

    async def inclusion_proof(self, node: NodeRef) -> dict[str, Any]:
        """Return the proof that one segment or context entry is under the seal."""
        return await self._session.api.read(reads.GET_INCLUSION_PROOF(self.id, node_id_of(node)))

    async def chain_proof(self) -> dict[str, Any]:
        """Prove that this sealed episode follows its sealed predecessors, the earliest first."""
        inclusions: list[dict[str, Any]] = []
        link, info = self, await self.info()
        if info.seal is None:
            raise NotSealed(f"Episode {self.id} has no seal. {info.why_unsealed()}")
        while info.seal and len(inclusions) < CHAIN_LINKS_MAX:
            [last] = await link.tail(1, retention="PERSISTENT")
            inclusions.append(await link.inclusion_proof(last))
            if info.predecessor_id is None:
                break
            link = type(self)(self._session, info.predecessor_id)
            info = await link.info()
        return build_chain(inclusions[::-1], str(uuid4()), datetime.now(UTC))

    async def verify(self, timeout: float = _VERIFY_SECONDS) -> Verification:
        """Have the service read the whole episode back, content too, and test it (§9.1)."""
        return await self._session.api.read(reads.GET_VERIFICATION(self.id), seconds=timeout)
