"""Put a marker in every free-text field, erase it, and check that none remains.

If this fails for a new field, either send it in `write_everything`, and make whatever keeps it a
step in `recovery.erasure`, or list it in `fields.PERMANENT` and in docs/reference/erasure.md.
"""

from pathlib import Path
from secrets import token_hex
from uuid import UUID, uuid4

import httpx
import msgspec
import pytest

from intentlog.api.event_stream import HEARTBEAT
from intentlog.coordinator.worker import Worker
from intentlog.features.calls.rules import RecordModelCall, RecordToolCall
from intentlog.features.checkpoints.reads import HideThread
from intentlog.features.checkpoints.rules import SaveCheckpoint
from intentlog.features.collections.reads import DocumentErasure
from intentlog.features.documents.content import Value
from intentlog.features.documents.rules import PutDocument
from intentlog.features.gates.rules import DecideGate, RaiseGate
from intentlog.features.sessions.model import Item
from intentlog.features.sessions.rules import AddItems
from intentlog.features.state.jobs.holds import process_holds
from intentlog.features.state.model.justification import Action, Cited, Why
from intentlog.features.state.model.ops import DeleteOp, SetOp, TakeOp
from intentlog.features.state.model.queries import Amendment, NewDraft
from intentlog.features.state.rules.events import FieldChange, Packet, SourceEvent
from intentlog.features.state.rules.guard.policies import Policy
from intentlog.features.state.rules.messages import Message
from intentlog.features.state.rules.operations import Govern, Ingest, MakeCommit, Review
from intentlog.features.state.rules.verbs import (
    actors,
    branches,
    entries,
    governance,
    proposals,
    writes,
)
from intentlog.features.subjects.reads import SubjectQuery
from intentlog.features.threads.model import MessageKey
from intentlog.features.threads.rules import AddMessageContext, AddMessageData, AppendMessage
from intentlog.protocol.operations.append import Append
from intentlog.protocol.operations.codicil import AddCodicil
from intentlog.protocol.operations.consult import Consult, Transcript, Utterance
from intentlog.protocol.operations.context import AddContext
from intentlog.protocol.operations.finish import Finish
from intentlog.protocol.operations.open import Open
from intentlog.protocol.operations.signal import AddSignal
from intentlog.protocol.operations.transaction import Transaction
from intentlog.protocol.views import BulkErasureRequest
from intentlog.protocol.wire import EpisodeKey, HttpEntry, Intent, Receipt, Upload, WriteRequest
from intentlog.recovery.report import Report
from tests.erasure.scan import dump_stores, encodings_of
from tests.erasure.text_fields import (
    PERMANENT,
    PERMANENT_FIELDS,
    Markers,
    bodies,
    text_fields,
    text_parameters,
)
from tests.features.state.manual_steps import share_index_with_api
from tests.support.api import http_to, operations
from tests.support.deployment import eventually, intent
from tests.support.records import WHY
from tests.support.threads import MODEL_CALL, TIMES, TOOL_CALL

encode = msgspec.json.encode

