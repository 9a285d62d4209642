"""The handler under the real LangChain and LangGraph, with a scripted model."""

import asyncio
import json
import sys
from uuid import uuid4, uuid5

import pytest
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from intentlog import OutcomeUnknown, SyncClient
from intentlog.integrations.langchain import IntentlogHandler, NotRecorded
from intentlog.protocol.limits import CONTENT_BYTES_MAX
from intentlog.protocol.messages.reading import MESSAGE_MEDIA_TYPE
from intentlog.protocol.rows import NO_EPISODE
from tests.integrations.agents import (
    FakeRetriever,
    ScriptedModel,
    graph,
    in_a_thread,
    segment_texts,
)
from tests.support.deployment import eventually
from tests.support.proxy import Proxy

SYSTEM = "system: Be brief."
YES = ["user: yes", "bot: ok"]


@pytest.fixture
def new_handler(workspace, new_client):
    """A factory of handlers. Each has its own client, as if it ran in a new process."""

    def make(env=workspace.env, agent="bot", **options):
        return IntentlogHandler(agent, client=new_client(env), **options)

    return make


def config(handler, thread):
    return {"callbacks": [handler], "configurable": {"thread_id": thread}}


def context_entries(episode):
    return [
        (each.agent, each.source, each.text, each.binding.provided_before_sequence_index)
        for each in episode.nodes("context")
    ]


@in_a_thread
def test_a_thread_is_one_episode_across_restarts_and_continues_after_its_seal(new_handler):
    agent, first, second = graph(keep=3), new_handler(), new_handler()
    for handler, text in [(first, "yes"), (first, "use clock"), (second, "yes"), (first, "yes")]:
        with handler:
            agent.invoke({"messages": text}, config(handler, 7))
    episode = second.finish(7)
    assert segment_texts(episode) == [
        SYSTEM,
        *YES,
        "user: use clock",
        "bot: clock({})",
        "bot: ok",
        *YES * 2,
    ]
    assert context_entries(episode) == [("bot", "clock", "noon", 5)]
    assert episode.verify().ok

    call = list(episode.segments())[4]
    assert call.media_type == MESSAGE_MEDIA_TYPE
    assert json.loads(call.content) == {
        "role": "assistant",
        "content": "",
        "id": agent.get_state(config(None, 7)).values["messages"][3].id,
        "tool_calls": [
            {"id": "clock", "type": "function", "function": {"name": "clock", "arguments": "{}"}}
        ],
    }

    agent.invoke({"messages": "walrus"}, config(first, 7))
    first.flush()
    successor = new_handler(agent="another").finish(7)
    assert segment_texts(successor) == ["user: walrus", "bot: ok"]
    assert successor.info().predecessor_id == episode.id
    assert first.finish(7).id == successor.id
    assert len(list(first.client.episodes())) == 2
    assert first.lost == second.lost == 0


@in_a_thread
def test_a_thread_goes_on_in_its_episode_while_a_gate_blocks_the_seal(new_handler):
    agent, handler = graph(), new_handler(timeout=10)
    agent.invoke({"messages": "yes"}, config(handler, "t"))
    episode = handler.episode("t")
    episode.raise_gate("May I?")
    agent.invoke({"messages": "yes"}, config(handler, "t"))
    assert handler.episode("t").id == episode.id
    assert segment_texts(episode) == [SYSTEM, *YES, *YES]


async def test_concurrent_threads_async_streams_and_parallel_tools(new_handler):
    handler = new_handler()

    async def converse(thread):
        agent = graph()
        await agent.ainvoke({"messages": f"I am {thread}"}, config(handler, thread))
        asked = {"messages": "use left right"}
        tokens = agent.astream(asked, config(handler, thread), stream_mode="messages")
        assert [token.text async for token, _ in tokens].count("o") == 1
        return await handler.afinish(thread)

    threads = ["a", "b", "\0" + "long" * 300]
    async with handler:
        episodes = await asyncio.gather(*map(converse, threads))
    for thread, episode in zip(threads, episodes, strict=True):
        assert await asyncio.to_thread(segment_texts, episode) == [
            *(SYSTEM, f"user: I am {thread}", "bot: ok"),
            *("user: use left right", "bot: left({})\nright({})", "bot: ok"),
        ]
        entries = await asyncio.to_thread(context_entries, episode)
        assert sorted(entries) == [("bot", "left", "L", 5), ("bot", "right", "R", 5)]
    await eventually(lambda: asyncio.to_thread(handler.client.search, "right"))
    assert not handler._runs


