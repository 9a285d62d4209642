"""Errors as RFC 9457 problem details, with our `code` and `message` as extension members."""

from http import HTTPStatus

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from intentlog.protocol import errors

# An error takes the status of its nearest listed ancestor.
_STATUS: dict[type, int] = {
    errors.InvalidRequest: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.UnknownEpisode: 404,
    errors.UnknownNode: 404,
    errors.NotSealed: 409,
    errors.Refused: 409,
    errors.KeyConflict: 409,
    errors.Erased: 410,
    errors.TooLarge: 413,
    errors.Unavailable: 503,
    errors.IntentlogError: 500,
}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


def problem_response(error: errors.IntentlogError, status: int | None = None) -> Response:
    status = status or next(_STATUS[kind] for kind in type(error).__mro__ if kind in _STATUS)
    body = {"title": HTTPStatus(status).phrase, "status": status, "detail": error.message}
    return Response(
        msgspec.json.encode(body | msgspec.to_builtins(error.problem())),
        status,
        _HEADERS.get(status),
        "application/problem+json",
    )


def answer_errors(app: FastAPI) -> None:
    @app.exception_handler(errors.IntentlogError)
    async def ours(_: Request, error: errors.IntentlogError) -> Response:
        return problem_response(error)

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, error: RequestValidationError) -> Response:
        faults = "; ".join(f"`{fault['loc'][-1]}`: {fault['msg']}" for fault in error.errors())
        return problem_response(errors.InvalidRequest(f"Bad parameter {faults}."))

    @app.exception_handler(HTTPException)
    async def bad_route(_: Request, error: HTTPException) -> Response:
        kind = errors.NotFound if error.status_code == 404 else errors.InvalidRequest
        response = problem_response(kind(f"{error.detail}."), error.status_code)
        response.headers.update(error.headers or {})
        return response