# The markers of this group go with the episode. All others go with the node that has them.
EPISODE = "episode"
COLLECTION = {"collection": Markers().text("PutDocument.collection", "record")}
DOCUMENT = {
    "namespace": [Markers().text("PutDocument.namespace", "record")],
    "id": Markers().text("PutDocument.id", "record"),
}
# What a read needs beside its defaults.
ASKED = {
    "/v1/search": [{"query": "zq"}],
    "/v1/state/attune": [{"agent": "bob"}],
    "/v1/state/dry-run": [
        {"why": Why("to see"), "change": writes.Write((SetOp("/side", 1),)), "agent": "bob"}
    ],
    **dict.fromkeys(
        (
            "/v1/threads/get",
            "/v1/threads/last-erasure",
            "/v1/checkpoints/read",
            "/v1/sessions/items",
        ),
        ({"thread": Markers().text("Open.thread", EPISODE)},),
    ),
    "/v1/threads/messages": [{"thread_id": UUID(int=0), "refs": []}],
    "/v1/threads/used-keys": [{"threads": [], "episodes": []}],
    "/v1/threads/missing": [{"thread": "t", "source": "s", "refs": []}],
    "/v1/threads/nodes": [{"nodes": []}],
    "/v1/subjects/episodes": [{"subject": Markers().text("Open.subject", EPISODE)}],
    **dict.fromkeys(("/v1/documents/search", "/v1/documents/namespaces"), (COLLECTION,)),
    **dict.fromkeys(("/v1/documents/get", "/v1/documents/history"), (COLLECTION | DOCUMENT,)),
    **dict.fromkeys(("/v1/collections/list", "/v1/collections/current"), (COLLECTION,)),
    "/v1/collections/get": [COLLECTION | {"id": DOCUMENT["id"]}],
    "/v1/collections/search": [COLLECTION | {"query": "zq"}],
    "/v1/state/reckon": [{"agent": "bob"}],
    "/v1/state/preview": [{"source": "side"}, {"source": "main", "into": "side"}],
    "/v1/state/diff": [{}, {"before": str(UUID(int=0))}, {"before": "side"}],
}
PROOFS = {"/v1/episodes/{episode_id}/proof", "/v1/episodes/{episode_id}/proof/{node_id}"}
NEED_A_SEALER = {
    "/v1/episodes/{episode_id}/proposal",
    "/v1/subjects/receipts/{erasure_id}",
    *PROOFS,
}


class Caller(Markers):
    """Writes to one episode over HTTP, as a client in any language could."""

    def __init__(self, http):
        super().__init__()
        self.http, self.episode_id = http, uuid4()
        self.receipts, self.commit_ids, self.draft_ids, self.erasure_ids = [], [], [], []

    def intent(self, operation):
        key = lambda text: f"{text} {uuid4()}"  # noqa: E731
        key = None if getattr(operation, "thread", None) else key
        id_ = None if key else uuid4()
        return self.filled(Intent, id=id_, v=1, episode=self.episode_id, op=operation, key=key)

    async def send(self, kind, content=None, *, refused=None, **given):
        if kind.takes_content:
            text = self.text(f"{kind.__name__}.content")
            content = encode(content(text) if content else text)
        raw = lambda _: msgspec.Raw(encode(self.intent(self.filled(kind, **given))))  # noqa: E731
        entry = self.filled(HttpEntry, intent=raw, content=lambda _: content or b"")
        [answer] = (await self.post("/v1/intents", WriteRequest([entry])))["answers"]
        assert answer.get("problem", {}).get("code") == refused, answer
        return None if refused else self._kept(answer["receipt"])

    async def commit(self, change, kind=MakeCommit, *, refused=None, draft=None, **why):
        def message(text):
            return Message(self.why(text, **why), change, token_hex(16), draft)

        if receipt := await self.send(kind, message, refused=refused):
            self.commit_ids.append(receipt.node_id)
        return receipt

    def why(self, text="", **given):
        actions = (self.filled(Action),)
        return self.filled(Why, intent=lambda own: f"{own} {text}", actions=actions, **given)

    def set(self, path="/{0}/{0}"):
        return self.filled(SetOp, path=path.format)

    def write(self, *ops, branch="main"):
        on = {"branch": branch, "base": branch}
        return self.filled(writes.Write, ops=ops, read=lambda text: [f"/{text}"], **on)

    async def attach(self):
        said = encode(self.filled(Upload))
        response = await self.http.post(
            f"/v1/episodes/{self.episode_id}/attachments",
            content=self.text("an attachment"),
            headers={"intentlog-upload": said},
        )
        assert response.status_code == 200, response.text
        return self._kept(response.json())

    async def request(self, method, path, **options):
        """Read a stream of events only until it has caught up."""
        async with self.http.stream(method, path, **options) as response:
            content = b""
            async for chunk in response.aiter_bytes():
                if (content := content + chunk).endswith(HEARTBEAT):
                    break
        return httpx.Response(response.status_code, content=content)

    async def post(self, path, body):
        response = await self.http.post(path, content=encode(body))
        assert response.status_code == 200, response.text
        return response.json()

    def _kept(self, receipt):
        self.receipts.append(msgspec.convert(receipt, Receipt))
        return self.receipts[-1]


