"""What features declare to the pure core: lock order, node types, manifests and errors."""

import subprocess
import sys
from uuid import uuid4

import pytest

import intentlog
from intentlog import registry, state
from intentlog.features.calls.rules import RecordModelCall, RecordToolCall
from intentlog.features.gates import hashes
from intentlog.features.gates.model import Decision
from intentlog.features.gates.rules import DecideGate, RaiseGate
from intentlog.protocol.errors import CorruptData, IntentlogError, Problem
from intentlog.protocol.manifests import fold
from intentlog.protocol.node_types import NODE_TYPES
from intentlog.protocol.nodes import Manifest, Payload, node_hash, payload_of
from intentlog.protocol.operation_types import OPERATIONS, SEGMENT_TYPES
from intentlog.protocol.operations.base import BatchContext, Change, Operation
from intentlog.protocol.operations.context import AddContext
from intentlog.protocol.operations.open import Open
from intentlog.protocol.operations.signal import AddSignal
from intentlog.protocol.rows import NodeRow
from tests.protocol.in_memory import InMemoryStore


def test_the_lock_order_is_the_released_one():
    """Add new contexts here. Never change a number: two releases would deadlock in an upgrade."""
    contexts = {op.__struct_config__.tag: op.batch_context for op in OPERATIONS}
    contexts["open"] = Open("agent", thread="t").batch_context
    for call in (RecordModelCall, RecordToolCall):
        contexts[call.__struct_config__.tag] = call(ref=uuid4()).batch_context
    orders = {tag: context.lock_order for tag, context in contexts.items() if context}
    assert orders == {
        "transaction": 5,
        "open": 10,
        **dict.fromkeys(("message", "message_context", "message_data"), 20),
        **dict.fromkeys(("checkpoint", "session_add", "model_call", "tool_call"), 20),
        "session_remove": 30,
        "document": 40,
        **dict.fromkeys(("commit", "govern", "ingest", "review", "release"), 100),
    }
    assert len(set(orders.values())) == len(set(filter(None, contexts.values())))


def test_contexts_lock_by_their_numbers_and_not_by_name_or_arrival():
    prepared = []

    def operation(name, order):
        class Context(BatchContext):
            lock_order = order

            def prepare(self, writes):
                prepared.append(order)
                yield from ()

        Context.__qualname__ = name

        class Write(Operation, frozen=True, tag=name):
            ledger_name = name
            batch_context = Context

            def decide(self, ctx):
                return Change(ctx.episode(), None, uuid4(), "agent")

        return Write()

    store = InMemoryStore()
    ops = [operation("a", 30), operation("c", 10), operation("b", 20)]
    assert store.commit(*map(store.make, ops)) == [None] * 3
    assert prepared == [10, 20, 30]


def test_the_released_types_are_all_registered():
    assert " ".join(NODE_TYPES) == (
        "signal attachment context consultation participation crystallization codicil erasure "
        "tombstone message_data checkpoint session_change model_call tool_call "
        "gate decision timeout proposal signature witness anchor"
    )
    assert " ".join(op.__struct_config__.tag for op in OPERATIONS if op.scope) == (
        "open append signal context consult crystallize finish codicil archive erase witness "
        "transaction "
        "message message_context message_data checkpoint session_add session_remove model_call "
        "tool_call document gate decide commit govern ingest review"
    )
    assert " ".join(SEGMENT_TYPES) == (
        "CONVERSATION REASONING ARTIFACT ANNOTATION DOCUMENT COMMIT ENTRY"
    )


def test_each_node_joins_the_manifest_that_its_type_declares(monkeypatch):
    store = InMemoryStore()
    signal = store.do(AddSignal(), b"on the spine")
    store.do(AddSignal(placement="BRANCH_LEAF"), b"beside it")
    entry = store.do(AddContext(type="retrieval"), b"found")
    gate = store.do(RaiseGate(), b"{}")
    store.do(DecideGate(gate_id=gate.node_id, decision="approved"))
    nodes = store.all(NodeRow)
    decision = payload_of(nodes[-1], Decision)
    parts = map(bytes.fromhex, (decision.context_hash, decision.resolution_hash))

    found = fold(nodes)
    assert found.signals == [bytes.fromhex(signal.content_hash)]
    assert found.structural == [hashes.member_hash(*parts)]
    assert [member.entry.entry_id for member in found.entries] == [entry.node_id]
    assert fold(nodes[2:], into=fold(nodes[:2])) == found

    class Milestone(Payload, frozen=True):
        node_type = "milestone"
        manifest = Manifest.STRUCTURAL

    new = nodes[0]._replace(type="milestone", payload="{}")
    with pytest.raises(CorruptData, match="does not know the node type"):
        fold([new])  # Defining a class registers nothing.
    monkeypatch.setitem(NODE_TYPES, "milestone", Milestone)
    assert fold([new]).structural == [node_hash(new)]


def test_every_public_error_is_rebuilt_as_its_own_class():
    public = [getattr(module, name) for module in (intentlog, state) for name in dir(module)]
    errors = [one for one in public if isinstance(one, type) and issubclass(one, IntentlogError)]
    assert {intentlog.StaleApproval, intentlog.StaleTip, state.Denied} <= set(errors)
    for error in errors:
        assert type(IntentlogError.from_problem(Problem(error.code, "Why."))) is error


def test_a_features_rules_can_be_imported_before_the_core():
    """The registries import these modules, so these must not import the registries."""
    modules = {
        f"intentlog.features.{name}.{part.partition(':')[0]}"
        for name, feature in registry.features().items()
        for part in (*feature.operations, *feature.node_types, *feature.errors)
    }
    program = """
import importlib, sys
for module in sys.argv[1:]:
    for name in [name for name in sys.modules if name.startswith("intentlog")]:
        del sys.modules[name]
    importlib.import_module(module)
    importlib.import_module("intentlog.protocol.wire")
"""
    done = subprocess.run([sys.executable, "-c", program, *modules], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
