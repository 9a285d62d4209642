"""A short chaos run, and checks of its schedule and mutations."""

import ast
import itertools
import subprocess
import sys

import pytest

from tests.chaos.checker import journal
from tests.chaos.cluster import ROOT
from tests.chaos.mutations import MUTATIONS, PACKAGE, Edit, copy_with
from tests.chaos.run import run
from tests.chaos.schedule import KINDS, PACES, rounds
from tests.chaos.workload import NODE_CLIENT
from tests.typescript import package


# Far more than it takes, so that a run that is stuck gives its own account of why.
@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_no_write_is_lost_or_damaged_under_any_kind_of_fault(tmp_path):
    report = await run(tmp_path, seed=1, seconds=0, pace="short")
    assert report.passed, f"{report}\nLogs and journals are kept in {tmp_path}"
    assert set(report.faults) == set(KINDS)
    of_state = ("increments", "stale_reads", "merges", "supersedes", "duplicate_events")
    of_readers = ("readings", "commits_polled")
    for what in (
        "receipts",
        "refusals",
        "repeats",
        "seals",
        "packs",
        "points",
        *of_state,
        *("approves", "governs", "reviews"),
        *of_readers,
        *("agent_turns", "erased_subjects", "compacted_objects"),
        *("changes_copied", "erasures_copied", "documents_copied"),
    ):
        assert report.findings.checked[what] > 0, what
    if why := package.why_unusable():
        pytest.skip(f"The run passed, but without the Node client. {why}")
    of_node = [
        call
        for folder in (tmp_path / "journals").iterdir()
        for client_run in journal.read(folder)
        if client_run.client == NODE_CLIENT
        for call in client_run.made("append")
    ]
    assert any(call.receipt for call in of_node) and any(call.refusal for call in of_node)


def test_the_checker_imports_nothing_from_intentlog():
    for path in (ROOT / "tests/chaos/checker").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert "intentlog" not in ast.unparse(node), path
    # Nor by way of another module.
    program = "import sys, tests.chaos.checker; print('intentlog' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT) == b"False\n"


@pytest.mark.parametrize("seed", range(5))
def test_a_seed_determines_the_schedule_and_every_round_has_every_kind_of_fault(seed):
    def schedule(seed):
        return list(itertools.islice(rounds(seed, PACES["default"]), 3))

    assert schedule(seed) == schedule(seed) != schedule(seed + 1)
    for groups in schedule(seed):
        assert {fault.kind for group in groups for fault in group.faults} == set(KINDS)


@pytest.mark.parametrize("mutation", MUTATIONS, ids=lambda mutation: mutation.name)
def test_a_mutation_still_applies(mutation, tmp_path):
    copy_with(mutation.edits, tmp_path)
    for file, _, new in mutation.edits:
        mutated = (tmp_path / "intentlog" / file).read_text()
        assert new in mutated
        assert mutated != (PACKAGE / file).read_text()


def test_a_mutation_that_no_longer_applies_fails_loudly(tmp_path):
    with pytest.raises(LookupError, match="0 times"):
        copy_with([Edit("settings.py", "no such text", "")], tmp_path)
