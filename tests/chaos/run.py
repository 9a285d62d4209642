"""One chaos run: apply load and faults, wait for the stores to converge, then check them."""

import asyncio
import time
from contextlib import suppress

from intentlog import Client
from tests.chaos import checker
from tests.chaos.cluster import ROOT, Cluster, WaitTimedOut, until_serving
from tests.chaos.faults import inject
from tests.chaos.report import Report
from tests.chaos.schedule import PACES, rounds
from tests.chaos.takeover import TakeoverTimer
from tests.typescript import package

_STOP_SECONDS = 30


async def run(folder, seed, seconds, pace, *, product=ROOT, converge_seconds=None, timed=True):
    """Cause faults for `seconds`, and in any case until every kind has come once.

    Logs and journals go in `folder`. `product` holds the intentlog package to run,
    `converge_seconds` limits the wait for it to catch up, and `timed` says whether takeovers are
    measured.
    """
    report = Report(seed, seconds, pace)
    # A late wipe has the whole index to fill again, which takes longer the longer the run was.
    converge_seconds = converge_seconds or 120 + seconds / 5
    settings = PACES[pace].settings
    try:
        async with Cluster.running(folder, product, seed, settings, report.failures) as cluster:
            report.node_client = package.why_unusable() or "ran"
            with (folder / "logs/faults.log").open("w", buffering=1) as fault_log:
                await _cause_faults(cluster, report, timed, fault_log)
            await _converge(cluster, report, converge_seconds)
            # The stores must not change while they are checked.
            await asyncio.gather(*(worker.stop(_STOP_SECONDS) for worker in cluster.workers))
            await cluster.copier.stop(converge_seconds)
            await cluster.api.stop(_STOP_SECONDS)
            report.findings = await checker.check(
                cluster.env, cluster.journals, cluster.agent_journal, cluster.copies
            )
            if report.passed:
                await _run_product_check(cluster, report)
    except* WaitTimedOut as stuck:
        report.failures += map(str, stuck.exceptions)
    return report


async def _cause_faults(cluster, report, timed, fault_log):
    pace, started = PACES[report.pace], time.monotonic()

    def note(what):
        print(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), what, file=fault_log)

    async def cause(fault):
        await asyncio.sleep(fault.after_seconds)
        async with inject(cluster, fault):
            note(f"{fault.kind}, for {fault.seconds:.1f} s")
            await asyncio.sleep(fault.seconds)

    async def time_takeover(fault):
        seconds = await timer.time_takeover(fault)
        note(f"{fault.kind}, and taken over in {seconds:.1f} s")
        report.takeovers.setdefault(fault.kind, []).append(seconds)

    async with Client(None, cluster.token, queue_url=cluster.env["INTENTLOG_REDIS_URL"]) as log:
        timer = TakeoverTimer(cluster, log)
        for number, groups in enumerate(rounds(report.seed, pace)):
            for group in groups:
                report.seconds_of_faults = time.monotonic() - started
                if number > 0 and report.seconds_of_faults >= report.seconds:
                    return
                if group.timed and not timed:
                    continue
                await asyncio.sleep(pace.pause_seconds)
                async with asyncio.TaskGroup() as tasks:
                    for fault in group.faults:
                        tasks.create_task(time_takeover(fault) if group.timed else cause(fault))
                report.faults.update(fault.kind for fault in group.faults)


async def _converge(cluster, report, converge_seconds):
    """Wait for the service to catch up by itself, with no restart or sweep from us."""
    started = time.monotonic()
    await until_serving(
        cluster.index, cluster.api, *cluster.workers, *cluster.clients, cluster.copier
    )
    await asyncio.gather(*(client.stop(converge_seconds) for client in cluster.clients))
    with suppress(TimeoutError):
        async with asyncio.timeout(converge_seconds):
            # Twice in a row, since the stores cannot all be looked at in one instant.
            idle_checks = 0
            while idle_checks < 2:
                await asyncio.sleep(0.5)
                idle_checks = idle_checks + 1 if await checker.settled(cluster.env) else 0
        report.seconds_to_converge = round(time.monotonic() - started, 1)
        return
    report.failures.append(f"the stores did not converge within {converge_seconds:g} s")


async def _run_product_check(cluster, report):
    code, output = await cluster.command("check")
    report.product_check = "clean" if code == 0 else f"exit {code}"
    if code != 0:
        report.failures.append(f"`intentlog check` exited with {code}:\n{output[-4000:]}")
