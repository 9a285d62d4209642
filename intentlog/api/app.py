"""The application: every route, and how errors are answered."""

from fastapi import FastAPI

from intentlog.api import (
    attachments,
    console,
    erasure,
    index_relay,
    nodes,
    operations,
    proofs,
    record,
    retrieval,
)
from intentlog.api.problems import answer_errors
from intentlog.api.requests import Backend
from intentlog.settings import Settings

_ROUTES = (record, retrieval, nodes, attachments, proofs, erasure, operations, index_relay, console)


def make_app(backend: Backend, settings: Settings) -> FastAPI:
    app = FastAPI(title="intentlog", openapi_url=None)
    app.state.backend = backend
    for routes in _ROUTES:
        app.include_router(routes.router)
    answer_errors(app)
    return app
