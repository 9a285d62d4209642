"""What every route does first and last: check the token, read the body, write JSON."""

from typing import Annotated, Any, NamedTuple, TypeVar
from uuid import UUID

import msgspec
from fastapi import Depends, Query, Request, Response, Security
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.requests import ClientDisconnect

from intentlog.api.relay import Relay
from intentlog.api.retrieval_log import RetrievalLog
from intentlog.coordinator.search import Search
from intentlog.coordinator.uploads import Slots
from intentlog.protocol.errors import InvalidRequest, TooLarge
from intentlog.protocol.limits import PAGE_ITEMS_MAX
from intentlog.protocol.views import EpisodeInfo
from intentlog.stores.bundle import Stores
from intentlog.stores.postgres import reads, tokens

T = TypeVar("T")


Limit = Annotated[int, Query(ge=1, le=PAGE_ITEMS_MAX)]
Index = Annotated[int, Query(ge=0, lt=1 << 53)]


class Backend(NamedTuple):
    stores: Stores
    search: Search
    relay: Relay
    retrievals: RetrievalLog
    uploads: Slots


class Caller(NamedTuple):
    token: str
    token_id: str
    workspace_id: int
    stores: Stores
    search: Search
    relay: Relay
    retrievals: RetrievalLog
    uploads: Slots

    async def episode(self, episode_id: UUID) -> EpisodeInfo:
        """Every route about an episode starts here, since this is what checks its workspace."""
        return await reads.episode(self.stores.database, self.workspace_id, episode_id)


def _needs(*scopes: str) -> Any:
    """Admit a token that has any one of `scopes`, or with none named, any live token."""

    async def caller(
        request: Request,
        bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
    ) -> Caller:
        backend: Backend = request.app.state.backend
        token = bearer.credentials if bearer else ""
        found = await tokens.authenticate(backend.stores.database, [token.encode()])
        principal = tokens.known(found.get(token.encode()))
        if scopes and set(scopes).isdisjoint(principal.scopes):
            tokens.require(principal, scopes[0])
        return Caller(token, principal.token_id, principal.workspace_id, *backend)

    return Security(caller, scopes=scopes)


_bearer = HTTPBearer(auto_error=False, scheme_name="token")
Anyone = Annotated[Caller, _needs()]
Reader = Annotated[Caller, _needs("read")]
Writer = Annotated[Caller, _needs("write")]
Eraser = Annotated[Caller, _needs("erase")]
Changer = Annotated[Caller, _needs("write", "erase")]
ErasureWatcher = Annotated[Caller, _needs("erase", "read")]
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
