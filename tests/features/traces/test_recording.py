"""Spans become threads, with each message and call recorded once, however they arrive."""

import asyncio
import json
import random
from uuid import uuid4

import pytest

from tests.support.api import http_to
from tests.support.records import WHY, assert_provable, listed
from tests.support.spans import (
    CONVERSATION,
    chat,
    conversation,
    held,
    request,
    said,
    span,
    text_of,
    tool,
)


@pytest.fixture
async def send(workspace):
    async with http_to(workspace.env) as http:

        async def send(*spans, **options):
            response = await http.post("/v1/traces", json=request(*spans), **options)
            assert response.status_code == 200, response.text
            return response.json()

        yield send


async def test_a_conversation_is_one_thread_with_its_calls_and_what_they_were_shown(log, send):
    for one in conversation(**{"user.id": "ann", "deployment.environment.name": "prod"}):
        assert await send(one) == {}
    assert await held(log) == (CONVERSATION, ['{"paid":  5}'])
    thread = await log.threads.get("t")
    assert (thread.subject, thread.labels, thread.episode_count) == ("ann", {"env": "prod"}, 1)
    first, used, *_, last = await listed(log.calls.list(thread.episode_id))
    assert (first.agent, first.model_call.model, first.model_call.seconds) == ("shop", "m", 1)
    assert (used.tool_call.request, used.tool_call.arguments) == (first.model_call.outputs[0], None)
    shown = (await log.calls.shown(last)).messages
    assert list(map(text_of, shown)) == [*CONVERSATION[:3], '{"paid":  5}', *CONVERSATION[3:-1]]
    assert len({message.node_id for message in shown}) == 8
    await log.threads.finish("t")
    await log.episode(thread.episode_id).wait_sealed()
    await assert_provable(log.episode(thread.episode_id))
    assert await send(*conversation("other")) == {}  # All in one request.
    assert await held(log, "other") == await held(log)


@pytest.mark.parametrize(
    "how", ["reversed", "at once", pytest.param("shuffled", marks=pytest.mark.slow)]
)
async def test_spans_may_come_twice_in_any_order_and_after_a_seal(log, send, how):
    for seed in range(20 if how == "shuffled" else 1):
        spans = conversation(thread := f"t{seed}")[::-1] * 2
        if how == "shuffled":
            random.Random(seed).shuffle(spans)
        if how == "at once":
            await asyncio.gather(*map(send, spans))
        for number, one in enumerate(spans):
            await send(one)
            if number == 2:
                await log.threads.finish(thread)
        segments, results = await held(log, thread)
        assert (sorted(segments), len(results)) == (sorted(CONVERSATION), 1), seed
        assert segments == CONVERSATION or how != "reversed"
        totals = await log.calls.totals(thread=thread)
        assert (totals.calls, totals.input_tokens) == (5, 40)


async def test_a_trimmed_history_a_retry_and_a_router_neither_lose_nor_double(log, send):
    yes, ok = said("user", "yes"), said("assistant", "ok")
    await send(chat([yes], error="Overloaded"))  # The user's turn is tried again, in a new trace.
    await send(chat([yes], ok))
    await send(chat([yes], ok))  # The model is shown no history.
    trace = uuid4().hex
    await send(chat([yes], said("assistant", "billing"), trace=trace))
    await send(chat([ok, yes], ok, trace=trace))
    expected = ["yes", "step failed: Overloaded", "ok", "yes", "ok", "yes", "billing", "ok"]
    assert (await held(log))[0] == expected


async def test_a_trace_names_the_thread_and_a_late_root_names_its_subject(log, send):
    root = span({"user.id": "ann", "session.id": "late"})
    about = {"trace": root["traceId"], "parent": root}
    await send(chat([said("user", "My secret")], said("assistant", "Kept"), thread=None, **about))
    await send(tool("lookup", "42", **about))
    await send(root)
    assert await held(log, root["traceId"]) == (["My secret", "Kept"], ["42"])
    await log.subjects.erase("ann", **WHY, wait="committed")
    assert await listed(log.calls()) == await listed(log.threads.list()) == []

    root = span({"user.id": "bob", "session.id": "early", "gen_ai.agent.name": "desk"})
    about = {"trace": root["traceId"], "parent": root}
    await send(chat([said("user", "Hi")], thread=None, **about), root)
    await send(tool("lookup", "43", **about))  # By itself, it names no conversation.
    assert await held(log, "early") == (["Hi"], ["43"])
    assert len(await listed(log.calls(subject="bob"))) == 2
    assert len(await listed(log.calls(agent="desk"))) == 1


