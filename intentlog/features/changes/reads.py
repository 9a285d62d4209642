"""The routes and arguments of the feed."""

from typing import Annotated

import msgspec

from intentlog.features.changes.cursor import CURSOR_PATTERN
from intentlog.features.changes.model import Change, UnknownCursor
from intentlog.protocol.limits import PAGE_ITEMS_MAX
from intentlog.protocol.read_spec import Limit, Read
from intentlog.protocol.views import Page

FOLLOW_PATH = "/v1/changes/follow"


class ChangesQuery(msgspec.Struct):
    cursor: Annotated[str, msgspec.Meta(pattern=CURSOR_PATTERN)] | None = None
    limit: Limit = PAGE_ITEMS_MAX


LIST_CHANGES = Read(
    "GET /v1/changes",
    ChangesQuery,
    Page[Change],
    "List the workspace's changes, oldest first",
    errors=[UnknownCursor],
)
