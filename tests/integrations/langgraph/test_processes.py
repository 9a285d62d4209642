"""The saver in real processes: killed at each of its writes, and copying from another saver."""

import asyncio
import sys

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from tests.integrations.agents import graph, thread_texts

KILLED = """
import os, signal, sys
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from intentlog.client.outbox import Outbox
from intentlog.integrations.langgraph import IntentlogSaver

thread, writes_left = sys.argv[1], int(sys.argv[2])

def die_while_sending(self, *args):
    global writes_left
    prepared = prepare(self, *args)
    if (writes_left := writes_left - 1) == -1:
        os.kill(os.getpid(), signal.SIGKILL)
    return prepared

prepare, Outbox._prepare = Outbox._prepare, die_while_sending

def tool(name):
    def run(state):
        print(name, flush=True)
        return {"messages": AIMessage(name)}
    return name, run

builder = StateGraph(MessagesState).add_sequence([tool("charge"), tool("ship")])
agent = builder.add_edge(START, "charge").compile(IntentlogSaver())
config = {"configurable": {"thread_id": thread}}
started = agent.get_state(config).created_at
state = agent.invoke(None if started else {"messages": "buy"}, config, durability="sync")
print(*(message.text for message in state["messages"]), sep="+")
"""


@pytest.mark.slow
async def test_after_a_kill_at_any_write_a_new_process_resumes_and_repeats_no_saved_step(
    workspace, processes, new_saver
):
    program, saver = (sys.executable, "-c", KILLED), new_saver()
    for writes in range(100):
        thread = f"t{writes}"
        first = await processes.run(thread, str(writes), program=program, env=workspace.env)
        if first.code == 0:
            break
        assert first.code == -9
        saved = await saver.aget_tuple({"configurable": {"thread_id": thread}})
        finished = (
            [m.text for m in saved.checkpoint["channel_values"].get("messages", ())]
            if saved
            else []
        )
        finished += [getattr(w[2], "text", "") for w in saved.pending_writes] if saved else []
        *ran, result = (
            await processes.run(thread, "1000", program=program, env=workspace.env)
        ).out.split()
        assert result == "buy+charge+ship"
        assert ran == [name for name in ("charge", "ship") if name not in finished]
        if "ship" in first.out:
            assert "charge" not in ran
    assert writes > 8


OLD = """
from langgraph.checkpoint.sqlite import SqliteSaver

def saver():
    return SqliteSaver.from_conn_string("old.db")
"""


@pytest.mark.slow
async def test_the_copy_command_moves_threads_and_a_second_run_adds_only_what_is_new(
    workspace, processes, new_saver, tmp_path
):
    def config(thread):
        return {"configurable": {"thread_id": thread}, "metadata": {"user_id": f"user-{thread}"}}

    def history(agent, thread):
        return [state[:5] + state[6:7] for state in agent.get_state_history(config(thread))]

    async def copy():
        return (
            await processes.run("threads", "copy", "old:saver", "--agent", "bot", env=workspace.env)
        ).out

    (tmp_path / "old.py").write_text(OLD)
    with SqliteSaver.from_conn_string(str(tmp_path / "old.db")) as source:
        old, saver = graph(saver=source), new_saver()
        for thread, said in [("a", "use clock"), ("b", "use ask")]:
            old.invoke({"messages": said}, config(thread))
        assert await copy() == "Copied 8 checkpoints of 2 threads.\n"
        old.invoke({"messages": "yes"}, config("a"))
        assert await copy() == "Copied 3 checkpoints of 2 threads.\n"

        def check():
            new = graph(saver=saver)
            for thread in "ab":
                assert history(new, thread) == history(old, thread)
            assert thread_texts(saver.client, "a") == [
                *("user: use clock", "bot: clock({})", "bot: ok", "user: yes", "bot: ok")
            ]
            assert saver.client.threads.get("b").subject == "user-b"
            state = new.invoke(Command(resume="Yes."), config("b"))
            assert [message.text for message in state["messages"]] == ["use ask", "", "Yes.", "ok"]

        await asyncio.to_thread(check)
