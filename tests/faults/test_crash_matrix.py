"""Break every store call of every operation, in each of three ways, and then break recovery too.

The calls come from tracing a clean run, so a new step is covered without being listed. After each
fault the roles run until they have no work, `check` must be clean, and the operation must have
happened exactly once.
"""

from contextlib import suppress
from copy import copy

import pytest

from intentlog import Unavailable
from intentlog.recovery.sweep import sweep
from tests.faults.document_operations import DOCUMENT_OPERATIONS
from tests.faults.feed_operations import FEED_OPERATIONS
from tests.faults.operations import OPERATIONS, Append, RefillIndex
from tests.faults.thread_operations import THREAD_OPERATIONS
from tests.faults.transfer_operations import TRANSFER_OPERATIONS
from tests.faults.trust_operations import TRUST_OPERATIONS
from tests.features.state.crash_operations import STATE_OPERATIONS
from tests.support.fault_injection import FAULTS, Crash, Traced, Tracer

# The quick tier breaks only an append, whose steps every other write shares.
KINDS = [
    pytest.param(kind, id=kind.__name__, marks=() if kind is Append else pytest.mark.slow)
    for kind in OPERATIONS
    + TRUST_OPERATIONS
    + STATE_OPERATIONS
    + THREAD_OPERATIONS
    + DOCUMENT_OPERATIONS
    + TRANSFER_OPERATIONS
    + FEED_OPERATIONS
]


async def run_traced(tracer, deployment, action):
    stores = tracer.stores(deployment.stores)
    search = copy(await deployment.search())  # It shares the loaded models.
    search.stores, search.index = stores, Traced(search.index, "qdrant", tracer)
    with suppress(Crash, Unavailable):
        await action(stores, search)
    assert tracer.at is None or tracer.fired, "the call to break was never made"


async def run_case(deployment, kind, in_operation, in_recovery):
    deployment.env["INTENTLOG_EMBEDDER"] = kind.embedder
    await deployment.wipe()
    operation = kind(deployment)
    await operation.arrange()
    await run_traced(in_operation, deployment, operation.act)
    await operation.interrupted()
    if in_operation.fired and not in_recovery.fault and kind is not RefillIndex:
        # Store order: even before any recovery, no store shows what an earlier one lacks.
        assert await deployment.check() == [], in_operation.calls
    await deployment.expire_leases()
    await run_traced(in_recovery, deployment, lambda stores, _: sweep(stores))
    try:
        await operation.rerun()
        await deployment.converge()
        await operation.verify()
    except AssertionError as error:
        for where, tracer in (("operation", in_operation), ("recovery", in_recovery)):
            if tracer.fired:
                error.add_note(
                    f"{where}: {tracer.fault}, call {tracer.at}, {tracer.calls[tracer.at]}"
                )
        raise


@pytest.mark.timeout(900)
@pytest.mark.parametrize("kind", KINDS)
async def test_an_operation_happens_exactly_once_whichever_store_call_fails(
    deployment, kind, record_property
):
    await run_case(deployment, kind, clean := Tracer(), Tracer())
    assert len(clean.calls) >= kind.least_calls
    cases = [(at, fault) for fault in FAULTS for at in range(len(clean.calls))]
    for case in cases:
        await run_case(deployment, kind, Tracer(*case), Tracer())
    record_property("cases", len(cases))


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_a_write_happens_exactly_once_whichever_recovery_call_fails(
    deployment, record_property
):
    """Recovery knows nothing of operations, so one batch with every kind of item covers it."""
    await run_case(deployment, Append, clean := Tracer(), Tracer())
    ways = {}
    for at in range(len(clean.calls)):
        await run_case(deployment, Append, Tracer(at, "crash after"), recovery := Tracer())
        ways.setdefault(tuple(recovery.calls), (at, recovery))
    reached = {call for calls in ways for call in calls}
    assert {
        "postgres.abandon",
        "postgres.commit",
        "postgres.tips",
        "s3.put",
        "s3.delete",
    } <= reached

    cases = [
        (at, (second, fault))
        for at, recovery in ways.values()
        for fault in FAULTS
        for second in range(len(recovery.calls))
    ]
    for at, second in cases:
        await run_case(deployment, Append, Tracer(at, "crash after"), Tracer(*second))
    record_property("cases", len(cases))
