"""The plugin's fixtures, used as a team's own tests would use them."""

import os
from contextlib import ExitStack

import httpx
import pytest

from intentlog import (
    Client,
    Forbidden,
    InvalidRequest,
    NotComplete,
    OutcomeUnknown,
    SyncClient,
    Unavailable,
)
from intentlog.protocol.scopes import SCOPES
from intentlog.stores.postgres import tokens
from intentlog.testing.faults import Faults
from intentlog.testing.injector import HTTP_WRITE
from tests.support.deployment import eventually
from tests.test_docs import prose

pytestmark = pytest.mark.slow

ERASURE = {"authority": "GDPR", "request_id": "r-1"}
both_transports = pytest.mark.parametrize(
    (), [pytest.param(marks=pytest.mark.intentlog(transport=t), id=t) for t in ("queue", "http")]
)


@pytest.fixture
def episode(intentlog_client, intentlog_settle):
    opened = intentlog_client.open_episode(agent="tester")
    intentlog_settle()
    return opened


@pytest.fixture
def scopes_of_token(intentlog_env, intentlog_service, processes):
    async def scopes():
        listed = (await processes.run("token", "list", "--json", env=intentlog_service)).json()
        token_id = tokens.id_of(intentlog_env["INTENTLOG_TOKEN"])
        return next(token["scopes"] for token in listed if token["token_id"] == token_id)

    return scopes


def texts(episode):
    return [segment.text for segment in episode.segments()]


async def test_the_default_scopes_are_those_that_the_guide_names(scopes_of_token):
    named = prose("docs/guides/test-your-code.md").split("six scopes:")[1].split(".")[0]
    assert await scopes_of_token() == named.split("`")[1::2] == list(SCOPES[:-1])


@pytest.mark.intentlog(scopes=["read"], transport="http")
class TestMarkers:
    def test_a_class_chooses_the_scopes(self, intentlog_client):
        assert list(intentlog_client.episodes()) == []
        with pytest.raises(Forbidden):
            intentlog_client.open_episode(agent="tester")

    @pytest.mark.intentlog(scopes=["write", "operate"])
    async def test_the_nearest_marker_wins_for_each_argument(self, scopes_of_token, intentlog_env):
        assert await scopes_of_token() == ["write", "operate"]
        assert "INTENTLOG_QUEUE_URL" not in intentlog_env | os.environ


def test_another_token_is_of_the_same_workspace(episode, intentlog_env, intentlog_token):
    with SyncClient(intentlog_env["INTENTLOG_URL"], intentlog_token("read")) as reader:
        assert [info.episode_id for info in reader.episodes()] == [episode.id]
    with pytest.raises(InvalidRequest, match="one or more of these scopes: read, write"):
        intentlog_token("admin")


async def test_status_runs_with_the_services_settings(intentlog_service, processes):
    status = (await processes.run("status", "--json", env=intentlog_service)).json()
    assert len(status["workers"]) == 1


@both_transports
@pytest.mark.parametrize(("key", "copies"), [("charge-1", 1), (None, 2)])
async def test_a_write_whose_replies_are_lost_commits_and_only_a_key_makes_its_retry_safe(
    episode, intentlog_faults, key, copies
):
    with intentlog_faults.lose_replies():
        with pytest.raises(OutcomeUnknown):
            episode.append("Charged.", key=key, timeout=0.5)
        await eventually(lambda: intentlog_faults.replies_lost)
        assert texts(episode) == ["Charged."]
    episode.append("Charged.", key=key)
    assert texts(episode) == ["Charged."] * copies


@both_transports
def test_the_client_recovers_from_one_lost_reply(episode, intentlog_faults):
    with intentlog_faults.lose_replies(limit=1):
        episode.append("Once.")
    assert (intentlog_faults.replies_lost, texts(episode)) == (1, ["Once."])


def test_the_reply_to_an_upload_can_be_lost(episode, intentlog_faults):
    with intentlog_faults.lose_replies(), pytest.raises(OutcomeUnknown):
        episode.attach(b"x" * 1_000_000, key="file")
    [stored] = episode.nodes()
    assert episode.attach(b"x" * 1_000_000, key="file").node_id == stored.node_id


def test_the_reply_to_a_subjects_erasure_can_be_lost(intentlog_client, intentlog_faults):
    episode = intentlog_client.open_episode(agent="tester", subject="customer-7")
    episode.append("A secret.")
    with intentlog_faults.lose_replies(), pytest.raises(Unavailable):
        intentlog_client.subjects.erase("customer-7", **ERASURE)
    assert texts(episode) == [None]


