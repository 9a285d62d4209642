"""Token scopes and rate limits."""

import asyncio
import itertools
import time
from email.utils import formatdate
from uuid import uuid4

import httpx
import pytest

from intentlog import Client, RateLimited, Unauthorized, Unavailable
from intentlog.api import auth
from intentlog.api.auth import Authenticator
from intentlog.client.http import Api
from intentlog.client.retries import retry_after
from intentlog.protocol.reads import LIST_EPISODES
from intentlog.stores.postgres import tokens
from intentlog.stores.postgres.tokens import Principal
from tests.support.api import (
    bearer,
    create_sample_data,
    http_to,
    operations,
    path_to,
    problem_of,
    routes,
)
from tests.support.deployment import intent

# The same for everybody, and of no workspace. Any other route that takes no token fails below.
OPEN = {"/openapi.json", "/", "/console", "/console/", "/console/{name:path}"}


def scopes_for(method, route):
    """Return the scopes that a route should need, independently of the code and OpenAPI."""
    if route.startswith(("/v1/operations/", "/internal/")):
        return {"operate"}
    reads = method == "GET" or (route.startswith("/v1/state/") and "/drafts" not in route)
    reads |= route.startswith(("/v1/threads/", "/v1/documents/", "/v1/sessions/", "/v1/calls/"))
    reads |= route.startswith("/v1/collections/")
    return {
        "/v1/collections/erase": {"erase"},
        "/v1/episodes/find": {"read"},
        "/v1/checkpoints/read": {"read"},
        "/v1/subjects/episodes": {"read"},
        "/v1/subjects/erase": {"erase"},
        "/v1/subjects/reopen": {"erase"},
        "/v1/subjects/receipts/{erasure_id}": {"erase", "read"},
        "/v1/threads/erase": {"erase"},
        "/v1/erasure/bulk/{erasure_id}": {"erase", "read"},
        "/v1/token": set(tokens.SCOPES),
        "/v1/intents": {"write", "erase", "approve", "govern", "witness"},
        "/v1/gates": {"read", "approve"},
        "/v1/episodes/{episode_id}/gates/{node_id}": {"read", "approve"},
        "/v1/search": {"read"},
        "/v1/state/commits/{commit_id}": {"read", "approve"},
        "/v1/state/commits/{commit_id}/preview": {"read", "approve"},
        "/v1/state/drafts/{draft_id}": {"read", "write"},
        "/v1/erasure": {"erase", "read"},
        "/v1/erasure/workspace": {"erase"},
    }.get(route, {"read" if reads else "write"})


async def test_every_route_needs_a_valid_token_with_its_scope_and_stays_in_its_workspace(service):
    ids = await create_sample_data(service)
    episode_id, documented = ids["episode_id"], operations()
    only = {scope: await service.token(scopes=[scope]) for scope in tokens.SCOPES}
    stranger = await service.token("other", set(tokens.SCOPES) - {"operate"})
    revoked = await service.token(scopes=tokens.SCOPES)
    guarded = [(method, route) for method, route in routes() if route not in OPEN]
    assert {*documented, ("POST", "/internal/index")} <= set(guarded)
    async with http_to(service.env) as http:
        assert (await http.get("/v1/episodes", headers=bearer(revoked))).is_success
        await tokens.revoke(service.stores.database, tokens.id_of(revoked))
        del http.headers["authorization"]

        async def walk(method, route):
            async def call(headers):
                return await http.request(method, path_to(route, ids), headers=headers)

            for headers in ({}, bearer(revoked), bearer("x"), {"authorization": "Basic eDp5"}):
                response = await call(headers)
                assert problem_of(response) == (401, "unauthorized"), route
                assert response.headers["www-authenticate"] == "Bearer"

            enough = scopes_for(method, route)
            for scope, token in only.items():
                response = await call(bearer(token))
                assert (response.status_code == 403) == (scope not in enough), (route, scope)
                if scope in enough:  # With no body, a POST that gets in goes no further.
                    assert response.status_code in (200, 400, 409, 415), route
            if operation := documented.get((method, route)):
                said = {scope for choice in operation["security"] for scope in choice["token"]}
                assert (said or set(tokens.SCOPES)) == enough, route

            response = await call(bearer(stranger))
            if enough == {"operate"}:
                assert problem_of(response) == (403, "forbidden"), route
            elif "{" in route:
                assert problem_of(response)[0] == 404, route  # Where its owner found something.
            else:
                assert str(episode_id) not in response.text, route
            assert "private" not in response.text, route

        await asyncio.gather(*(walk(*route) for route in guarded))

        # These name an episode in a query or a body, or reach all that a workspace has.
        http.headers.update(bearer(stranger))
        response = await http.get(f"/v1/erasure?episode_id={episode_id}")
        assert problem_of(response) == (404, "unknown_episode")
        asked = {"query": "private words"}
        assert (await http.post("/v1/search", json=asked)).json()["items"] == []
        response = await http.post("/v1/search", json=asked | {"episode_id": str(episode_id)})
        assert problem_of(response) == (404, "unknown_episode")
        for route in ("value", "children", "log", "replay", "diff"):
            response = await http.post(f"/v1/state/{route}", json={})
            assert response.is_success and "private" not in response.text, route
        for theirs in ({"ref": str(ids["commit_id"])}, {"draft": str(ids["draft_id"])}):
            assert (await http.post("/v1/state/value", json=theirs)).status_code == 404
        draft = {"id": str(uuid4()), "episode_id": str(episode_id), "why": {"intent": "x"}}
        response = await http.post("/v1/state/drafts", json=draft | {"entry": {}})
        assert problem_of(response) == (404, "unknown_episode")
        erasure = {"authority": "a", "request_id": "r"}
        assert (await http.post("/v1/erasure/workspace", json=erasure)).json()["items"] == []
        attempts = [
            {"intent": intent(str(episode_id), kind, key=kind, **fields)}
            for kind, fields in (("codicil", {}), ("archive", {}), ("erase", erasure))
        ]
        answers = (await http.post("/v1/intents", json={"entries": attempts})).json()["answers"]
        assert [answer["problem"]["code"] for answer in answers] == ["unknown_episode"] * 3
    async with service.client() as log:
        assert len(await log.search("private words", type="CONVERSATION")) == 3


