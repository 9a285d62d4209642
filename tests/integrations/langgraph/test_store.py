"""The memory store, beside LangGraph's own `InMemoryStore`."""

import asyncio
import math
import time
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from intentlog import InvalidRequest, SubjectErased, SyncClient, TooLarge
from intentlog.features.documents import search
from intentlog.integrations.langgraph import IntentlogStore
from tests.features.state.manual_steps import share_index_with_api
from tests.integrations.agents import in_a_thread
from tests.support.records import WHY

LONG = "long " * 20

labels = st.sampled_from(["a", "ab", "é%"])
namespaces = st.lists(labels, min_size=1, max_size=3).map(tuple)
prefixes = st.lists(labels, max_size=2).map(tuple)
keys = st.sampled_from(["k", "K", ""])
numbers = st.sampled_from([0, 1, 1.0, 2.5, True, "2"])
plain = st.sampled_from([None, 1, "x", "\0", LONG, LONG + "!", [1, "x"], {"deep": 1}, {}])
values = st.fixed_dictionaries({"n": numbers}, optional={"other": plain})
orders = st.dictionaries(st.sampled_from(["$gt", "$gte", "$lt", "$lte"]), numbers, min_size=1)
equalities = st.dictionaries(st.sampled_from(["$eq", "$ne"]), plain, min_size=1)
filters = st.fixed_dictionaries({}, optional={"n": numbers | orders, "other": plain | equalities})
patterns = st.lists(labels | st.just("*"), max_size=2).map(tuple)
conditions = st.builds(MatchCondition, st.sampled_from(["prefix", "suffix"]), patterns)
puts = st.builds(PutOp, namespaces, keys, values | values | st.none(), st.none(), st.none())
reads = (
    st.builds(GetOp, namespaces, keys)
    | st.builds(SearchOp, prefixes, filters, st.just(100), st.just(0), st.none())
    | st.builds(
        ListNamespacesOp,
        st.lists(conditions, max_size=2).map(tuple),
        st.none() | st.integers(1, 3),
        st.integers(0, 5),
        st.integers(0, 2),
    )
)


@pytest.fixture
def store(new_client):
    return IntentlogStore(client=new_client(), agent="bot")


def comparable(result):
    """`InMemoryStore` orders namespaces by when they were first named, even by a read."""
    if isinstance(result, list) and result and not isinstance(result[0], tuple):
        return sorted(map(comparable, result), key=lambda item: item[0])
    return (result.namespace, result.key, repr(result.value)) if hasattr(result, "key") else result


@in_a_thread
@pytest.mark.slow
def test_it_answers_as_the_in_memory_store_does(new_client):
    client = new_client()

    @settings(max_examples=25)
    @given(st.lists(st.lists(puts | reads, min_size=2, max_size=10), min_size=2, max_size=5))
    def compare(batches):
        ours, theirs = IntentlogStore(client=client, collection=str(uuid4())), InMemoryStore()
        for ops in [*batches, [SearchOp((), limit=100)]]:
            for namespace in [name for name, items in theirs._data.items() if not items]:
                del theirs._data[namespace]  # It would still list one that has become empty.
            ops = sorted(ops, key=lambda op: not isinstance(op, ListNamespacesOp))
            assert list(map(comparable, ours.batch(ops))) == list(
                map(comparable, theirs.batch(ops))
            )

    compare()


@in_a_thread
def test_pages_keep_the_order_of_creation(store):
    store.batch([PutOp(("n",), str(n), {"n": n}) for n in range(30)])
    store.put(("n",), "3", {"n": 3, "changed": True})
    found = store.search(("n",), filter={"n": {"$gte": 2}}, limit=4, offset=1)
    assert [item.key for item in found] == ["3", "4", "5", "6"]
    assert found[0].updated_at > found[0].created_at


@in_a_thread
def test_search_returns_no_replaced_value_and_none_of_another_namespace(store):
    ann, bob = ("memories", "ann"), ("memories", "bob")
    for n in range(20):
        store.put(ann, "diet", {"text": f"allergic to peanuts {n}"})
    store.put(ann, "diet", {"text": "eats anything"})
    store.put(ann, "pet", {"text": "has a cat", "note": "peanuts"}, index=["text"])
    store.put(ann, "secret", {"text": "peanuts"}, index=False)
    store.put(ann, "snack", {"text": "likes peanuts"})
    store.put(ann, "gone", {"text": "peanuts peanuts"})
    store.delete(ann, "gone")
    store.put(bob, "diet", {"text": "allergic to peanuts"})
    found = store.search(ann, query="allergic to peanuts")
    assert [(item.key, item.score is not None) for item in found] == [
        *(("snack", True), ("diet", False), ("pet", False), ("secret", False))
    ]
    assert [item.namespace for item in store.search(("memories",), query="allergic", limit=1)] == [
        bob
    ]
    hits = store.client.search("peanuts", type="DOCUMENT")
    assert sorted(hit.text for hit in hits) == ["text: allergic to peanuts", "text: likes peanuts"]