@in_a_thread
def test_documents_errors_interrupts_and_several_agents(new_handler):
    handler, agent = new_handler(), graph()
    here = config(handler, "t")
    agent.invoke({"messages": "use shelf"}, here | {"metadata": {"intentlog_agent": "keeper"}})
    agent.invoke({"messages": "use broken"}, here)
    agent.invoke({"messages": "use ask"}, here)
    agent.invoke(Command(resume="You may."), here)
    with pytest.raises(TimeoutError):
        list(agent.stream({"messages": "fail"}, here, stream_mode="messages"))
    episode = handler.finish("t")
    assert segment_texts(episode) == [
        *(SYSTEM, "user: use shelf", "keeper: shelf({})", "keeper: ok"),
        *("user: use broken", "bot: broken({})"),
        "langchain: broken failed with ZeroDivisionError: division by zero",
        *("bot: ok", "user: use ask", "bot: ask({})", "bot: ok", "user: fail"),
        "langchain: ScriptedModel failed with TimeoutError: the model is down\n"
        "Its reply so far: Well",
    ]
    assert context_entries(episode) == [
        ("keeper", "zoo.txt", "Walruses eat clams.", 3),
        ("keeper", "shelf", "1 found", 3),
        ("bot", "shelf", "1 found", 5),  # It was in the history that this agent was shown.
        ("bot", "broken", "It broke.", 7),
        ("bot", "interrupt", "May I?", 10),
        ("bot", "resume", "You may.", 10),
        ("bot", "ask", "You may.", 10),
    ]
    about = next(episode.nodes("context")).metadata
    assert (about["query"], about["metadata"]["page"]) == ("walrus", 3)

    # The model sees only a prompt made from the question, and the last word is a node's own.
    def answer(state):
        question = state["messages"][-1].text
        prompt = f"{FakeRetriever().invoke(question)[0].page_content} {question}"
        return {"messages": [ScriptedModel().invoke(prompt), AIMessage("Bye.")]}

    rag = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
    for _ in range(2):
        rag.invoke({"messages": "Food?"}, config(handler, "rag"))
    turn = ["user: Food?", "user: Walruses eat clams. Food?", "bot: ok", "bot: Bye."]
    assert segment_texts(handler.finish("rag")) == turn * 2


@in_a_thread
def test_closing_the_client_first_writes_what_its_handlers_hold(new_handler):
    handler = new_handler(thread_id="chat")
    with handler.client:
        for n in range(10):
            ScriptedModel().invoke(f"question {n}", {"callbacks": [handler]})
    assert (handler.lost, new_handler().episode("chat").info().segment_count) == (0, 20)


@in_a_thread
def test_a_thread_goes_on_past_its_erased_messages_and_episodes(new_handler):
    def say(text):
        with new_handler(thread_id="chat") as handler:
            ScriptedModel().invoke([HumanMessage(text, id=text)], {"callbacks": [handler]})
        return handler.episode()

    why = {"authority": "a", "request_id": "r", "wait": "committed"}
    episode = say("secret")
    episode.erase(next(episode.segments()), **why)
    assert segment_texts(say("secret")) == ["user: None", "bot: ok", "bot: ok"]
    for text in ("second", "third"):
        episode.erase("all", **why)
        episode = say(text)
        assert segment_texts(episode) == [f"user: {text}", "bot: ok"]
    assert new_handler().finish("chat").id == episode.id


