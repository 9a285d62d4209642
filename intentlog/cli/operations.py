"""Commands for operators. They go straight to the stores, and work while the service is down."""

from typing import TYPE_CHECKING

import typer

from intentlog.cli.output import age, counted, print_json, print_table, say
from intentlog.cli.running import AsJson, DryRun, need_server, with_stores

if TYPE_CHECKING:
    from intentlog.recovery.report import Report

_WAITS_FOR = {
    "queued": "a worker",
    "declared": "S3, then the commit",
    "committed": "Redis",
    "coordinated": "the index",
}


def status(json: AsJson = False) -> None:
    """Show how many intents are in each phase, and for how long."""
    need_server()
    from intentlog.recovery.status import read_status

    found = with_stores(read_status)
    if json:
        print_json(found)
    else:
        print_table(
            ("PHASE", "INTENTS", "OLDEST", "WAITING FOR"),
            (
                (phase, f"{backlog.count:,}", age(backlog.oldest_seconds), _WAITS_FOR[phase])
                for phase, backlog in found.phases.items()
            ),
        )
        say()
        if found.workers is not None:
            say(f"workers   {len(found.workers) or 'none running'}")
        for name, backlog in found.waiting.items():
            label = name.replace("_", " ")
            if backlog.count:
                say(f"{label}: {backlog.count:,}, oldest {age(backlog.oldest_seconds)}")
        for store, trouble in found.stores.items():
            say(f"{store:<9} {trouble or 'answers'}", "red" if trouble else "")
    if any(found.stores.values()):
        raise typer.Exit(3)
    raise typer.Exit(1 if found.waiting["seal_alarms"].count else 0)


def sweep(dry_run: DryRun = False, json: AsJson = False) -> None:
    """Finish or abandon interrupted batches, and remove what nothing points to."""
    need_server()
    from intentlog.recovery.sweep import sweep

    report = with_stores(lambda stores: sweep(stores, dry_run=dry_run))
    if json:
        print_json(report)
    else:
        print_report(report)
    raise typer.Exit(0 if report.finished else 3 if report.unreachable else 1)


def print_report(report: "Report") -> None:
    for line in report.lines:
        acts = report.dry_run and line.action not in ("left", "failed")
        action = f"would be {line.action}" if acts else line.action
        say(f"{line.subject}: {action} ({line.detail})", "red" if line.action == "failed" else "")
    if unlisted := sum(report.counts.values()) - len(report.lines):
        say(f"...and {unlisted:,} more.")
    if not report.finished:
        say(f"Did not finish: {counted(report.counts['failed'], 'failure')}.", "bold red")
    elif report.counts:
        totals = ", ".join(f"{action} {count:,}" for action, count in report.counts.items())
        say(f"{'Dry run, nothing changed' if report.dry_run else 'Done'}: {totals}.", "bold")
    else:
        say("Nothing to do.")
