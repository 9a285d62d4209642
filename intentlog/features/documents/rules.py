"""Write a new version of a document, or delete it. Both add a segment."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Any, ClassVar, NamedTuple, cast
from uuid import UUID

import msgspec
from msgspec.structs import replace

from intentlog.features.documents import model
from intentlog.features.documents.content import (
    DOCUMENT_BYTES_MAX,
    Summary,
    Value,
    searchable_text,
    sections_of,
    summarize,
)
from intentlog.features.documents.model import (
    DocumentHasSubject,
    HeadRow,
    Namespace,
    VersionConflict,
    VersionRow,
    WrongDimensions,
)
from intentlog.protocol.errors import RuleViolation
from intentlog.protocol.fields import Count, Label, Labels, Name, json_text
from intentlog.protocol.operations.append import SegmentWrite, add_segment
from intentlog.protocol.operations.base import BatchContext, Change, RuleContext, Write
from intentlog.protocol.queries import Lookup, Query
from intentlog.protocol.rows import OutcomeRow


class Head(NamedTuple):
    row: HeadRow
    erased: bool
    subject: str | None
    thread: str | None


class HeadOf(Lookup[Head], frozen=True):
    """Loading it locks its row."""

    workspace_id: int
    digest: UUID


class DimensionsOf(Lookup[int], frozen=True):
    """Those of a collection's documents. If it has none, loading this locks it."""

    workspace_id: int
    path: str


class Heads(BatchContext):
    lock_order = 40

    def prepare(self, writes: Sequence[Write]) -> Query[None]:
        wanted = [HeadOf(w.workspace_id, cast(PutDocument, w.op).digest()) for w in writes]
        puts = ((w.workspace_id, cast(PutDocument, w.op)) for w in writes if w.content)
        paths = {
            DimensionsOf(workspace_id, op.path()) for workspace_id, op in puts if not op.namespace
        }
        found = yield [*wanted, *paths]
        self.dimensions: dict[DimensionsOf, int | None] = {key: found[key] for key in paths}
        self.stored: dict[HeadOf, Head] = {key: found[key] for key in wanted if found[key]}
        self.changed: dict[HeadOf, Head] = {}

    def fix_dimensions(self, collection: DimensionsOf, given: int) -> None:
        """A document with other vectors than the rest, or with none, would never be found."""
        if (wanted := self.dimensions[collection]) not in (None, given):
            have = [f"vectors of {n:,} dimensions" if n else "no vectors" for n in (wanted, given)]
            raise WrongDimensions(
                f"This collection's documents have {have[0]}, and this one has {have[1]}. Nothing "
                "was written. For another model, use another collection.",
                details={"dimensions": wanted},
            )
        self.dimensions[collection] = given