@pytest.mark.slow
async def test_search_is_by_meaning_and_finds_one_in_a_large_namespace(deployment):
    def run():
        with SyncClient.from_env(deployment.env) as client:
            store = IntentlogStore(client=client)
            many = [
                PutOp(("a", "x"), str(n), {"text": f"invoice {n}", "n": n}) for n in range(1200)
            ]
            store.batch([*many, PutOp(("b",), "other", {"text": "He eats pizza."})])
            store.put(("a", "y"), "food", {"text": "She loves pasta and risotto."})
            client.wait_complete(client.open_episode(agent="a").append("last"))
            assert store.search(("a",), query="Italian cuisine")[0].key == "food"
            [one] = store.search(("a",), query="invoice", filter={"n": 1199})
            assert (one.key, one.score is not None) == ("1199", True)
            assert len(store.search(("a",), limit=2000)) == 1201

    async with deployment.serving(INTENTLOG_EMBEDDER="static"):
        await asyncio.to_thread(run)


@in_a_thread
def test_a_memory_expires_unless_it_is_read(store):
    for key in ("read", "peeked"):
        store.put(("n",), key, {"v": 1}, ttl=3 / 60)
    time.sleep(1.6)
    assert store.get(("n",), "read")
    assert store.get(("n",), "peeked", refresh_ttl=False)
    time.sleep(1.6)
    assert [item.key for item in store.search(("n",))] == ["read"]
    assert store.get(("n",), "peeked") is None


@in_a_thread
def test_a_memory_has_its_history_its_author_and_the_runs_subject(store):
    def remember(state, store):
        store.put(("users", "ann"), "diet", {"text": state["messages"][-1].text})

    agent = StateGraph(MessagesState).add_node(remember).add_edge(START, "remember")
    run = {"metadata": {"user_id": "ann", "intentlog_agent": "intake"}, "tags": ["env:prod"]}
    agent.compile(store=store).invoke({"messages": "vegan"}, run)
    assert [
        item.key for item in store.find(subject="ann", labels={"env": "prod"}, query="vegan")
    ] == ["diet"]
    store.put(("users", "ann"), "diet", {"text": "vegetarian"})  # Outside a run, it stays hers.
    store.delete(("users", "ann"), "diet")
    store.put(("users", "ann"), "diet", {"text": "anything"})
    store.put(("team",), "hours", {"text": "nine"})
    history = store.history(("users", "ann"), "diet")
    assert [(v.version, v.author, v.value and v.value["text"]) for v in history] == [
        *(
            (1, "intake", "vegan"),
            (2, "bot", "vegetarian"),
            (3, "bot", None),
            (4, "bot", "anything"),
        )
    ]

    store.client.subjects.erase("ann", **WHY, wait="committed")
    assert store.history(("users", "ann"), "diet") == []
    assert store.list_namespaces() == [("team",)]
    with pytest.raises(SubjectErased):
        agent.compile(store=store).invoke({"messages": "vegan"}, run)
    assert store.erase(("team",), "hours", **WHY) == 1
    assert store.search(()) == []


@in_a_thread
def test_what_cannot_be_stored_or_asked_is_refused(store):
    for value in ({"v": math.nan}, {"v": object()}, {"v": "\ud800"}):
        with pytest.raises(InvalidRequest):
            store.put(("n",), "k", value)
    with pytest.raises(TooLarge):
        store.put(("n",), "k", {"v": "x" * (1 << 20)})
    with pytest.raises(InvalidRequest, match="operators"):
        store.search(("n",), filter={"v": {"$like": "x"}})
    assert store.search(()) == []


async def test_racing_writers_give_each_version_its_own_number(new_client):
    stores = [IntentlogStore(client=new_client(), subject=lambda _, n=n: f"s{n}") for n in range(4)]
    await asyncio.gather(*(s.aput(("n",), "k", {"v": v}) for v, s in enumerate(stores * 5)))
    history = await stores[0].ahistory(("n",), "k")
    assert [version.version for version in history] == list(range(1, 21))
    assert (await stores[0].aget(("n",), "k")).value == history[-1].value


@pytest.mark.slow
async def test_a_value_that_is_replaced_while_a_search_waits_for_the_index_is_not_returned(
    deployment, monkeypatch
):
    # So that the search waits for the index, however slow the write is.
    monkeypatch.setattr(search, "_INDEX_WAIT_SECONDS", 5)
    await share_index_with_api(deployment, monkeypatch)
    async with deployment.serving(["api", "worker"]):
        with SyncClient.from_env(deployment.env) as client:
            store = IntentlogStore(client=client)
            await store.aput(("a",), "k", {"text": "old"})
            searching = asyncio.create_task(store.asearch(("a",), query="old"))
            await asyncio.sleep(0.3)
            await store.aput(("a",), "k", {"text": "new"})
            assert [item.value for item in await searching] == [{"text": "new"}]
