"""The reads of calls."""

from typing import Annotated
from uuid import UUID

import msgspec

from intentlog.features.calls.model import (
    CallInfo,
    CallStatus,
    CallTotals,
    CallType,
    Chain,
    TraceId,
)
from intentlog.protocol import errors
from intentlog.protocol.fields import Instant, Labels, Name
from intentlog.protocol.patterns import described
from intentlog.protocol.read_spec import Limit, Read
from intentlog.protocol.reads import EpisodeQuery, NodeQuery, TrailQuery
from intentlog.protocol.views import Page

_CALLS = "GET /v1/episodes/{episode_id}/calls"

_CURSOR = described(r"\A[0-9]{1,18}\.[0-9a-f]{32}\Z", "the `next` of an earlier page")


class CallFilter(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, kw_only=True):
    """A call must match every field that is given."""

    since: Instant | None = None  # Started at this time or later...
    until: Instant | None = None  # ...and before this one.
    type: CallType | None = None
    tool: Name | None = None
    model: Name | None = None
    status: CallStatus | None = None
    agent: Name | None = None
    subject: Name | None = None
    labels: Labels | None = None
    thread: Name | None = None
    episode_id: UUID | None = None
    trace_id: TraceId | None = None


class CallsQuery(CallFilter, kw_only=True):
    cursor: Annotated[str, msgspec.Meta(pattern=_CURSOR)] | None = None
    limit: Limit = 100


FIND_CALLS = Read(
    "POST /v1/calls/find", CallsQuery, Page[CallInfo], "List a workspace's calls, newest first"
)
TOTAL_CALLS = Read(
    "POST /v1/calls/totals", CallFilter, CallTotals, "Add up calls, failures, tokens and time"
)
LIST_CALLS = Read(_CALLS, TrailQuery, Page[CallInfo], "List an episode's calls, as they ended")
GET_CALL = Read(
    _CALLS + "/{node_id}", NodeQuery, CallInfo, "Get one call", errors=[errors.NotFound]
)
GET_SHOWN = Read(
    _CALLS + "/{node_id}/shown",
    NodeQuery,
    Chain,
    "Get the nodes that a model call was shown",
    errors=[errors.NotFound],
)
GET_LAST_SHOWN = Read(
    "GET /v1/episodes/{episode_id}/last-shown",
    EpisodeQuery,
    Chain,
    "Get what the last model call of an episode's thread was shown",
)
