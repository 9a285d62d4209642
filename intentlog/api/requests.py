"""What every route does first and last: check the token, read the body, write JSON."""

from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from fastapi import Depends, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.requests import ClientDisconnect

from intentlog.api.relay import Relay
from intentlog.coordinator.search import Search
from intentlog.protocol.errors import InvalidRequest, TooLarge
from intentlog.stores.bundle import Stores
from intentlog.stores.postgres import tokens

T = TypeVar("T")


class Backend(NamedTuple):
    stores: Stores
    search: Search
    relay: Relay


class Caller(NamedTuple):
    token: str
    workspace_id: int
    stores: Stores
    search: Search
    relay: Relay


def _needs(scope: str) -> Any:
    async def caller(
        request: Request,
        bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
    ) -> Caller:
        backend: Backend = request.app.state.backend
        token = bearer.credentials if bearer else ""
        found = await tokens.authenticate(backend.stores.database, [token.encode()])
        principal = tokens.known(found.get(token.encode()))
        tokens.require(principal, scope)
        return Caller(token, principal.workspace_id, *backend)

    return Depends(caller)


_bearer = HTTPBearer(auto_error=False)
Reader = Annotated[Caller, _needs("read")]
Writer = Annotated[Caller, _needs("write")]
Operator = Annotated[Caller, _needs("operate")]


async def read_body(request: Request, into: type[T], bytes_max: int) -> T:
    too_large = TooLarge(
        f"The request is over the limit of {bytes_max:,} bytes. Nothing was done. Split it."
    )
    if int(request.headers.get("content-length", 0)) > bytes_max:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > bytes_max:
                raise too_large
        return msgspec.json.decode(body, type=into)
    except (msgspec.DecodeError, UnicodeError, RecursionError, ClientDisconnect) as error:
        raise InvalidRequest(f"The body is malformed: {error!s:.300}. Nothing was done.") from None


def json_response(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")