async def test_an_erased_thread_confirms_no_guess_at_its_id_and_an_older_one_goes_on(
    new_handler, service
):
    def say(thread_id):
        with new_handler(thread_id=thread_id) as handler:
            ScriptedModel().invoke("yes", {"callbacks": [handler]})
        return handler.episode()

    def run():
        for _ in range(2):
            say("ann@example.org").erase("all", authority="a", request_id="r", wait="committed")
        with SyncClient.from_env(service.env) as log:  # As the first release opened a thread.
            older = log.open_episode(agent="bot", title="older", key="langchain/1/older")
        assert say("older").id == older.id

    await asyncio.to_thread(run)
    kept = {row[0] for row in await service.sql("SELECT intent_id FROM intentlog.outcomes")}
    assert uuid5(NO_EPISODE, "langchain/1/older") in kept
    assert kept.isdisjoint(uuid5(NO_EPISODE, f"langchain/{n}/ann@example.org") for n in (1, 2))


@pytest.mark.slow
@pytest.mark.parametrize("ending", [IntentlogHandler.episode, IntentlogHandler.finish])
@in_a_thread
def test_plain_langchain_with_no_ids_no_thread_and_an_erasure(new_handler, workspace, ending):
    prompt = ChatPromptTemplate([("system", "Be brief."), ("placeholder", "{history}")])
    chain, history = prompt | ScriptedModel(), []

    def say(text):
        history.append({"role": "user", "content": text})
        with new_handler(workspace.http_env, thread_id="chat") as handler:
            reply = chain.invoke({"history": history}, {"callbacks": [handler]})
        history.append({"role": "assistant", "content": reply.text})
        return handler

    say("yes")
    episode = say("my secret").episode()
    episode.erase(list(episode.segments())[3], authority="a", request_id="r", wait="committed")
    assert segment_texts(ending(say("yes"))) == [SYSTEM, *YES, "user: None", "bot: ok", *YES]
    episode.erase("all", authority="a", request_id="r", wait="committed")
    assert segment_texts(say("no").episode()) == [SYSTEM, "user: no", "bot: ok"]

    handler, run_id = new_handler(), uuid4()
    RunnableLambda(str).invoke("nothing to record", {"callbacks": [handler]})
    odd = HumanMessage(
        [{"type": "text", "text": "\ud83d?"}], additional_kwargs={"x": {1j, b"\xff"}}
    )
    by_hand = [odd, ToolMessage([{"type": "text", "text": "42"}], tool_call_id="c")]
    steps = ScriptedModel() | (lambda reply: reply.text) | FakeListLLM(responses=["done"])
    steps.invoke(by_hand, {"callbacks": [handler], "run_id": run_id})
    episode = handler.episode(run_id)
    episode.wait_sealed()  # With nobody to finish it.
    assert segment_texts(episode) == ["user: ??", "bot: ok", "user: ok", "bot: done"]
    assert context_entries(episode) == [("bot", None, '[{"type":"text","text":"42"}]', 1)]
    assert len(list(handler.client.episodes())) == 3


@pytest.mark.slow
async def test_a_hanging_service_does_not_block_the_agent_and_every_loss_is_reported(
    new_handler, service, caplog
):
    async with Proxy(service.env["INTENTLOG_URL"]) as proxy:
        proxy.mode = "stall"
        env = service.http_env | {"INTENTLOG_URL": proxy.url}
        handler, agent = new_handler(env, timeout=0.05, backlog_bytes=10_000), graph()
        for _ in range(4):  # If a callback waited, this loop and so the proxy would stop.
            agent.invoke({"messages": "use clock"}, config(handler, "t"))
        lost = handler.lost
        assert lost > 0
        assert handler._backlog._bytes < 20_000
        assert "not recorded: the backlog was full" in caplog.text
        with pytest.raises(NotRecorded, match=f"lost: {lost}\\."):
            await handler.aflush()
        with pytest.raises(OutcomeUnknown, match="Is the service running"):
            await handler.aflush()

        waiting_handler = IntentlogHandler("bot", client=handler.client)
        agent.invoke({"messages": "yes"}, config(waiting_handler, "t"))
        proxy.mode = "pass"
        await waiting_handler.afinish("t")
        await handler.aflush()

    def check():
        episode = new_handler().episode("t")
        lines, entries = segment_texts(episode), list(episode.nodes("context"))
        gap = f"langchain: A gap in the record. Events lost here: {lost} (the backlog was full)."
        assert lines.count(gap) == 1
        assert lines.count("user: use clock") == 4  # The next history made up for the loss.
        states = [entry.payload["capture_state"] for entry in entries]
        assert sorted(states) == ["captured"] * 4 + ["declared_incomplete"]

    await asyncio.to_thread(check)


