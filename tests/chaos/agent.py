"""A LangGraph agent that runs on intentlog. On SIGTERM it ends its turn, and stops.

python -m tests.chaos.agent JOURNAL RUN_NUMBER

Each customer has a thread, a memory and a traced thread, and every second one is erased when its
talk ends. `checker/agents.py` has the format of the journal.
"""

import itertools
import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import httpx
from langchain_core.language_models import FakeListChatModel
from langgraph.graph import START, MessagesState, StateGraph

from intentlog import SyncClient
from intentlog.integrations.langchain import IntentlogHandler
from intentlog.integrations.langgraph import IntentlogSaver, IntentlogStore
from tests.support.spans import chat, request, said

_FOR_EVER = 1e6
_TURNS = 6
_PAUSE_SECONDS = 0.2


def reply(state, config, store):
    said, customer = state["messages"][-1].text, config["metadata"]["user_id"]
    store.put((customer,), "last", {"said": said.replace("<", "<kept ")})
    model = FakeListChatModel(responses=[said.replace("<", "<answer ")])
    return {"messages": model.invoke(state["messages"])}


def export_spans(customer, texts):
    """Send the turn as a span too, with its whole history, and again until it is answered twice."""
    *shown, output = [
        said("assistant" if "<answer" in text else "user", text.replace("<", "<traced "))
        for text in texts
    ]
    body = request(chat(shown, output, thread=f"traced-{customer}", more={"user.id": customer}))
    url, headers = (
        f"{os.environ['INTENTLOG_URL']}/v1/traces",
        {"authorization": f"Bearer {os.environ['INTENTLOG_TOKEN']}"},
    )
    answered = 0
    while answered < 2:
        with suppress(httpx.TransportError):
            response = httpx.post(url, json=body, headers=headers, timeout=30, verify=False)
            assert response.status_code in (429, 502, 503) or response.json() == {}, response.text
            answered += response.is_success
        time.sleep(0.05)


def main(journal, run):
    def note(event, **fields):
        with journal.open("a") as file:  # A line that a kill has torn ends here.
            file.write("\n" + json.dumps({"event": event, **fields}))

    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    with SyncClient.from_env(timeout=_FOR_EVER) as log:
        handler = IntentlogHandler(client=log, timeout=_FOR_EVER)
        builder = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
        agent = builder.compile(IntentlogSaver(client=log), store=IntentlogStore(client=log))
        print("serving", flush=True)
        # A new process goes on with the last customer, unless that one was done with.
        ended = journal.read_text().count('"event": "ended"') if journal.exists() else 0
        for number in itertools.count(ended):
            customer = f"customer-{number}"
            config = {"configurable": {"thread_id": customer}, "metadata": {"user_id": customer}}
            for turn in range(_TURNS):
                if stopping.wait(_PAUSE_SECONDS):
                    handler.flush()
                    return
                text = f"<{customer} {run}.{turn}>"
                state = agent.invoke({"messages": text}, config | {"callbacks": [handler]})
                texts = [message.text for message in state["messages"]]
                export_spans(customer, texts)
                note("turn", customer=customer, said=text, state=texts)
            handler.flush()
            note("ended", customer=customer)
            if number % 2 == 0:
                log.subjects.erase(customer, authority="chaos", request_id="r", wait="committed")
                note("erased", customer=customer)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
