"""Real agents, instrumentations and exporters, set up with only the two environment variables."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.records import listed
from tests.support.spans import held
from tests.typescript import package

pytestmark = pytest.mark.slow

SETUP = """
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider, export
import sys
provider = TracerProvider()
provider.add_span_processor(getattr(export, sys.argv[1])(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
"""
PYDANTIC_AI = """
from pydantic_ai import Agent
Agent.instrument_all()
agent = Agent("test", name="support", instructions="Be brief.")
@agent.tool_plain
def refund(order: int) -> dict:
    return {"paid": 5}
history = []
for prompt in ("Refund it", "yes", "yes"):
    history = agent.run_sync(prompt, message_history=history, conversation_id="t").all_messages()
"""
OPENINFERENCE = """
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from openinference.instrumentation import using_attributes
from openinference.instrumentation.langchain import LangChainInstrumentor
LangChainInstrumentor().instrument()
@tool
def look(q: str) -> str:
    "Look it up."
    return "found"
asks = AIMessage("", tool_calls=[{"name": "look", "args": {"q": "x"}, "id": "c1"}])
model = GenericFakeChatModel(messages=iter([asks, "done"]))
with using_attributes(session_id="t", user_id="ann", tags=["env:prod"]):
    reply = model.invoke("hi")
    model.invoke(["hi", reply, look.invoke(reply.tool_calls[0])])
"""


def otel_env(workspace, **more):
    return more | {
        "OTEL_EXPORTER_OTLP_ENDPOINT": workspace.env["INTENTLOG_URL"],
        "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer%20{workspace.env['INTENTLOG_TOKEN']}",
    }


@pytest.mark.parametrize(
    ("processor", "compression"), [("BatchSpanProcessor", "gzip"), ("SimpleSpanProcessor", "none")]
)
async def test_a_pydantic_ai_agent(workspace, log, processes, processor, compression):
    env = otel_env(workspace, OTEL_EXPORTER_OTLP_COMPRESSION=compression)
    done = await processes.run(
        processor, program=(sys.executable, "-c", SETUP + PYDANTIC_AI), env=env
    )
    assert done.code == 0 and "export" not in done.err, done.err
    reply = '{"refund":{"paid":5}}'
    said = ["Be brief.", "Refund it", 'refund({"order":0})', reply, "yes", reply, "yes", reply]
    assert await held(log) == (said, ['{"paid":5}'])
    totals = await log.calls.totals(agent="support")
    assert (totals.models["test"].calls, totals.tools["refund"].calls) == (4, 1)
    assert totals.input_tokens > 0
    newest = await anext(log.calls())
    assert [schema["name"] for schema in (await log.calls.shown(newest)).tools] == ["refund"]


async def test_langchain_under_openinference(workspace, log, processes):
    program = (sys.executable, "-c", SETUP + OPENINFERENCE)
    done = await processes.run("BatchSpanProcessor", program=program, env=otel_env(workspace))
    assert done.code == 0, done.err
    assert await held(log) == (["hi", 'look({"q":"x"})', "done"], ["found"])
    assert len(await listed(log.calls(subject="ann", labels={"env": "prod"}))) == 3


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    if why := package.why_unusable():
        pytest.skip(why)
    folder = tmp_path_factory.mktemp("example") / "vercel-ai"
    shutil.copytree(Path(__file__).parents[3] / "examples/vercel-ai", folder)
    install = ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline"]
    subprocess.run(install, cwd=folder, check=True, timeout=200)
    return folder / "agent.mjs"


async def test_the_ai_sdk_example_with_both_node_exporters(workspace, processes, example):
    for protocol, compression in (("http/protobuf", "none"), ("http/json", "gzip")):
        token = await workspace.token(protocol[5:])
        env = otel_env(workspace, OTEL_EXPORTER_OTLP_PROTOCOL=protocol)
        env["OTEL_EXPORTER_OTLP_HEADERS"] = f"Authorization=Bearer%20{token}"
        env["OTEL_EXPORTER_OTLP_COMPRESSION"] = compression
        done = await processes.run(program=("node", example), env=env)
        assert done.code == 0, done.err
        async with workspace.client(token) as log:
            assert await held(log, "ticket-42") == (
                [
                    *("You answer questions about orders.", "Where is order 1042?"),
                    *('track({"order":1042})', "It left Leeds on Monday."),
                    *("Thanks.", "You are welcome."),
                ],
                ['{"order":1042,"left":"Leeds","day":"Monday"}'],
            )
            totals = await log.calls.totals(subject="customer-7", agent="support")
            assert (totals.calls, totals.input_tokens) == (4, 90)
