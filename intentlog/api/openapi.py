"""The OpenAPI document. FastAPI knows the parameters and scopes; `describe` adds the rest.

Bodies are msgspec types, which FastAPI cannot read. `Router.read` describes its routes itself, and
any other route declares its own:

    @router.post("/things")
    @describe("Make a thing", Thing, body=ThingRequest, errors=[NotFound])
    async def make_thing(caller: Writer, request: Request) -> Response: ...

A route's docstring is its description. Only the routes under /v1 are in the document.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, NamedTuple, TypeVar, get_args, get_origin

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.routing import RouteContext, iter_route_contexts

from intentlog.api import event_stream
from intentlog.api.problems import MEDIA_TYPE, ProblemDetails, status_of
from intentlog.protocol import errors
from intentlog.protocol.limits import REQUEST_ENTRIES_MAX
from intentlog.protocol.operation_types import OPERATIONS
from intentlog.protocol.wire import Intent, Upload

F = TypeVar("F", bound=Callable[..., Any])
Json = dict[str, Any]

_REF = "#/components/schemas/{name}"
_BASE64 = "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
_DESCRIPTION = (
    "A token reaches only its own workspace, unless a route needs the scope `operate`. "
    "Each entry of a route's `security` is one scope that is enough. A page's `next` is the "
    "`cursor` of the page after it. An error's `code` is stable, and its text is not. "
    "Write an integer with no fraction or exponent."
)
_COMMON_ERRORS = (errors.Unauthorized, errors.RateLimited, errors.Internal, errors.Unavailable)
_HEADERS = {
    401: {"WWW-Authenticate": {"schema": {"type": "string"}, "required": True}},
    429: {"Retry-After": {"schema": {"type": "integer", "minimum": 1}, "required": True}},
    503: {"Retry-After": {"schema": {"type": "integer", "minimum": 1}, "required": True}},
}


class _Contract(NamedTuple):
    summary: str
    returns: Any
    body: Any
    errors: Sequence[type[errors.IntentlogError]]
    adjust: Callable[[Json], None] | None


_contracts: dict[object, _Contract] = {}


def describe(
    summary: str,
    returns: Any,
    *,
    body: Any = None,
    errors: Sequence[type[errors.IntentlogError]] = (),
    adjust: Callable[[Json], None] | None = None,
) -> Callable[[F], F]:
    """Declare what a route takes and returns. `bytes` is a file, `Events` a stream, the rest JSON.

    List only the errors that are the route's own. Those of a token, a parameter, a body, an
    `episode_id` or a store are added wherever they can arise. `adjust` may then change the entry.
    """

    def declare(endpoint: F) -> F:
        _contracts[endpoint] = _Contract(summary, returns, body, errors, adjust)
        return endpoint

    return declare


def json_text_of(kind: type) -> Json:
    """Return the schema of a parameter whose text is JSON."""
    return {"contentSchema": {"$ref": _REF.format(name=kind.__name__)}}


def document(app: FastAPI) -> Json:
    routes = [r for r in iter_route_contexts(app.routes) if (r.path or "").startswith("/v1/")]
    spec = get_openapi(
        title=app.title, version=version("intentlog"), description=_DESCRIPTION, routes=routes
    )
    described = list(_operations(routes, spec))
    named = [kind for _, contract in described for kind in (contract.returns, contract.body)]
    named = [_event_type(kind) or kind for kind in named]
    types = list(dict.fromkeys([ProblemDetails, Intent, Upload, *named]))
    listed, components = msgspec.json.schema_components(types, ref_template=_REF)
    schemas = dict(zip(types, listed, strict=True))
    for operation, contract in described:
        _add_contract(operation, contract, schemas)
    _add_constraints(components)
    spec["components"]["schemas"] = _referenced(spec["paths"], components)
    # Python's anchors are not those of JSON Schema, whose `$` matches only at the very end.
    text = msgspec.json.encode(spec).replace(rb'"\\A', b'"^').replace(rb'\\Z"', b'$"')
    return msgspec.json.decode(text, type=Json)


def _operations(routes: list[RouteContext], spec: Json) -> Iterator[tuple[Json, _Contract]]:
    for route in routes:
        if route.endpoint not in _contracts:
            raise TypeError(f"{route.path} needs `describe`.")
        for method in route.methods or ():
            operation = spec["paths"][route.path_format][method.lower()]
            operation["operationId"] = route.name
            yield operation, _contracts[route.endpoint]


def _add_contract(operation: Json, contract: _Contract, schemas: dict[Any, Json]) -> None:
    def content(kind: Any) -> Json:
        if kind is bytes:
            return {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
        if data := _event_type(kind):
            return {event_stream.MEDIA_TYPE: {"schema": _event_schema(schemas[data])}}
        return {"application/json": {"schema": schemas[kind]}}

    operation["summary"] = contract.summary
    raised: list[type[errors.IntentlogError]] = [*contract.errors, *_COMMON_ERRORS]
    [(scheme, scopes)] = operation["security"][0].items()
    if scopes:
        operation["security"] = [{scheme: [scope]} for scope in scopes]  # Any one will do.
        raised.append(errors.Forbidden)
    for parameter in operation.get("parameters", ()):
        raised.append(errors.InvalidRequest)
        if parameter["name"] == "episode_id":
            raised.append(errors.UnknownEpisode)
        _adjust_parameter(parameter)
    if contract.body is not None:
        required = contract.body is not bytes
        operation["requestBody"] = {"required": required, "content": content(contract.body)}
        raised += [errors.InvalidRequest, errors.TooLarge, errors.TooSlow]
    codes = defaultdict(set)
    for error in raised:
        codes[status_of(error)].add(f"`{error.code}`")
    operation["responses"] = {"200": {"description": "OK", "content": content(contract.returns)}}
    for status in sorted(codes):
        operation["responses"][str(status)] = {
            "description": f"{HTTPStatus(status).phrase}: {', '.join(sorted(codes[status]))}",
            "content": {MEDIA_TYPE: {"schema": schemas[ProblemDetails]}},
        } | ({"headers": _HEADERS[status]} if status in _HEADERS else {})
    if contract.adjust:
        contract.adjust(operation)


def _event_type(kind: Any) -> Any:
    return get_args(kind)[0] if get_origin(kind) is event_stream.Events else None


def _event_schema(data: Json) -> Json:
    """Describe one event of a stream. Its `end` and its `error` have other data."""
    fields = {name: {"type": "string"} for name in ("event", "id", "data")}
    return {"type": "object", "properties": fields, "x-event-data": data}


def _adjust_parameter(parameter: Json) -> None:
    """Mark a parameter that is JSON, and remove `null`: an optional one is simply left out."""
    schema = parameter["schema"]
    schema.pop("title", None)
    if "contentSchema" in schema:
        parameter["content"] = {"application/json": {"schema": schema["contentSchema"]}}
        del parameter["schema"]
    choices = [choice for choice in schema.pop("anyOf", ()) if choice != {"type": "null"}]
    schema |= choices[0] if len(choices) == 1 else {"anyOf": choices} if choices else {}


def _add_constraints(components: Json) -> None:
    """Add what the types cannot express, such as which operations callers may send."""
    entry = components["HttpEntry"]["properties"]
    entry["intent"] = {"$ref": _REF.format(name="Intent")}
    entry["content"]["pattern"] = _BASE64  # A validator need not check `contentEncoding`.
    components["WriteRequest"]["properties"]["entries"]["maxItems"] = REQUEST_ENTRIES_MAX
    public = {
        kind.__struct_config__.tag: _REF.format(name=kind.__name__)
        for kind in OPERATIONS
        if kind.scope
    }
    components["Intent"]["properties"]["op"] = {
        "oneOf": [{"$ref": ref} for ref in public.values()],
        "discriminator": {"propertyName": "kind", "mapping": public},
    }
    given = [
        {"required": [name], "properties": {name: {"type": "string"}}} for name in ("id", "key")
    ]
    components["Intent"]["oneOf"] = given
    components["Upload"]["not"] = {"allOf": given}
    for name in ("Intent", "Upload"):
        components[name]["properties"]["key"]["anyOf"][0]["minLength"] = 1


def _referenced(start: object, components: Json) -> Json:
    """Return the components that `start` refers to, directly or through others."""
    found: Json = {}
    unvisited = [start]
    while unvisited:
        value = unvisited.pop()
        if isinstance(value, dict):
            name = value.get("$ref", "").rpartition("/")[2]
            if name and name not in found:
                found[name] = components[name]
                unvisited.append(components[name])
            value = list(value.values())
        if isinstance(value, list):
            unvisited += value
    return dict(sorted(found.items()))