async def write_everything(deployment, caller):
    async with deployment.serving(["worker"]):
        caller.group = EPISODE
        await caller.send(Open, agent="ann")
        # An opening with a key cannot be a thread's, so this one is refused. No store may keep it.
        opening = caller.filled(Open, agent="ann")
        keyed = caller.filled(Intent, v=1, episode=uuid4(), op=opening)
        [answer] = (await caller.post("/v1/intents", {"entries": [{"intent": keyed}]}))["answers"]
        assert answer["problem"]["code"] == "rule_violation"
        await caller.post("/v1/opaque-key", caller.filled(EpisodeKey))
        await write_drafts(caller)
        caller.group = "record"
        await write_the_record(caller)
        await write_the_thread(caller)
        await write_a_transaction(caller)
        caller.group = "state"
        await write_the_state(deployment, caller)

    caller.group = EPISODE
    await deployment.dead_letter(caller.episode_id, caller.text("a dead letter").encode())
    # Its refusal quotes the path, and nobody reads it.
    missing = writes.Write((DeleteOp(f"/{caller.text('an unread refusal')}"),))
    message = Message(caller.why(), missing, token_hex(16))
    await deployment.enqueue((intent(caller.episode_id, "commit"), encode(message)))
    await Worker(deployment.stores).run_once()

    await caller.post("/v1/checkpoints/hide-thread", caller.filled(HideThread, keep_latest=True))
    for kind in ("threads", "subjects"):
        erasure = await caller.post(f"/v1/{kind}/erase", caller.filled(BulkErasureRequest, **WHY))
        caller.erasure_ids.append(erasure["erasure_id"])
    await caller.post("/v1/collections/erase", caller.filled(DocumentErasure, **WHY))
    await caller.post("/v1/subjects/reopen", caller.filled(SubjectQuery))
    async with deployment.serving(["worker"]):
        await caller.post("/v1/intents", {"entries": [{"intent": caller.intent(Finish())}]})
        await send_markers_in_reads(caller)
        caller.group = "record"
        await caller.send(AddCodicil)


async def write_drafts(caller):
    for given in ({"ops": (caller.set(),), "entry": None}, {}):
        draft = caller.filled(
            NewDraft, id=uuid4(), episode_id=caller.episode_id, why=caller.why(), **given
        )
        await caller.post("/v1/state/drafts", draft)
        caller.draft_ids.append(draft.id)
    amendment = caller.filled(Amendment, draft=caller.draft_ids[0], ops=(caller.set(),), after=1)
    await caller.post("/v1/state/drafts/amend", amendment)


async def write_the_record(caller):
    await caller.send(Append)
    await caller.send(AddContext, type="retrieval")
    await caller.send(AddSignal)
    await caller.attach()

    def transcript(text):
        prompt = lambda own: f"{own} {text}"  # noqa: E731
        return caller.filled(Transcript, prompt=prompt, exchanges=[caller.filled(Utterance)])

    await caller.send(Consult, transcript, consulted_agent="bob")
    gate = await caller.send(RaiseGate)
    await caller.send(DecideGate, gate_id=gate.node_id, decision="approved")


async def write_the_thread(caller):
    def key(**more):
        return MessageKey(uuid4(), "test", uuid4(), **more)

    await caller.send(AppendMessage, message=(said := key()))
    await caller.send(AddMessageContext, type="tool_output", message=key())
    await caller.send(AddMessageData, message=key(), needs=(said.ref,))
    await caller.send(SaveCheckpoint, namespace=uuid4())
    await caller.send(AddItems, lambda text: [Item(said.ref, {text: text})])
    await caller.send(
        RecordModelCall, lambda text: MODEL_CALL | {"call": TIMES | {"error.type": text}}
    )
    await caller.send(RecordToolCall, lambda text: TOOL_CALL | {"gen_ai.tool.name": text})
    await caller.send(PutDocument, lambda text: Value({text: text}, text))


async def write_a_transaction(caller):
    text = caller.text("Transaction.content")
    put = caller.filled(PutDocument, namespace=())
    document = encode(Value({text: text}, text, [f"{text} in a chunk"], [[1, 0]]))
    writes = [{"episode": caller.episode_id, "op": put, "content": document}]
    leader = Intent(1, caller.episode_id, caller.filled(Transaction), uuid4())
    body = {"entries": [{"intent": leader, "content": encode(writes)}]}
    [answer] = (await caller.post("/v1/intents", body))["answers"]
    caller._kept(*answer["receipt"]["details"]["receipts"])


