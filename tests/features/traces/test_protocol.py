"""OTLP/HTTP's encodings, status codes and limits."""

import gzip
import json

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from intentlog.api import write_relay
from intentlog.features.traces.model import BODY_BYTES_MAX
from tests.erasure.scan import stores_containing
from tests.support.api import bearer, http_to
from tests.support.records import WHY
from tests.support.spans import CONVERSATION, chat, conversation, held, request, said, tool

PROTOBUF = {"content-type": "application/x-protobuf"}
JSON = {"content-type": "application/json; charset=utf-8"}
GZIP = {"content-encoding": "gzip"}


def nested(data):
    """Wrap the fields of a scope in a request's protobuf."""
    for tag in (b"\x12", b"\x0a"):
        size = bytes(len(data) >> shift & 0x7F | 0x80 for shift in (0, 7, 14, 21)) + b"\0"
        data = tag + size + data
    return data


async def test_errors_have_the_specifications_statuses_and_bodies(workspace, log):
    reader = bearer(await workspace.token(scopes=["read"]))
    zipped = gzip.compress(json.dumps(request(*conversation())).encode())
    async with http_to(workspace.env) as http:
        for headers, body, status in [
            (PROTOBUF, b"\xff\xff", 400),
            (PROTOBUF, b"\x0a\x7f", 400),
            (JSON, b'{"resourceSpans": 5}', 400),
            (JSON, b"[" * 100_000, 400),
            (JSON | GZIP, zipped[:-9], 400),
            (PROTOBUF | bearer("il_wrong"), b"", 401),
            (JSON | reader, b"{}", 403),
            (PROTOBUF | GZIP, gzip.compress(bytes(BODY_BYTES_MAX + 1), 1), 413),
            (PROTOBUF | GZIP, gzip.compress(nested(b"\x12\0" * 5_000_000), 1), 413),
            (JSON | GZIP, gzip.compress(b'{"resourceSpans":[' + b"{}," * 5_000_000, 1), 413),
        ]:
            response = await http.post("/v1/traces", content=body, headers=headers)
            assert response.status_code == status, response.text
            assert headers["content-type"].startswith(response.headers["content-type"])
            is_json = "json" in headers["content-type"]
            assert (
                response.json()["message"] if is_json else Status.FromString(response.content).code
            )
        for headers in ({"content-type": "text/plain"}, JSON | {"content-encoding": "br"}):
            assert (
                await http.post("/v1/traces", content=b"{}", headers=headers)
            ).status_code == 415
        assert await held(log) == ([], [])

        empty = await http.post("/v1/traces", content=b"", headers=PROTOBUF)
        assert (empty.status_code, empty.content) == (200, b"")
        partly = await http.post("/v1/traces", content=nested(b"\x12\0"), headers=PROTOBUF)
        assert (
            ExportTraceServiceResponse.FromString(partly.content).partial_success.rejected_spans
            == 1
        )
        assert (await http.post("/v1/traces", content=zipped, headers=JSON | GZIP)).json() == {}
    assert (await held(log))[0] == CONVERSATION


@pytest.mark.slow
async def test_spans_that_are_not_committed_get_a_503_and_the_retry_doubles_nothing(
    deployment, monkeypatch
):
    spans = conversation()
    async with deployment.serving(["api"]), http_to(deployment.env) as http:
        async with deployment.serving(["worker"]):
            assert (await http.post("/v1/traces", json=request(spans[0]))).is_success
        with monkeypatch.context() as patch:
            patch.setattr(write_relay, "WAIT_SECONDS", 0.2)
            late = await http.post("/v1/traces", json=request(*spans))
        assert (late.status_code, late.headers["retry-after"]) == (503, "1")
        async with deployment.serving(["worker"]), deployment.client() as log:
            assert (await http.post("/v1/traces", json=request(*spans))).json() == {}
            assert (await held(log))[0] == CONVERSATION
            assert (await log.calls.totals()).calls == 5
        assert 'intentlog_spans_total{kind="model"}' in (await http.get("/metrics")).text
    await deployment.index_all()
    assert await deployment.check() == []


@pytest.mark.slow
async def test_no_store_keeps_any_text_of_an_erased_subjects_spans(deployment, capfd):
    names = ["thread", "user", "tag", "asked", "answer", "model", "tool", "result", "error"]
    texts = {name: f"zq{name}marker" for name in names}
    about = {"user.id": texts["user"], "tag.tags": [texts["tag"]], "session.id": texts["thread"]}
    spans = [
        chat(
            [said("user", texts["asked"])],
            said("assistant", texts["answer"]),
            thread=None,
            more=about | {"gen_ai.request.model": texts["model"]},
        ),
        tool(texts["tool"], texts["result"], more=about, error=texts["error"]),
    ]
    async with deployment.serving(), http_to(deployment.env) as http, deployment.client() as log:
        assert (await http.post("/v1/traces", json=request(*spans))).json() == {}
        for text in texts.values():
            assert await stores_containing(deployment, [text.encode()]), text
        await log.subjects.erase(texts["user"], **WHY)
    logs = "".join(capfd.readouterr()).encode()
    assert not await stores_containing(deployment, list(map(str.encode, texts.values())), logs)
