"""Erasures that race a run, and threads that several people or processes share."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

from intentlog import EpisodeErased, OutcomeUnknown
from intentlog.integrations.langchain import IntentlogHandler, NotRecorded
from intentlog.integrations.langgraph import IntentlogSaver
from tests.integrations.agents import ScriptedModel, graph, in_a_thread, thread_texts
from tests.integrations.langgraph.test_saver import config, one_node
from tests.support.proxy import Proxy
from tests.support.records import WHY


class Profile(MessagesState):
    address: str


def unerased(saver):
    return [text for text in thread_texts(saver.client, "t") if not text.endswith(": None")]


def stored(saver):
    return repr([found.checkpoint["channel_values"] for found in saver.list(config())])


@in_a_thread
def test_a_run_on_a_sealed_thread_does_not_bring_it_back_at_its_exit(new_saver):
    saver = new_saver()

    def node(state):
        if state["messages"][-1].text == "delete":
            new_saver().delete_thread("t")
        return {"messages": AIMessage("ok")}

    agent = one_node(node, saver, Profile)
    agent.invoke({"messages": "hello", "address": "12 Secret Street"}, config())
    saver.client.threads.finish("t")
    with pytest.raises(EpisodeErased):
        agent.invoke({"messages": "delete"}, config(), durability="exit")
    assert "Secret" not in stored(new_saver())


@in_a_thread
def test_an_old_run_does_not_write_into_a_thread_that_was_deleted_and_begun_again(new_saver):
    saver = new_saver()

    def node(state):
        if state["messages"][-1].text == "delete":
            other = new_saver()
            other.delete_thread("t")
            one_node(node, other).invoke({"messages": "fresh"}, config())
            agent.get_state(config())  # A page that polls this process.
        return {"messages": AIMessage("ok")}

    agent = one_node(node, saver)
    agent.invoke({"messages": "secret"}, config())
    with pytest.raises(EpisodeErased):
        agent.invoke({"messages": "delete"}, config(), durability="sync")
    assert unerased(saver) == ["user: fresh", "bot: ok"]


@in_a_thread
def test_the_handler_does_not_bring_back_a_thread_that_is_deleted_during_a_run(
    new_saver, new_client
):
    saver, handler = new_saver(), IntentlogHandler("bot", client=new_client())

    def node(state):
        if state["messages"][-1].text == "delete":
            saver.delete_thread("t")
        return {"messages": ScriptedModel().invoke(state["messages"])}

    agent, here = one_node(node, saver), config(callbacks=[handler])
    agent.invoke({"messages": "secret"}, here)
    with pytest.raises(EpisodeErased):
        agent.invoke({"messages": "delete"}, here, durability="sync")
    with pytest.raises(NotRecorded, match="erased while it ran"):
        handler.flush()
    assert list(saver.client.threads.list()) == []
    agent.invoke({"messages": "fresh"}, here)
    handler.flush()
    assert unerased(saver) == ["user: fresh", "bot: ok"]


async def test_events_that_wait_while_their_thread_is_erased_are_not_written(
    workspace, new_saver, new_client
):
    async with Proxy(workspace.env["INTENTLOG_URL"]) as proxy:
        client, saver = new_client(workspace.http_env | {"INTENTLOG_URL": proxy.url}), new_saver()
        handler, proxy.mode = IntentlogHandler("bot", client=client), "stall"
        await graph(saver=saver).ainvoke({"messages": "secret"}, config(callbacks=[handler]))
        await asyncio.sleep(0.5)
        await asyncio.to_thread(saver.client.threads.erase, "t", **WHY)
        proxy.mode = "pass"
        await handler.aflush()
        await asyncio.to_thread(client.close)
    assert await asyncio.to_thread(lambda: list(saver.client.threads.list())) == []


async def test_writes_that_wait_for_one_opening_share_its_time_out(workspace, new_client):
    async with Proxy(workspace.env["INTENTLOG_URL"]) as proxy:
        client = new_client(workspace.http_env | {"INTENTLOG_URL": proxy.url}, timeout=1)
        saver, proxy.mode = IntentlogSaver(client=client), "stall"
        at = {"configurable": {"thread_id": "t", "checkpoint_id": "1"}}
        writes = (saver.aput_writes(at, [("n", n)], f"task-{n}") for n in range(12))
        errors = await asyncio.gather(*writes, return_exceptions=True)
        proxy.mode = "pass"
        await asyncio.to_thread(client.close)
    assert isinstance(errors[0], OutcomeUnknown) and len(set(map(str, errors))) == 1


@in_a_thread
@pytest.mark.slow
def test_two_processes_with_their_own_tags_share_a_thread(new_saver):
    def converse(name):
        agent = graph(saver=new_saver())
        for turn in range(6):
            agent.invoke({"messages": f"{name}{turn}"}, config(tags=[f"worker:{name}"]))

    with ThreadPoolExecutor() as pool:
        list(pool.map(converse, "ab"))
    recorded = [text for text in thread_texts(new_saver().client, "t") if "user" in text]
    assert len(recorded) == 12


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize(("by_another", "thread"), [(False, "t"), (True, "t"), (True, 7)])
@in_a_thread
def test_a_graph_that_a_node_calls_does_not_bring_a_deleted_thread_back(
    new_saver, by_another, thread, durability
):
    saver = new_saver()
    inner = StateGraph(Profile).add_node("n", lambda _: {}).add_edge(START, "n").compile()

    def node(state):
        if state["messages"][-1].text == "delete":
            time.sleep(0.3)
            (new_saver() if by_another else saver).delete_thread(thread)
        return inner.invoke(state)

    agent = one_node(node, saver, Profile)
    agent.invoke({"messages": "secret"}, config(thread))
    with pytest.raises(EpisodeErased):
        agent.invoke({"messages": "delete"}, config(thread), durability=durability)
    assert list(saver.client.threads.list()) == []


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.slow
async def test_async_runs_in_two_processes_with_handlers_record_once(
    new_saver, new_client, durability
):
    pairs = [(new_saver(), IntentlogHandler("bot", client=new_client())) for _ in range(2)]
    for n, said in enumerate(["yes", "yes", "use clock", "yes", "use clock", "yes"]):
        saver, handler = pairs[n % 2]
        await graph(saver=saver).ainvoke(
            {"messages": said}, config(callbacks=[handler]), durability=durability
        )
        if n % 3 == 1:
            await asyncio.to_thread(saver.client.threads.finish, "t")
    for _, handler in pairs:
        await asyncio.to_thread(handler.flush)
    texts = await asyncio.to_thread(thread_texts, saver.client, "t")
    counts = [texts.count(t) for t in ("user: yes", "user: use clock", "bot: clock({})", "bot: ok")]
    assert counts == [4, 2, 2, 6]


@in_a_thread
def test_erasing_a_later_subject_leaves_the_first_ones_words_before_her_login(new_saver):
    saver = new_saver()
    agent = graph(saver=saver)
    agent.invoke({"messages": "ann, before her login"}, config())
    for user in ("ann", "bob"):
        agent.invoke({"messages": user}, config(metadata={"user_id": user}))
    saver.client.subjects.erase("bob", authority="a", request_id="r", wait="committed")
    assert "user: ann, before her login" in unerased(saver)


@in_a_thread
def test_a_subjects_erasure_reaches_the_copy_of_a_shared_thread(new_saver):
    saver = new_saver()
    agent = graph(saver=saver)
    for user in ("ann", "bob"):
        agent.invoke({"messages": f"{user}'s secret"}, config(metadata={"user_id": user}))
    saver.copy_thread("t", "copy")
    saver.client.subjects.erase("ann", authority="a", request_id="r", wait="committed")
    copied = thread_texts(saver.client, "copy")
    assert "user: ann's secret" not in copied and "user: bob's secret" in copied


async def test_an_async_run_on_a_sealed_thread_does_not_bring_it_back(new_saver):
    saver = new_saver()

    async def node(state):
        if state["messages"][-1].text == "delete":
            await new_saver().adelete_thread("t")
        return {"messages": AIMessage("ok")}

    agent = StateGraph(Profile).add_node(node).add_edge(START, "node").compile(saver)
    await agent.ainvoke({"messages": "hello", "address": "12 Secret Street"}, config())
    await asyncio.to_thread(saver.client.threads.finish, "t")
    with pytest.raises(EpisodeErased):
        await agent.ainvoke({"messages": "delete"}, config(), durability="exit")
    assert await saver.aget_tuple(config()) is None
