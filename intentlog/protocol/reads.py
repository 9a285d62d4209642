"""The core's reads: each one's route, arguments, result, scopes and errors."""

from typing import Annotated, Any
from uuid import UUID

from msgspec import Meta, Struct

from intentlog.protocol import errors, search, views
from intentlog.protocol.fields import Count, Instant, Labels, Name
from intentlog.protocol.id_prefix import Matches, PrefixQuery
from intentlog.protocol.lifecycle import ShownStatus
from intentlog.protocol.limits import NAME_CHARS_MAX, PAGE_ITEMS_MAX
from intentlog.protocol.node_types import NODE_TYPES
from intentlog.protocol.operation_types import AnySegmentType
from intentlog.protocol.operations.append import Retention
from intentlog.protocol.patterns import described
from intentlog.protocol.proof import Profile
from intentlog.protocol.read_spec import Limit, Read
from intentlog.protocol.views import Page
from intentlog.protocol.wire import EpisodeKey, Receipt

_EPISODE = "GET /v1/episodes/{episode_id}"

AGENT_PATTERN = described(r"^[^\x00]+$", "a name that is not empty and has no NUL character")
Agent = Annotated[str, Meta(max_length=NAME_CHARS_MAX, pattern=AGENT_PATTERN)]
Bound = Annotated[int, Meta(ge=-1, lt=1 << 53)]  # -1 is before the first segment.


class EpisodeQuery(Struct):
    episode_id: UUID


class NodeQuery(EpisodeQuery):
    node_id: UUID


class IntentQuery(EpisodeQuery):
    intent_id: UUID


class EpisodesQuery(Struct):
    cursor: UUID | None = None
    limit: Limit = 100
    proposed: bool = False


class EpisodeFilter(Struct, omit_defaults=True, forbid_unknown_fields=True):
    subject: Name | None = None
    labels: Labels | None = None  # It must have them all.
    agent: Name | None = None
    status: ShownStatus | None = None
    since: Instant | None = None  # Opened at this time or later...
    until: Instant | None = None  # ...and before this one.
    thread: Name | None = None
    title: Name | None = None  # How the title starts, in either case.
    proposed: bool = False
    cursor: UUID | None = None
    limit: Limit = 100


class BulkErasureQuery(Struct):
    erasure_id: UUID


class IdsQuery(PrefixQuery):
    episode_id: UUID | None = None


class SegmentsQuery(EpisodeQuery):
    cursor: Count = 0
    limit: Limit = PAGE_ITEMS_MAX
    end: Bound | None = None
    snapshot: Bound | None = None
    tail: Annotated[int, Meta(ge=1, lt=1 << 53)] | None = None
    type: AnySegmentType | None = None
    agent: Agent | None = None
    retention: Retention | None = None
    actor: Agent | None = None
    parse: bool = False


class OneSegmentQuery(NodeQuery):
    snapshot: Bound | None = None
    actor: Agent | None = None


class NodesQuery(EpisodeQuery):
    type: Annotated[str, Meta(extra_json_schema={"enum": list(NODE_TYPES)})] | None = None
    cursor: Count = 0
    limit: Limit = 500
    for_proof: bool = False


class TrailQuery(EpisodeQuery):
    cursor: Count = 0
    limit: Limit = 500


class AuditQuery(TrailQuery):
    limit: Limit = 200


class RetrievalsQuery(TrailQuery):
    limit: Limit = 100


class ProofQuery(EpisodeQuery):
    profile: Profile = "full"


class ErasureQuery(Struct):
    episode_id: UUID | None = None
    node_id: UUID | None = None