async def write_the_state(deployment, caller):
    commit, filled, write = caller.commit, caller.filled, caller.write

    def event(text):
        change = filled(FieldChange)
        return filled(SourceEvent, nonce=token_hex(16), change=change, data=lambda t: {t: text})

    cited = Cited(caller.episode_id, (await caller.send(Ingest, event)).node_id)
    first = await commit(write(caller.set(), caller.set("/objects/{0}")), evidence=(cited,))

    def packet(text):
        given = {"trigger": cited, "at": first.node_id, "nonce": token_hex(16)}
        return filled(Packet, constraints=lambda own: [own, text], **given)

    await caller.send(Review, packet)
    target = caller.text("SetOp.path")
    await commit(filled(proposals.Propose, patches=lambda t: {target: {t: t}}), evidence=(cited,))

    gone = filled(DeleteOp, path="/{0}".format)
    clash = filled(TakeOp, path="/{0}".format, side="theirs")
    await commit(write(SetOp(gone.path, 1)))
    await commit(branches.CreateBranch("side"))
    await commit(write(gone, SetOp(clash.path, 1)))
    await commit(write(SetOp(clash.path, 2), caller.set("/side/{0}"), branch="side"))
    await commit(branches.Merge("side", resolutions=(clash,)), needs_approval=True)
    await commit(branches.Merge("side", resolutions=(clash,)))
    await commit(writes.Promote((caller.set("/drafted/{0}"),), "main"), draft=uuid4())

    entry = await commit(filled(entries.WriteEntry))
    await commit(filled(entries.Supersede, entry_id=entry.node_id))
    await commit(filled(actors.Register))
    policy = filled(Policy, effect="allow", paths=lambda t: [f"/{t}"], when=lambda t: {"exists": t})
    await commit(governance.ProposePolicy("rule", policy), Govern)

    await commit(write(caller.set("/entries/{0}")), refused="denied")
    await commit(write(DeleteOp(f"/{target}/{target}/none")), refused="unknown_path")
    stale = writes.Write((SetOp(clash.path, 3),), base=str(first.node_id))
    await commit(stale, refused="stale_read")

    # A hold that is approved too late, so that its message would name the path.
    held = await commit(write(caller.set("/late/{0}")), needs_approval=True)
    await process_holds(deployment.stores, Report())
    await commit(write(SetOp(f"/late/{target}", 0)))
    hold = (await caller.http.get(f"/v1/state/commits/{held.node_id}")).json()["hold"]
    approval = intent(hold["episode_id"], "decide", gate_id=hold["gate_id"], decision="approved")
    await caller.post("/v1/intents", {"entries": [{"intent": approval}]})
    await process_holds(deployment.stores, Report())
    hold = (await caller.http.get(f"/v1/state/commits/{held.node_id}")).json()["hold"]
    assert hold["outcome"] == "stale"


def read_routes():
    """Yield each route that changes nothing, with its body's type."""
    for (method, route), operation in operations().items():
        scopes = {scope for one in operation["security"] for some in one.values() for scope in some}
        if method == "GET" or "read" in scopes:
            yield method, route, operation, bodies()[method, route]


def paths_to(route, caller):
    ids = {
        "node_id": [receipt.node_id for receipt in caller.receipts],
        "intent_id": [receipt.intent_id for receipt in caller.receipts],
        "commit_id": caller.commit_ids,
        "draft_id": caller.draft_ids,
        "erasure_id": caller.erasure_ids,
    }
    route = route.replace("{episode_id}", str(caller.episode_id))
    name = next((name for name in ids if f"{{{name}}}" in route), None)
    return [route.format(**{name: one}) for one in ids[name]] if name else [route.format()]


async def send_markers_in_reads(caller):
    """Put markers in the parameters of reads too. Most of these find nothing, or are refused."""
    for method, route, operation, body in read_routes():
        path = paths_to(route, caller)[0]
        for name in text_parameters(operation):
            if f"?{name}" not in PERMANENT_FIELDS:
                await caller.request(method, path, params={name: caller.text(f"?{name}")})
        for name, value in caller.examples(body) if body else ():
            asked = ASKED.get(route, [{}])[0] | {name: value}
            response = await caller.request(method, path, content=encode(asked))
            assert response.status_code < 500, (route, name, response.text)


