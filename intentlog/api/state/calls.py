"""What every route of the state does first and last."""

from typing import TypeVar

from fastapi import Request, Response

from intentlog.api.requests import Caller, json_response, read_body
from intentlog.coordinator.state.workspace import Workspace
from intentlog.protocol.state.limits import COMMIT_BYTES_MAX
from intentlog.protocol.state.views import spelt

T = TypeVar("T")


def workspace_of(caller: Caller) -> Workspace:
    return Workspace(caller.stores, caller.workspace_id)


async def asked(caller: Caller, request: Request, into: type[T]) -> tuple[Workspace, T]:
    return workspace_of(caller), await read_body(request, into, COMMIT_BYTES_MAX)


def answer(found: object) -> Response:
    return json_response(spelt(found))
