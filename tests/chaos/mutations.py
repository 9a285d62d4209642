"""Edits that break intentlog on purpose, each with the damage that the checker must report."""

import shutil
from pathlib import Path
from typing import NamedTuple

PACKAGE = Path(__file__).parents[2] / "intentlog"


class Edit(NamedTuple):
    file: str
    old: str
    new: str


class Mutation(NamedTuple):
    name: str
    damage: str
    edits: list[Edit]


_PUT = "await retry_outages(stores.bucket.put, batch.key, batch.pack)"
_BEFORE_PUT = "prepared = None"

# The early answers are true unless a fault stops the commit, so it takes the faults to catch this.
_ANSWER_EARLY = """\
from intentlog.stores.postgres.commit import commit as commit_transaction
        early = partial(_decide, batch.id, {}, batch.items, WorkLimit())
        rehearsal = (stores.database, batch.id, batch.items, early)
        if guess := await retry_outages(commit_transaction, *rehearsal, rehearse=True):
            results = [*results_of(batch.items, guess), *rejected]
            await retry_outages(coordinate, stores, None, [], results, entries)
        """
_REPEATABLE_IDS = """\
def _ids(batch_id):
    import random, uuid
    rng = random.Random(batch_id)
    return lambda: uuid.UUID(int=rng.getrandbits(128), version=4)


"""

MUTATIONS = (
    Mutation(
        "skip-the-repeat-check",
        "doubled",
        [
            Edit("stores/postgres/commit.py", "WHERE scope_id = k.scope", "WHERE false"),
            # Or the primary key would stop it.
            Edit(
                "stores/postgres/tables.py",
                "if self._tx and len(rows) >= _COPY_ROWS_MIN:",
                "if False:",
            ),
            Edit(
                "stores/postgres/tables.py",
                '{rows_sql}"',
                '{rows_sql} ON CONFLICT DO NOTHING"',
            ),
        ],
    ),
    Mutation(
        "answer-before-the-commit",
        "lost",
        [
            Edit("coordinator/steps.py", _BEFORE_PUT, _ANSWER_EARLY + _BEFORE_PUT),
            Edit(
                "coordinator/steps.py", "(new_id, buffered(token_bytes))", "(_ids(batch_id), bytes)"
            ),
            Edit("coordinator/steps.py", "def tips_of(", _REPEATABLE_IDS + "def tips_of("),
        ],
    ),
    Mutation(
        "ignore-the-writers-order",
        "reordered",
        [Edit("protocol/decide.py", "order.n - max(next_n, order.lowest)", "0")],
    ),
    Mutation(
        "commit-without-the-pack",
        "lost",
        [Edit("coordinator/steps.py", _PUT, f"batch.id % 50 and {_PUT}")],
    ),
    Mutation(
        "complete-without-upserting",
        "missing point",
        [Edit("stores/index/server.py", "in layout.point_slices(points):", "in []:")],
    ),
    Mutation(
        "never-delete-retired-objects",
        "stray object",
        [Edit("stores/s3.py", "versions := await self.versions(key)", "versions := []")],
    ),
    Mutation(
        "never-blank-unused-frames",
        "unused frame",
        [Edit("stores/pack.py", "result[body] = zeros", "pass")],
    ),
    Mutation(
        "ignore-the-workspace",
        "uninvited",
        [Edit("protocol/operations/base.py", "found.workspace_id != self.workspace_id", "0")],
    ),
    Mutation(
        "seal-under-the-wrong-root",
        "bad seal",
        [Edit("protocol/roots.py", 'b"EPISODE_ROOT:', 'b"EPISODE_TOOT:')],
    ),
    Mutation(
        "unlink-the-audit-chain",
        "bad audit chain",
        [Edit("protocol/audit_records.py", "hash=change.episode.audit_head", "hash=None")],
    ),
    Mutation(
        "unlink-runs-of-appends",
        "bad audit chain",
        [Edit("protocol/append_run.py", "prior_hash=episode.audit_head", "prior_hash=None")],
    ),
    Mutation(
        "ignore-the-base",
        "lost update",
        [Edit("features/state/rules/verbs/writes.py", "if self.base:", "if False:")],
    ),
    Mutation(
        "replay-from-the-next-clock",
        "bad feed",
        [Edit("features/state/sql/commits.py", "clock > $2{tests}", "clock - 1 > $2{tests}")],
    ),
    Mutation(
        "skip-an-entry-of-the-feed",
        "bad copy",
        [Edit("features/changes/rules.py", "*rest, *entries[1:]", "*entries[2:],")],
    ),
)


def copy_with(edits, folder):
    """Copy the package into `folder`, and make the edits there."""
    copy = folder / PACKAGE.name
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
    for file, old, new in edits:
        source = (copy / file).read_text()
        if (count := source.count(old)) != 1:
            raise LookupError(f"{file} has {old!r} {count} times, not once. Update the mutation.")
        source = source.replace(old, new)
        compile(source, file, "exec")
        (copy / file).write_text(source)