async def read_everything(caller):
    """Return all that the read routes answer, and the routes that answered with a success."""
    said, served = {}, set()
    for method, route, operation, body in read_routes():
        asked = [{"content": encode(one)} for one in ASKED.get(route, [{}])] if body else [{}]
        if body and "ref" in body.__struct_fields__:
            asked += [{"json": {"ref": str(one)}} for one in caller.commit_ids[1::3]]
        for parameter in operation.get("parameters", ()):
            if parameter["in"] == "query" and parameter["required"]:
                name, prefixes = parameter["name"], [caller.episode_id.hex[:8]]
                values = prefixes if name == "prefix" else parameter["schema"]["enum"]
                asked = [{"params": {name: one}} for one in values]
        for path in paths_to(route, caller):
            for options in asked:
                response = await caller.request(method, path, **options)
                assert response.status_code < 500, (path, response.text)
                served |= {route} if response.status_code == 200 else set()
                said[route] = said.get(route, b"") + response.content
    return said, served


async def leaks(deployment, caller, logs):
    """Return the places that have each marker."""
    said, _ = await read_everything(caller)
    found = {}
    for place, data in (said | await dump_stores(deployment, logs)).items():
        for field in caller.found_in(data, encodings_of):
            found.setdefault(field, []).append(place)
    return found


async def erase(deployment, caller, node_ids):
    erasing = (intent(caller.episode_id, "erase", node_id=one, **WHY) for one in node_ids)
    await deployment.enqueue(*erasing)
    await Worker(deployment.stores).run_once()

    async def is_complete():
        await deployment.sweep()
        await deployment.index_all()
        sql = "SELECT count(*) > 0 AND count(*) = count(completed_at) FROM intentlog.erasures"
        return await deployment.value(sql)

    await eventually(is_complete, 120)


@pytest.fixture
async def deployment(deployment, monkeypatch):
    return await share_index_with_api(deployment, monkeypatch)


def test_the_docs_list_what_is_permanent_and_it_all_exists():
    page = (Path(__file__).parents[2] / "docs/reference/erasure.md").read_text()
    assert [what for what in PERMANENT if f"\n| {what} | " not in page] == []
    assert PERMANENT_FIELDS - text_fields() == set()


@pytest.mark.slow
@pytest.mark.timeout(900)  # It makes a few thousand requests.
async def test_no_marker_remains_after_its_node_or_episode_is_erased(deployment, capfd):
    async with deployment.serving(["api"]), http_to(deployment.env) as http:
        caller = Caller(http)
        await write_everything(deployment, caller)
        marked = {field for _, field in caller.fields.values()}
        assert text_fields() - marked - PERMANENT_FIELDS == set(), "are neither sent nor permanent"

        await deployment.index_all()
        said, served = await read_everything(caller)
        assert {route for _, route, _, _ in read_routes()} - served <= NEED_A_SEALER
        stored = await dump_stores(deployment)
        for place in ("s3", "postgres", "redis"):
            assert caller.found_in(stored[place], encodings_of), (
                f"the scan finds nothing in {place}"
            )
        assert ("state", "SetOp.path") in caller.found_in(said["/v1/state/log"], encodings_of)
        assert await deployment.find(caller.text("Append.content", "record"))

        await erase(deployment, caller, [receipt.node_id for receipt in caller.receipts[1:]])
        logs = "".join(capfd.readouterr()).encode()
        left = await leaks(deployment, caller, logs)
        assert {field: where for field, where in left.items() if field[0] != EPISODE} == {}
        assert (EPISODE, "Open.title") in left

        await eventually(deployment.seal)
        assert (await read_everything(caller))[1] >= PROOFS
        await erase(deployment, caller, [None])
        assert await leaks(deployment, caller, "".join(capfd.readouterr()).encode()) == {}
    assert await deployment.find(" ".join(caller.fields)) == []
    assert await deployment.value("SELECT count(*) FROM intentlog.state_keys") == 0
    assert await deployment.check() == []