@pytest.mark.slow
async def test_refused_writes_a_finish_in_mid_run_and_a_token_that_cannot_read(
    new_handler, service, caplog
):
    write_only = service.env | {"INTENTLOG_TOKEN": await service.token(scopes=["write"])}

    def run():
        handler, agent = new_handler(), graph()
        here = {"callbacks": [handler], "metadata": {"thread_id": "big"}}
        ScriptedModel().invoke("x" * CONTENT_BYTES_MAX, here)
        with pytest.raises(NotRecorded, match=r"lost: 1\..*the limit is"):
            handler.finish("big")
        gap = "langchain: A gap in the record. Events lost here: 1 (too_large)."
        assert segment_texts(handler.finish("big")) == [gap, "bot: ok"]

        def cut_short(_):
            ScriptedModel().invoke("before")
            handler.episode("cut").finish()
            ScriptedModel().invoke("after")

        here = {"callbacks": [handler], "metadata": {"thread_id": "cut"}}
        RunnableLambda(cut_short).invoke(None, here)
        assert segment_texts(handler.finish("cut")) == ["user: after", "bot: ok"]

        for _ in range(2):
            with new_handler(write_only) as blind:
                agent.invoke({"messages": "yes"}, config(blind, "blind"))
        assert segment_texts(handler.episode("blind")) == [SYSTEM, *YES, SYSTEM, *YES]

        stranger = new_handler(service.env | {"INTENTLOG_TOKEN": "revoked"})
        with pytest.raises(NotRecorded, match="token is missing"), stranger:
            agent.invoke({"messages": "my secret"}, config(stranger, "t"))

    await asyncio.to_thread(run)
    assert "cannot read the record" in caplog.text
    assert "my secret" not in caplog.text


EXITS = """
import os, sys
from uuid import uuid4
from intentlog import SyncClient
from intentlog.integrations.langchain import IntentlogHandler

def ask(handler, thread):
    handler.on_llm_start({}, [thread], run_id=uuid4(), metadata={"thread_id": thread})

handler = IntentlogHandler()
ask(handler, "parent")
handler.flush()
if os.fork() == 0:
    ask(handler, "child")
    sys.exit()
os.wait()
ask(IntentlogHandler(client=SyncClient(sys.argv[1], "token", timeout=0.05), timeout=0.05), "lost")
ask(IntentlogHandler(), "last")
"""


@pytest.mark.slow
async def test_pending_messages_are_written_or_reported_at_exit_and_a_fork_writes_its_own(
    new_handler, workspace, processes
):
    async with Proxy(workspace.env["INTENTLOG_URL"]) as proxy:
        proxy.mode = "fail"
        program = (sys.executable, "-c", EXITS)
        done = await processes.run(proxy.url, program=program, env=workspace.env)
    assert "Events that may never be recorded: 1." in done.err
    client = new_handler().client
    found = await asyncio.to_thread(
        lambda: sorted(segment_texts(client.episode(info.episode_id)) for info in client.episodes())
    )
    assert found == [["user: child"], ["user: last"], ["user: parent"]]


@pytest.mark.slow
async def test_a_flush_does_not_wait_for_later_messages_from_other_threads(new_handler, workspace):
    async with Proxy(workspace.env["INTENTLOG_URL"]) as proxy:
        handler = new_handler(workspace.http_env | {"INTENTLOG_URL": proxy.url})
        model, enough = FakeListLLM(responses=["ok"]), asyncio.Event()

        async def ask(thread):
            await model.ainvoke("hi", {"callbacks": [handler], "metadata": {"thread_id": thread}})

        async def others():
            while not enough.is_set():
                await ask(str(uuid4()))
                await asyncio.sleep(0.2)

        proxy.mode, proxy.delay_seconds = "late", 0.2
        talking = asyncio.create_task(others())
        try:
            await ask("mine")
            await asyncio.wait_for(handler.aflush(), 8)
            async with workspace.client() as log:
                [mine] = [info async for info in log.episodes() if info.title == "mine"]
            assert mine.segment_count == 2
        finally:
            proxy.mode = "pass"
            enough.set()
            await talking
            await handler.aflush()
