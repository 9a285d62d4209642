"""The calls about threads. Each is a POST, since a thread's key can be personal data."""

from typing import Annotated
from uuid import UUID

import msgspec

from intentlog.features.threads.model import READ_MAX, Message, ThreadInfo
from intentlog.protocol import errors
from intentlog.protocol.fields import Name
from intentlog.protocol.limits import MIB
from intentlog.protocol.read_spec import Limit, Read
from intentlog.protocol.rows import NodeKey
from intentlog.protocol.views import BulkErasureReport, BulkErasureRequest, Page


class ThreadQuery(msgspec.Struct, forbid_unknown_fields=True):
    thread: Name


class ThreadsQuery(msgspec.Struct):
    cursor: UUID | None = None
    limit: Limit = 100


class RefsQuery(msgspec.Struct, forbid_unknown_fields=True):
    thread_id: UUID
    refs: Annotated[list[UUID], msgspec.Meta(max_length=READ_MAX)]


class NodesQuery(msgspec.Struct, forbid_unknown_fields=True):
    nodes: Annotated[list[NodeKey], msgspec.Meta(max_length=READ_MAX)]


class Messages(msgspec.Struct, frozen=True):
    items: list[Message]  # In the order asked for. If they are large, only the first ones.


class KeysQuery(msgspec.Struct, forbid_unknown_fields=True):
    threads: Annotated[list[Name], msgspec.Meta(max_length=READ_MAX)]
    episodes: Annotated[list[Name], msgspec.Meta(max_length=READ_MAX)]


class UsedKeys(msgspec.Struct, frozen=True):
    """Those that name a thread or an episode, even an erased one, in the order asked for."""

    threads: list[str]
    episodes: dict[str, UUID]


class MissingQuery(ThreadQuery, forbid_unknown_fields=True):
    source: Name
    refs: Annotated[list[UUID], msgspec.Meta(max_length=READ_MAX)]


class MissingRefs(msgspec.Struct, frozen=True):
    positions: list[int]  # Among the refs asked for. An erased message is not missing.
    written: int | None  # How many messages the source has written. Only if no ref was asked for.


class LastErasure(msgspec.Struct, frozen=True):
    seconds_ago: float | None  # Not a time, since the caller's clock may differ.


GET_LAST_ERASURE = Read(
    "POST /v1/threads/last-erasure", ThreadQuery, LastErasure, "Say when a thread was last erased"
)
GET_THREAD = Read(
    "POST /v1/threads/get", ThreadQuery, ThreadInfo, "Get a thread", errors=[errors.NotFound]
)
LIST_THREADS = Read(
    "GET /v1/threads", ThreadsQuery, Page[ThreadInfo], "List threads, by their newest episode"
)
READ_MESSAGES = Read(
    "POST /v1/threads/messages",
    RefsQuery,
    Messages,
    "Read a thread's messages by their refs",
    errors=[errors.NotFound],
    body_bytes_max=MIB,
)
READ_NODES = Read(
    "POST /v1/threads/nodes",
    NodesQuery,
    Messages,
    "Read messages by their nodes",
    errors=[errors.NotFound],
    body_bytes_max=MIB,
)
FIND_KEYS = Read(
    "POST /v1/threads/used-keys",
    KeysQuery,
    UsedKeys,
    "Find which keys name threads or episodes",
    body_bytes_max=MIB,
)
FIND_MISSING = Read(
    "POST /v1/threads/missing",
    MissingQuery,
    MissingRefs,
    "Find which messages a thread has never had",
    body_bytes_max=MIB,
)
ERASE_THREAD = Read(
    "POST /v1/threads/erase",
    BulkErasureRequest,
    BulkErasureReport,
    "Erase all of a thread's episodes",
    scopes=["erase"],
    errors=[errors.Refused],
)
