"""Refuse a query parameter, an `Intentlog-*` header or a body that the route does not take."""

from collections.abc import Callable
from contextlib import aclosing
from typing import Any, NamedTuple

from fastapi import Request
from fastapi.dependencies.utils import get_flat_params
from fastapi.params import Header, Query
from fastapi.routing import APIRoute

from intentlog.api.bodies import body_chunks
from intentlog.protocol.arguments import check_names
from intentlog.protocol.errors import InvalidRequest

_OUR_HEADERS = "intentlog-"


class _Declared(NamedTuple):
    parameters: list[str]
    headers: list[str]


_declared: dict[Callable[..., Any], _Declared] = {}  # One for each route.


async def refuse_unknown_input(request: Request) -> None:
    """What a route takes is read from its signature, so a new route needs nothing more."""
    declared = _declared_by(request.scope["route"])
    parameters = [name for name, _ in request.query_params.multi_items()]
    check_names(parameters, declared.parameters, "query parameter")
    headers = [n for n in request.headers if n.startswith(_OUR_HEADERS) or n in declared.headers]
    check_names(headers, declared.headers, "header")
    if request.method != "POST" and await _has_body(request):  # Every POST takes a body.
        raise InvalidRequest(
            "This route takes no body. Nothing was done. Put its parameters in the URL."
        )


async def _has_body(request: Request) -> bool:
    headers = request.headers
    if "transfer-encoding" not in headers and headers.get("content-length", "0") == "0":
        return False
    async with aclosing(body_chunks(request)) as chunks:
        return bool(await anext(chunks, b""))


def _declared_by(route: APIRoute) -> _Declared:
    if route.endpoint not in _declared:
        fields = get_flat_params(route.dependant)
        _declared[route.endpoint] = _Declared(
            [field.alias for field in fields if isinstance(field.field_info, Query)],
            [field.alias for field in fields if isinstance(field.field_info, Header)],
        )
    return _declared[route.endpoint]