def test_every_route_that_writes_to_a_workspace_can_lose_its_reply(intentlog_env):
    paths = httpx.get(f"{intentlog_env['INTENTLOG_URL']}/openapi.json").json()["paths"]
    posts = {path: methods["post"] for path, methods in paths.items() if "post" in methods}

    def only_reads_or_operates(route):
        return any({"read", "operate"} & set(*one.values()) for one in route["security"])

    writes = {path for path, route in posts.items() if not only_reads_or_operates(route)}
    matched = {path for path in posts if HTTP_WRITE.match(f"POST {path} HTTP/1.1".encode())}
    assert matched == writes - {"/v1/opaque-key"}  # It needs `write`, and stores nothing.


@both_transports
@pytest.mark.parametrize("store", ["s3", "postgres", "redis"])
def test_a_write_waits_for_a_paused_store_and_then_lands_once(
    episode, intentlog_client, intentlog_faults, intentlog_settle, store
):
    with intentlog_faults.pause(store):
        with pytest.raises(OutcomeUnknown):
            episode.append("Late.", timeout=0.5)
        if store == "postgres":
            with SyncClient.from_env(timeout=0.5) as impatient, pytest.raises(Unavailable):
                list(impatient.episodes())
        else:
            assert [info.segment_count for info in intentlog_client.episodes()] == [0]
    intentlog_client.flush()  # It may not have got as far as sending the write.
    intentlog_settle()
    assert texts(episode) == ["Late."]


def test_a_paused_index_holds_up_only_search(
    episode, intentlog_client, intentlog_faults, intentlog_settle
):
    with intentlog_faults.pause("qdrant"):
        episode.append("A walrus.", key="note")
        with pytest.raises(NotComplete):
            episode.append("A walrus.", key="note", wait="complete", timeout=1)
        assert texts(episode) == ["A walrus."]
        with pytest.raises(TimeoutError, match=r"0 s: qdrant is paused; writes to index: 1\."):
            intentlog_settle(timeout=0)
    intentlog_settle()
    assert [hit.text for hit in intentlog_client.search("walrus")] == ["A walrus."]


@pytest.mark.intentlog(transport="http")
async def test_settling_names_writes_in_flight(episode, intentlog_faults, intentlog_settle):
    def names_them():
        with pytest.raises(TimeoutError) as unsettled:
            intentlog_settle(timeout=0)
        return "HTTP writes to answer: 1; entries in the queue: 1" in str(unsettled.value)

    with intentlog_faults.pause("s3"):
        episode.submit("Waiting.")
        await eventually(names_them)


async def test_settling_covers_indexing_seals_and_erasures(
    intentlog_faults, intentlog_settle_async
):
    async with Client.from_env() as log:
        episode = await log.open_episode(agent="tester")
        secret = await episode.append("A secret walrus.")
        await episode.append("A public walrus.")
        await episode.finish()
        await intentlog_settle_async()
        assert (await episode.info()).status == "SEALED"
        assert len(await log.search("walrus")) == 2

        with intentlog_faults.pause("qdrant"):
            await episode.erase(secret, wait="committed", **ERASURE)
            with pytest.raises(TimeoutError, match="erasures to complete: 1"):
                await intentlog_settle_async(timeout=0)
        await intentlog_settle_async()
        report = await episode.erase(secret, dry_run=True, **ERASURE)
        assert (report.nodes_erased, report.open_erasures) == (1, 0)


def test_settling_does_not_wait_for_a_person(episode, intentlog_settle):
    episode.raise_gate({"action": "pay"})
    episode.finish()
    intentlog_settle()
    assert episode.info().status != "SEALED"


def test_a_fault_of_an_ended_test_neither_starts_nor_ends_another(
    intentlog_faults, intentlog_settle, _intentlog_remote
):
    ended = Faults(_intentlog_remote)
    with ExitStack() as abandoned:
        abandoned.enter_context(ended.pause("s3"))
        ended.close()
        with intentlog_faults.pause("s3"):
            abandoned.close()
            with pytest.raises(TimeoutError, match="s3 is paused"):
                intentlog_settle(timeout=0)
    with pytest.raises(RuntimeError, match="its test has ended"), ended.lose_replies():
        pass


def test_misused_faults_are_refused(intentlog_faults):
    with pytest.raises(ValueError, match="Choose from s3, postgres, redis, qdrant"):
        intentlog_faults.pause("minio")
    with pytest.raises(ValueError, match="from 1 up"):
        intentlog_faults.lose_replies(limit=0)
    pause = intentlog_faults.pause
    with pause("s3"), pytest.raises(RuntimeError, match="already in effect"), pause("s3"):
        pass
