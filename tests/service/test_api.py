"""The HTTP API, as a caller with no Python client sees it."""

import base64
from uuid import uuid4

import httpx
import msgspec
import pytest

from intentlog.api.app import make_app
from intentlog.protocol.limits import CONTENT_BYTES_MAX, REQUEST_BYTES_MAX
from intentlog.stores.postgres import tokens
from tests.support.world import eventually, intent

ROUTES = [
    (method.upper(), path)
    for path, methods in make_app(None).openapi()["paths"].items()
    for method in methods
]


@pytest.fixture
async def http(service):
    headers = {"authorization": f"Bearer {service.env['INTENTLOG_TOKEN']}"}
    url = service.env["INTENTLOG_URL"]
    async with httpx.AsyncClient(base_url=url, headers=headers, timeout=30) as http:
        yield http


async def post(http, *entries, **options):
    body = msgspec.json.encode({"entries": entries})
    answers = (await http.post("/v1/intents", content=body, **options)).json()["answers"]
    return [answer.get("receipt") or answer["problem"]["code"] for answer in answers]


async def test_every_route_needs_a_live_token_with_its_scope(service, http):
    revoked = await service.token(scopes=tokens.SCOPES)
    await tokens.revoke(service.stores.database, tokens.id_of(revoked))
    statuses = {"": 401, "Bearer x": 401, f"Bearer {revoked}": 401}
    operator, tenant = [await service.token(scopes=s) for s in (["operate"], tokens.SCOPES[:-1])]
    assert len(ROUTES) >= 7
    for method, route in ROUTES:
        path = route.format(episode_id=uuid4(), intent_id=uuid4(), node_id=uuid4())
        wrong_scope = {f"Bearer {operator if route.startswith('/v1/') else tenant}": 403}
        for header, status in (statuses | wrong_scope).items():
            response = await http.request(method, path, headers={"authorization": header})
            assert (route, response.status_code) == (route, status)
            assert response.headers["content-type"] == "application/problem+json"


async def test_another_workspace_sees_and_changes_nothing(service, http):
    episode_id = uuid4()
    opening = {"intent": intent(episode_id, "open", agent="a")}
    _, receipt = await post(
        http, opening, {"intent": intent(episode_id, "append"), "content": b"hi"}
    )
    await post(http, {"intent": intent(episode_id, "finish")})
    await eventually(lambda: service.value("SELECT count(*) FROM intentlog.seals"))
    paths = [route for method, route in ROUTES if "{episode_id}" in route and method == "GET"]
    paths = [path.format(**receipt) for path in paths] + [f"/v1/erasure?episode_id={episode_id}"]
    ours = [(await http.get(path)).json() for path in paths]
    assert {body.get("code") for body in ours} == {None, "not_found"}  # A segment is no attachment.

    http.headers["authorization"] = f"Bearer {await service.token('other')}"
    codes = {path: (await http.get(path)).json()["code"] for path in paths}
    assert [code for path, code in codes.items() if "/intents/" in path] == ["not_found"]
    assert {code for path, code in codes.items() if "/intents/" not in path} == {"unknown_episode"}
    assert (await http.get("/v1/episodes")).json()["items"] == []
    assert (await http.post("/v1/search", json={"query": "hi"})).json()["items"] == []
    attempts = [{"intent": intent(episode_id, kind)} for kind in ("append", "finish")]
    assert await post(http, *attempts) == ["unknown_episode"] * 2


async def test_a_bad_entry_fails_alone(http):
    episode_id = uuid4()
    answers = await post(
        http,
        {"intent": intent(episode_id, "open", agent="a")},
        {"intent": "not an intent"},
        {"intent": {"v": 9}},
        {"intent": intent(episode_id, "close")},
        {"intent": intent(episode_id, "append"), "content": bytes(CONTENT_BYTES_MAX + 1)},
        {"intent": intent(episode_id, "append"), "content": b"\xff\0"},
    )
    assert answers[1:5] == ["invalid_request", "unsupported_version", "forbidden", "too_large"]
    [segment] = (await http.get(f"/v1/episodes/{episode_id}/segments")).json()["items"]
    assert base64.b64decode(segment["content"]) == b"\xff\0"


async def test_bad_requests_get_problems(http):
    for status, code, request in (
        (400, "invalid_request", http.post("/v1/intents", content=b"{nope")),
        (400, "invalid_request", http.post("/v1/search", json={"query": "x", "limit": 101})),
        (400, "invalid_request", http.get("/v1/episodes/7")),
        (400, "invalid_request", http.get("/v1/episodes?limit=0")),
        (404, "not_found", http.get("/v2/episodes")),
        (413, "too_large", http.post("/v1/intents", json={"entries": [{"intent": 0}] * 1025})),
        (413, "too_large", http.post("/v1/intents", content=bytes(REQUEST_BYTES_MAX + 1))),
    ):
        response = await request
        assert (response.status_code, response.json()["code"]) == (status, code)
