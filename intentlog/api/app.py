"""The FastAPI application: the core's routes, each feature's routes, and error handling."""

from functools import cache

from fastapi import FastAPI, Response

from intentlog import registry
from intentlog.api import console
from intentlog.api.auth import Authenticator
from intentlog.api.bodies import json_response
from intentlog.api.caller import Backend
from intentlog.api.episode_watcher import EpisodeWatcher
from intentlog.api.openapi import document
from intentlog.api.problems import add_error_handlers
from intentlog.api.routes import (
    attachments,
    episodes,
    erasure,
    follow,
    index_relay,
    nodes,
    operator,
    proofs,
    segments,
    tokens,
    trails,
)
from intentlog.settings import Settings
from intentlog.stores.postgres.tokens import authenticate

_RECORD = (episodes, segments, follow, nodes, trails, attachments, proofs, erasure)
_SERVICE = (tokens, operator, index_relay, console)


def make_app(backend: Backend, settings: Settings) -> FastAPI:
    app = FastAPI(title="intentlog", openapi_url=None)
    app.state.backend, app.state.settings = backend, settings
    app.state.authenticator = Authenticator(
        lambda batch: authenticate(backend.stores.database, batch), settings.rate_limit
    )
    app.state.watcher = EpisodeWatcher(lambda: backend.stores.database)
    openapi_response = cache(lambda: json_response(document(app)))  # Made on first use.

    @app.get("/openapi.json")
    async def openapi() -> Response:
        return openapi_response()

    core = [module.router for module in (*_RECORD, *_SERVICE)]
    for router in (*core, *registry.load(lambda feature: feature.routes)):
        app.include_router(router)
    add_error_handlers(app)
    return app
