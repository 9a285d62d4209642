"""Helpers to call the HTTP API without the Python client."""

from http import HTTPStatus
from types import SimpleNamespace

import httpx
import msgspec
import pytest
from fastapi.routing import iter_route_contexts

from intentlog.api.app import make_app
from intentlog.api.openapi import document
from intentlog.features.calls.rules import RecordModelCall
from intentlog.state import Held
from tests.support.deployment import eventually
from tests.support.threads import MODEL_CALL


def app_without_stores():
    """Return the application with no stores, for listing its routes."""
    return make_app(None, SimpleNamespace(rate_limit=0))


def routes():
    found = iter_route_contexts(app_without_stores().routes)
    return [(method, route.path) for route in found for method in route.methods]


def operations():
    paths = document(app_without_stores())["paths"]
    return {(method.upper(), path): paths[path][method] for path in paths for method in paths[path]}


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def http_to(env):
    headers = bearer(env["INTENTLOG_TOKEN"])
    return httpx.AsyncClient(
        base_url=env["INTENTLOG_URL"], headers=headers, timeout=30, verify=False
    )


def problem_of(response):
    """Return an error's status and code, having checked that it is all that RFC 9457 asks."""
    status, body = response.status_code, response.json()
    assert response.headers["content-type"] == "application/problem+json", response.request
    assert (body["type"], body["title"]) == ("about:blank", HTTPStatus(status).phrase)
    assert body["status"] == status and body["detail"] == body["message"] != ""
    return status, body["code"]


async def create_sample_data(service):
    """Seal an episode with several of all that can be listed. Return the ids that routes take."""
    async with service.client() as log:
        episode = await log.open_episode(agent="a", title="private")
        handles = [await episode.submit(f"private words {n}") for n in range(3)]
        segment = await handles[-1]
        attachment = await episode.attach(b"private file")
        entry = await episode.add_context("private context", type="external")
        gate = await episode.raise_gate("private question", blocking=False)
        why = {"intent": "private", "index": False}
        commit = await episode.commit({f"/private{episode.id}": "private value"}, **why)
        branch = f"private/{commit.id}"
        await episode.branch(branch, **why)
        await episode.commit({f"/private{episode.id}": "private change"}, branch=branch, **why)
        draft = await episode.draft({"/private": "private draft"}, intent="private")
        with pytest.raises(Held) as held:
            await episode.merge(branch, needs_approval=True, **why)

        async def raised():
            return (await log.state.show(held.value.receipt)).hold.gate_id

        await eventually(raised)
        for _ in range(2):
            call = await episode._write(RecordModelCall, msgspec.json.encode(MODEL_CALL))
        await episode.finish()
        await episode.wait_sealed()
        for name in ("private one", "private two"):
            await log.collection(name).put("private", "private text")
        erasure = await log.subjects.erase("nobody", authority="private", request_id="private")
        await log.wait_complete(segment)
    return {
        "episode_id": episode.id,
        "intent_id": segment.intent_id,
        "node_id": segment.node_id,
        "attachment_id": attachment.node_id,
        "entry_id": entry.node_id,
        "gate_id": gate.node_id,
        "commit_id": held.value.receipt.id,
        "draft_id": draft.id,
        "call_id": call.node_id,
        "erasure_id": erasure.erasure_id,
    }


def path_to(route, ids):
    if "/attachments/" in route or "/nodes/" in route:
        ids = ids | {"node_id": ids["attachment_id"]}
    if "/gates/" in route:
        ids = ids | {"node_id": ids["gate_id"]}
    if "/calls/" in route:
        ids = ids | {"node_id": ids["call_id"]}
    return route.format(**ids)