class FakeTokenTable:
    """A fake token table, in which tokens that start with `good` are valid."""

    def __init__(self):
        self.queries, self.now = 0, 0.0

    async def look_up(self, asked):
        self.queries += 1
        return {token: Principal("id", 1, []) for token in asked if token.startswith(b"good")}

    def authenticator(self, per_second):
        return Authenticator(self.look_up, per_second, lambda: self.now)


async def count_admitted(authenticator, token, tries):
    results = await asyncio.gather(
        *(authenticator.admit(token) for _ in range(tries)), return_exceptions=True
    )
    assert all(isinstance(result, Principal | RateLimited) for result in results)
    return sum(isinstance(result, Principal) for result in results)


async def test_each_token_has_its_own_rate_limit_and_a_refusal_needs_no_query(monkeypatch):
    table = FakeTokenTable()
    authenticator = table.authenticator(10)
    assert [await count_admitted(authenticator, token, 50) for token in (b"good", b"good too")] == [
        10,
        10,
    ]
    table.queries = 0
    assert (await count_admitted(authenticator, b"good", 50), table.queries) == (0, 0)
    for pause, allowed in ((0.3, 3), (1000, 10)):
        table.now += pause
        assert await count_admitted(authenticator, b"good", 50) == allowed
    assert await count_admitted(table.authenticator(0), b"good", 1000) == 1000

    slow = table.authenticator(0.1)
    await slow.admit(b"good")
    with pytest.raises(RateLimited) as raised:
        await slow.admit(b"good")
    assert raised.value.retry_after_seconds == 10
    table.now += 10
    await slow.admit(b"good")

    monkeypatch.setattr(auth, "TOKENS_KEPT", 5)
    for n in range(20):
        await authenticator.admit(b"good %d" % n)
    assert len(authenticator._known) == 5


async def test_bad_tokens_share_queries_and_do_not_block_good_tokens():
    table = FakeTokenTable()
    authenticator = Authenticator(table.look_up, 0)

    async def misconfigured():
        for _ in range(4):
            with pytest.raises(Unauthorized):
                await authenticator.admit(uuid4().bytes)

    start = time.monotonic()
    crowd = asyncio.gather(*(misconfigured() for _ in range(500)))
    await asyncio.sleep(0)
    assert await count_admitted(authenticator, b"good, and never seen before", 1) == 1
    await crowd
    assert table.queries <= min(8, 1 + (time.monotonic() - start) / (0.9 * auth.PAUSE_SECONDS))
    assert list(authenticator._known) == [b"good, and never seen before"]


@pytest.mark.slow
async def test_a_rate_limited_client_obeys_retry_after_and_loses_nothing(deployment):
    episode_id, numbers = await deployment.new_episode(), itertools.count()

    async def refused(work):
        """Do `work` just as a token's allowance runs out, and check each wait that follows."""
        env, exchanges = deployment.http_env | {"INTENTLOG_TOKEN": await deployment.token()}, []

        async def note(response):
            exchanges.append((time.monotonic(), response))

        async with Client.from_env(env) as log, http_to(env) as http:
            log._session.api._http.event_hooks["response"] = [note]
            while not any(response.status_code == 429 for _, response in exchanges):
                await http.get("/v1/episodes")
                result = await work(log.episode(episode_id))
        for (before, response), (after, _) in itertools.pairwise(exchanges):
            if response.status_code == 429:
                assert problem_of(response) == (429, "rate_limited")
                assert after - before >= int(response.headers["retry-after"]) >= 1
        return result

    async def write(episode):
        handles = [await episode.submit(str(next(numbers))) for _ in range(50)]
        return [await handle for handle in handles]

    async def download(episode):
        return b"".join([part async for part in episode.read_attachment(attached)])

    async with deployment.serving(["api", "worker"], INTENTLOG_RATE_LIMIT="1"):
        _, attached = await asyncio.gather(refused(write), refused(lambda e: e.attach(b"file")))
        content, info = await asyncio.gather(refused(download), refused(lambda e: e.info()))
    assert (content, info.segment_count) == (b"file", count := next(numbers))
    assert await deployment.contents(episode_id) == [b"%d" % n for n in range(count)]


@pytest.mark.parametrize(("status", "error"), [(429, RateLimited), (503, Unavailable)])
async def test_a_retry_after_longer_than_the_timeout_is_raised_to_the_caller(status, error):
    calls = []

    def proxy(request):
        calls.append(request)
        return httpx.Response(status, headers={"retry-after": "120"}, text="<h1>Slow down</h1>")

    api = Api("http://127.0.0.1:1", "token", 30)
    api._http._transport, api._http._mounts = httpx.MockTransport(proxy), {}
    with pytest.raises(error) as raised:
        await api.read(LIST_EPISODES())
    assert (raised.value.retry_after_seconds, len(calls)) == (120, 1)


def test_retry_after_may_be_a_date_or_nonsense():
    assert 30 < retry_after(formatdate(time.time() + 90, usegmt=True)) <= 90
    headers = ("2", "-5", "9" * 400, "Sun, 06 Nov 1994 08:49:37 GMT", "", "soon", "nan")
    assert list(map(retry_after, headers)) == [2, 0, 600, 0, None, None, None]
