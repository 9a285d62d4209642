"""Replies match the OpenAPI document, for valid requests and for generated ones.

INTENTLOG_TEST_EXAMPLES=200 makes the generated run longer, with a new seed each time.
"""

import asyncio
import os

import httpx
import hypothesis
import jsonschema_rs
import pytest
import schemathesis
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from intentlog.protocol import proof
from tests.support.api import bearer, create_sample_data, http_to, operations, path_to, routes
from tests.support.deployment import eventually

EXAMPLES = int(os.environ.get("INTENTLOG_TEST_EXAMPLES") or 0)
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
    checks.negative_data_rejection,
]


def test_the_document_has_every_versioned_route_and_nothing_that_we_never_send():
    documented = operations()
    assert set(documented) == {route for route in routes() if route[1].startswith("/v1/")}
    assert len({operation["operationId"] for operation in documented.values()}) == len(documented)
    for (method, route), operation in documented.items():
        assert operation["summary"] and ("requestBody" in operation) == (method == "POST"), route
        assert {"200", "401", "429", "500", "503"} <= operation["responses"].keys()
        assert "422" not in operation["responses"]


def forbid_extra_fields(schema):
    """Forbid undocumented fields. The published schema allows them, for later releases."""
    if isinstance(schema, dict):
        schema = {key: forbid_extra_fields(value) for key, value in schema.items()}
        if schema.get("type") == "object" and "properties" in schema:
            schema["additionalProperties"] = False
    return schema


@pytest.mark.slow
async def test_real_replies_match_and_every_list_pages(service):
    ids, _ = await asyncio.gather(create_sample_data(service), create_sample_data(service))
    async with service.client() as log:
        query = await log.open_episode(agent="a")
        await asyncio.gather(query.raise_gate("one?"), query.raise_gate("two?"))
        for thread in ("one", "two"):
            await log.threads.open(thread, agent="a")
    async with http_to(service.env) as http:
        whole = (await http.get("/openapi.json", headers={"authorization": ""})).json()
        assert whole["openapi"].startswith("3.1.")
        schemathesis.openapi.from_dict(whole).validate()
        components = forbid_extra_fields(whole["components"])
        for _ in range(2):
            await http.get(path_to("/v1/episodes/{episode_id}/segments/{node_id}", ids))
        retrievals = path_to("/v1/episodes/{episode_id}/retrievals", ids)

        async def recorded():
            return len((await http.get(retrievals)).json()["items"]) == 2

        await eventually(recorded)

        async def get(route, path, **params):
            for parameter in whole["paths"][route]["get"].get("parameters", ()):
                if parameter["in"] == "query" and parameter["required"]:
                    name = parameter["name"]
                    prefix = ids["episode_id"].hex[:8]
                    params[name] = prefix if name == "prefix" else parameter["schema"]["enum"][0]
            response = await http.get(path, params=params)
            assert response.status_code == 200, response.text
            content = whole["paths"][route]["get"]["responses"]["200"]["content"]
            schema = content[response.headers["content-type"]]["schema"]
            if response.headers["content-type"] != "application/json":  # A file, or events.
                return {}
            jsonschema_rs.validate(schema | {"components": components}, response.json())
            return response.json()

        paged = set()
        # The list of retrievals goes first, since reading segments adds to it.
        for method, route in sorted(operations(), key=lambda pair: "retrievals" not in pair[1]):
            path = path_to(route, ids)
            if method == "GET" and "items" in (body := await get(route, path)):
                takes = [one["name"] for one in whole["paths"][route]["get"].get("parameters", ())]
                first = {"limit": 1} if "limit" in takes else {}  # Or the list has one page.
                items, page = [], await get(route, path, **first)
                while page["next"] is not None:
                    assert len(page["items"]) == 1
                    items += page["items"]
                    page = await get(route, path, limit=1, cursor=page["next"])
                if not route.startswith("/v1/operations/"):  # Those have ages, which move on.
                    assert items + page["items"] == body["items"] and len(body["items"]) > 1, route
                    paged.add(route)
        assert len(paged) >= 6

        route = "/v1/episodes/{episode_id}/proof"
        assert (await get(route, route.format(**ids), profile="attested"))["format"] == proof.FORMAT
        route += "/{node_id}"
        assert "context_entry" in await get(
            route, path_to(route, ids | {"node_id": ids["entry_id"]})
        )


@pytest.mark.slow
async def test_generated_requests_get_documented_replies(service):
    ids = await create_sample_data(service)
    async with service.client() as log:
        still_open = (await log.open_episode(agent="a")).id
    url, headers = service.env["INTENTLOG_URL"], bearer(service.env["INTENTLOG_TOKEN"])
    statuses = set()

    def try_out(operation):
        modes = [
            operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode
        ]

        @hypothesis.settings(
            max_examples=EXAMPLES or 4,
            derandomize=not EXAMPLES,
            database=None,
            suppress_health_check=list(hypothesis.HealthCheck),
            phases=[hypothesis.Phase.generate],
        )
        @hypothesis.given(st.one_of(modes), st.sampled_from([ids["episode_id"], still_open, None]))
        def run(case, episode_id):
            # Random ids name nothing, and would get nearly every request refused early.
            if episode_id and case.meta.generation.mode.is_positive:
                real = ids | {"episode_id": episode_id}
                for name in case.path_parameters or ():
                    case.path_parameters[name] = str(real[name])
                for entry in case.body["entries"] if operation.path == "/v1/intents" else ():
                    entry["intent"]["episode"] = str(episode_id)
                if operation.path.endswith("/follow"):  # It would wait for ever.
                    case.query = {k: v for k, v in (case.query or {}).items() if k != "forever"}
                    case.path_parameters["episode_id"] = str(ids["episode_id"])
            response = case.call(base_url=url, headers=headers)
            statuses.add(response.status_code)
            # A bad intent fails alone, in its own answer, and the request succeeds.
            lenient = operation.path == "/v1/intents"
            case.validate_response(response, checks=CHECKS[:-1] if lenient else CHECKS)

        run()

    def try_all():
        schema = schemathesis.openapi.from_dict(httpx.get(f"{url}/openapi.json").json())
        schema.config.generation.update(with_security_parameters=False)  # We supply the token.
        found = [result.ok() for result in schema.get_all_operations()]
        assert len(found) == len(operations())
        for operation in sorted(found, key=lambda one: one.path == "/v1/erasure/workspace"):
            try_out(operation)

    await asyncio.to_thread(try_all)
    assert {200, 400, 404} <= statuses
