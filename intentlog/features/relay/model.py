"""The outbox's rows, and what can become of one."""

from datetime import datetime
from enum import Enum, auto
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from intentlog.protocol.errors import Problem
from intentlog.protocol.limits import CONTENT_BYTES_MAX

# A transaction carries its writes in base64, which takes a third more, and needs room for its own.
ROW_BYTES_MAX = CONTENT_BYTES_MAX * 11 // 16


class Head(NamedTuple):
    """The first waiting row of a target: an episode, a thread or a document."""

    target: int
    id: int
    key: UUID
    bytes: int
    is_leased: bool


class Row(NamedTuple):
    """A waiting row. If it is over `ROW_BYTES_MAX`, its text is left unread."""

    id: int
    key: UUID  # Random, since ids come again in another table, or after a TRUNCATE.
    bytes: int
    action: str
    episode_id: UUID | None
    thread: str
    collection: str
    document_id: str
    content: str
    options: str


class RefusedRow(msgspec.Struct, frozen=True):
    id: int
    action: str
    episode_id: UUID | None
    thread: str | None
    collection: str | None
    document_id: str | None
    refused_at: datetime
    refusal_code: str
    refusal: str


class Result(Enum):
    WRITTEN = auto()
    NEEDS_NEW_KEY = auto()  # A relay closed its key, and has not recorded why.


Outcome = Result | Problem  # The row's key is used up, whichever it is.


class DeleteOptions(msgspec.Struct, forbid_unknown_fields=True):
    agent: str | None = None
    if_version: int | None = None


class PutOptions(DeleteOptions):
    metadata: dict[str, Any] | None = None
    subject: str | None = None
    chunks: list[str] | None = None
    vectors: list[list[float]] | None = None


class AppendOptions(msgspec.Struct, forbid_unknown_fields=True):
    agent: str | None = None
    type: str | None = None
    media_type: str | None = None
    metadata: dict[str, Any] | None = None
    index: bool | None = None
    retention: str | None = None
    expected_tip: int | None = None


class ThreadOptions(AppendOptions):
    subject: str | None = None
    labels: dict[str, str] | None = None