class PutDocument(SegmentWrite, frozen=True, tag="document", kw_only=True):
    """The content is the JSON of a `Value`. With none, this deletes the document."""

    segment_types = (model.SEGMENT_TYPE,)
    text_extractors: ClassVar = {model.VALUE_MEDIA_TYPE: searchable_text}
    section_splitters: ClassVar = {model.SEGMENT_TYPE: sections_of}
    in_transactions = True
    search_tags: ClassVar = {model.SEGMENT_TYPE: model.search_tags}
    batch_context = Heads

    collection: Name
    namespace: Namespace = ()
    id: Label
    agent: Name | None = None
    labels: Labels | None = None
    ttl_seconds: Annotated[float, msgspec.Meta(gt=0, le=model.TTL_SECONDS_MAX)] | None = None
    index: bool = True
    if_version: Count | None = None  # 0 if there must be no such document.
    if_changed: bool = False  # Whether to add no version that is the same as the current one.

    def stays_in_episode(self) -> bool:
        return False

    def path(self) -> str:
        return model.path_of(self.collection, self.namespace)

    def stored_refusal(self, refusal: OutcomeRow) -> OutcomeRow:
        """A thread's key would confirm a guess at its subject."""
        return (
            refusal._replace(details=None) if refusal.code == DocumentHasSubject.code else refusal
        )

    def digest(self) -> UUID:
        return model.digest_of(self.collection, self.namespace, self.id)

    def columns(self, content: bytes, default_agent: str) -> dict[str, Any]:
        names = {"collection": self.collection, "namespace": self.namespace, "id": self.id}
        more = {"labels": self.labels, "ttl_seconds": self.ttl_seconds, "deleted": not content}
        return {
            "type": model.SEGMENT_TYPE,
            "agent": self.agent or default_agent,
            "media_type": model.VALUE_MEDIA_TYPE if content else None,
            "metadata": json_text(names | {name: value for name, value in more.items() if value}),
            "searchable": self.index and bool(content),
            "ephemeral": False,
            "reference_list": None,
        }

    def decide(self, ctx: RuleContext) -> Change:
        episode, heads = ctx.open_episode(), cast(Heads, ctx.batch_context)
        ctx.require_level_2("Documents and memories")
        key = HeadOf(ctx.workspace_id, self.digest())
        head = heads.changed.get(key) or heads.stored.get(key)
        last = head.row if head else None
        expired = last and last.expires_at and last.expires_at <= ctx.now
        live = last if head and not (head.erased or head.row.deleted or expired) else None
        version, summary = live.version if live else 0, summary_of(ctx.content)
        if self.if_version not in (None, version):
            raise VersionConflict(
                f"The document is at version {version}, not {self.if_version}, where 0 means that "
                "there is none. Nothing was written. Read it again, and decide anew.",
                details={"version": version},
            )
        is_same = ctx.content and live and live.content_digest == summary.digest
        is_same = is_same and live and not live.ttl_seconds
        is_same = is_same and head and episode.subject in (None, head.subject)
        if (self.if_changed and is_same) or not (ctx.content or live):
            nothing = Change(episode, None, episode.id, episode.agent, keeps_frame=False)
            return replace(nothing, keeps_fingerprint=False, details={"version": version})
        if head and head.subject and episode.subject is None:
            raise DocumentHasSubject(
                "This document is about a subject, whose erasure would miss a version that is "
                "about nobody. Nothing was written. Write it to an episode with that subject.",
                details={"thread": head.thread},
            )
        if ctx.content and not self.namespace:
            heads.fix_dimensions(DimensionsOf(ctx.workspace_id, self.path()), summary.dimensions)
        columns = self.columns(ctx.content, episode.agent)
        change = add_segment(ctx, episode, ctx.randomness.new_id(), columns)
        row = HeadRow(
            ctx.workspace_id,
            key.digest,
            document_id=last.document_id if last else ctx.randomness.new_id(),
            path=self.path(),
            namespace=self.namespace,
            id=self.id,
            version=last.version + 1 if last else 1,
            episode_id=episode.id,
            node_id=change.node_id,
            batch_id=ctx.batch_id,
            deleted=not ctx.content,
            fields=summary.fields,
            labels=json_text(self.labels or None),
            ttl_seconds=self.ttl_seconds,
            expires_at=ctx.now + timedelta(seconds=self.ttl_seconds) if self.ttl_seconds else None,
            created_at=live.created_at if live else ctx.now,
            created_index=live.created_index if live else episode.segment_count,
            updated_at=ctx.now,
            content_digest=summary.digest,
            dimensions=summary.dimensions,
        )
        heads.changed[key] = Head(row, False, episode.subject, episode.thread)
        added = VersionRow(episode.id, change.node_id, row.document_id, row.version)
        return replace(change, rows=(*change.rows, added), details={"version": row.version})


def summary_of(content: bytes) -> Summary:
    """A refusal is stored for ever, so it never quotes the content."""
    if not content:
        return Summary(None, None, 0)
    why = f"the content is the JSON of a document, in at most {DOCUMENT_BYTES_MAX:,} bytes"
    try:
        if len(content) <= DOCUMENT_BYTES_MAX:
            return summarize(msgspec.json.decode(content, type=Value))
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass
    except ValueError as error:
        why = str(error)
    raise RuleViolation(f"The document is refused: {why}. Nothing was written.")