async def test_what_was_erased_does_not_come_back_with_a_later_history(log, send):
    spans = conversation(**{"user.id": "ann"})
    await send(*spans[:3])
    episode = log.episode((await log.threads.get("t")).episode_id)
    prompt, asked, *_ = await listed(episode.segments())
    for one in (prompt, asked):
        await episode.erase(one, **WHY, wait="committed")
    await send(*spans[:4])
    assert (await held(log))[0] == [None, None, *CONVERSATION[2:4], "Be brief.", "yes", "ok"]

    await log.subjects.erase("ann", **WHY, wait="committed")
    rejected = (await send(spans[4], *conversation("other")))["partialSuccess"]
    assert (rejected["rejectedSpans"], "erased" in rejected["errorMessage"]) == ("1", True)
    assert [thread.key async for thread in log.threads.list()] == ["other"]


@pytest.mark.parametrize("wait", ["committed", "complete"])
async def test_a_span_that_names_nobody_is_rejected_once_its_trace_is_erased(log, send, wait):
    first = chat([said("user", "Hi")], more={"user.id": "ann"})
    again, late = (tool("lookup", "Her address", trace=first["traceId"]) for _ in range(2))
    await send(first)
    await send(again)
    await log.subjects.erase("ann", **WHY, wait=wait)
    assert (await send(again, late))["partialSuccess"]["rejectedSpans"] == "2"
    assert await listed(log.calls()) == await listed(log.threads.list()) == []


async def test_other_spans_are_stored_only_if_asked(log, send):
    query = span({"db.statement": "SELECT walrus"})
    await send(query)
    assert await listed(log.episodes()) == []
    for _ in range(2):
        await send(query, headers={"intentlog-other-spans": "store"})
    [node] = await listed(log.episode((await log.threads.get(query["traceId"])).episode_id).nodes())
    assert json.loads(node.content)["attributes"] == {"db.statement": "SELECT walrus"}


async def test_a_bad_span_is_rejected_alone_and_cut_messages_are_kept(log, send):
    cut = chat([], more={"gen_ai.input.messages": '[{"role": "user", "parts": [{"con'})
    bad = [
        chat([], thread="x" * 300),
        chat([], thread="intentlog:memories"),
        chat([]) | {"traceId": "0" * 32},
        chat([]) | {"attributes": 5},
    ]
    assert (await send(cut, *bad))["partialSuccess"]["rejectedSpans"] == "4"
    [note], _ = await held(log)
    assert note.endswith('[{"role": "user", "parts": [{"con')


async def test_many_calls_in_one_request_are_each_shown_their_own_history(log, send):
    history, spans = [], []
    for n in range(40):
        history.append(said("user", f"q{n}"))
        spans.append(chat(history, said("assistant", f"a{n}")))
        history.append(said("assistant", f"a{n}"))
    await send(*spans)
    texts = [f"{who}{n}" for n in range(40) for who in "qa"]
    assert (await held(log))[0] == texts
    calls = await listed(log.calls.list((await log.threads.get("t")).episode_id))
    for n in (0, 1, 22, 39):
        assert list(map(text_of, (await log.calls.shown(calls[n])).messages)) == texts[: 2 * n + 1]


async def test_import_reads_otlp_json_files(workspace, log, processes, tmp_path):
    lines = [request(one, span({})) for one in conversation()]
    (path := tmp_path / "traces.jsonl").write_text("\n".join(map(json.dumps, lines)))
    for added in (8, 0):
        done = await processes.run("import", path, "--json", env=workspace.env)
        [result] = done.json()
        assert (result["thread"], result["segments"], result["added"]) == ("t", 8, added)
        assert (result["status"], "5 describe no model" in done.err) == ("SEALED", True)
    assert (await held(log))[0] == CONVERSATION
    assert len(await listed(log.episodes())) == 1


async def test_a_span_that_comes_again_stays_in_the_thread_that_has_it(log, send):
    root = span({"session.id": "t"})
    about = {"trace": root["traceId"], "parent": root}
    early, late = tool("lookup", "42", **about), tool("lookup", "43", "c2", **about)
    first, second = (chat([said("user", "Hi")], thread=key, **about) for key in "tu")
    for spans in ([early], [first], [early], [early, root], [late], [second], [late]):
        assert await send(*spans) == {}
    results = [(await held(log, key))[1] for key in (root["traceId"], "t", "u")]
    assert (results, (await log.calls.totals()).calls) == ([["42"], ["43"], []], 4)