LIST_EPISODES = Read(
    "GET /v1/episodes", EpisodesQuery, Page[views.EpisodeInfo], "List episodes, newest first"
)
FIND_EPISODES = Read(
    "POST /v1/episodes/find",  # Not GET: a subject is personal data, and URLs end up in logs.
    EpisodeFilter,
    Page[views.EpisodeInfo],
    "List the episodes that match a filter, newest first",
)
GET_EPISODE = Read(
    _EPISODE,
    EpisodeQuery,
    views.EpisodeInfo,
    "Get an episode's status, and its seal once it has one",
)
GET_INTENT = Read(
    _EPISODE + "/intents/{intent_id}",
    IntentQuery,
    views.IntentInfo,
    "Get an intent's outcome and phase",
    errors=[errors.NotFound],
)
FIND_IDS = Read(
    "GET /v1/ids",
    IdsQuery,
    Matches,
    "Find the episodes, or an episode's nodes, whose ids start with a prefix",
    errors=[errors.UnknownEpisode],
)
OPAQUE_KEY = Read(
    "POST /v1/opaque-key",
    EpisodeKey,
    EpisodeKey,
    "Get an episode key that tells readers nothing",
    scopes=["write"],
)

LIST_SEGMENTS = Read(
    _EPISODE + "/segments", SegmentsQuery, Page[views.Segment], "List segments, in order"
)
GET_SEGMENT = Read(
    _EPISODE + "/segments/{node_id}",
    OneSegmentQuery,
    views.Segment,
    "Get one segment",
    errors=[errors.NotFound],
)
SEARCH = Read(
    "POST /v1/search",  # Not GET: a query is content, and URLs end up in proxies' logs.
    search.SearchRequest,
    search.Ranking,
    "Find what best matches a query",
    errors=[errors.UnknownEpisode],
)

LIST_NODES = Read(
    _EPISODE + "/nodes", NodesQuery, Page[views.Node], "List the nodes that are not segments"
)
GET_NODE = Read(
    _EPISODE + "/nodes/{node_id}",
    NodeQuery,
    views.Node,
    "Get one node that is not a segment",
    errors=[errors.NotFound],
)

LIST_LEDGER = Read(
    _EPISODE + "/ledger",
    TrailQuery,
    Page[views.LedgerEntry],
    "List the committed intents, with the time of each phase",
)
LIST_AUDIT_CHAIN = Read(
    _EPISODE + "/audit-chain", AuditQuery, Page[views.AuditEntry], "List the audit chain"
)
LIST_RETRIEVALS = Read(
    _EPISODE + "/retrievals", RetrievalsQuery, Page[views.Retrieval], "List who read which segments"
)

GET_PROOF = Read(
    _EPISODE + "/proof",
    ProofQuery,
    dict[str, Any],
    "Get a sealed episode's proof of record",
    errors=[errors.NotSealed],
)
GET_PROPOSAL = Read(
    _EPISODE + "/proposal",
    EpisodeQuery,
    dict[str, Any],
    "Get what a witness recomputes",
    errors=[errors.NotSealed],
)
GET_INCLUSION_PROOF = Read(
    _EPISODE + "/proof/{node_id}",
    NodeQuery,
    dict[str, Any],
    "Prove that one segment or context entry is under the seal",
    errors=[errors.NotSealed, errors.NotFound, errors.CorruptData],
)
GET_VERIFICATION = Read(
    _EPISODE + "/verification",
    EpisodeQuery,
    views.Verification,
    "Hash an episode again from the stores",
)

GET_ERASURE_REPORT = Read(
    "GET /v1/erasure",
    ErasureQuery,
    views.ErasureReport,
    "Say what there is to erase, and how far that has come",
    scopes=["erase", "read"],
    errors=[errors.UnknownNode, errors.RuleViolation],
)
GET_BULK_ERASURE = Read(
    "GET /v1/erasure/bulk/{erasure_id}",
    BulkErasureQuery,
    views.BulkErasureReport,
    "Say how far the erasure of a thread or a subject has come",
    scopes=["erase", "read"],
    errors=[errors.NotFound],
)
ERASE_WORKSPACE = Read(
    "POST /v1/erasure/workspace",
    views.WorkspaceErasure,
    Page[Receipt],
    "Erase the workspace's episodes",
    scopes=["erase"],
    errors=[errors.Refused, errors.OutcomeUnknown],
)
