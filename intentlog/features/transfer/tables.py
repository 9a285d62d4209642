"""How the core's tables, and this feature's own, move with a workspace."""

from intentlog.protocol.operations.transaction import Transaction
from intentlog.registry import Table

OF_ITS_EPISODES = "t.episode_id IN (SELECT id FROM intentlog.episodes WHERE workspace_id = $1)"

# A refused write leaves such rows too, for an episode that may be another workspace's.
_OF_ITS_WRITES = f"t.workspace_id = $1 AND {OF_ITS_EPISODES}"


def new_batch_id(old: str) -> str:
    """A batch that decided nothing for the workspace does not move. The one before stands in."""
    ours = "SELECT new_id FROM intentlog.import_batches WHERE workspace_id = $1"
    return f"""CASE WHEN {old} IS NOT NULL THEN coalesce(
        ({ours} AND old_id <= {old} ORDER BY old_id DESC LIMIT 1), ({ours} ORDER BY old_id LIMIT 1)
    ) END"""


def _renumbered_receipts(column: str) -> str:
    """A transaction's receipts are kept as JSON text, and all name the batch that committed it."""
    field = '"batch_id":'
    new = new_batch_id(f"substring({column} FROM '{field}([0-9]+)')::int8")
    return f"regexp_replace({column}, '{field}[0-9]+', concat('{field}', {new}), 'g')"


# Its row exists before the import, which updates it. The secret moves, since digests depend on it.
WORKSPACES = Table("workspaces", rows="t.id = $1", omit=["id", "name", "expiry_round"])

_MOVING = [
    WORKSPACES,
    Table(
        "episodes",
        omit=["seal_lease_expires_at", "seal_alarm"],
        ids={"id": ".*episode.*|predecessor_id", "thread_id": "thread_id"},
    ),
    Table("segments"),
    Table("seals"),  # Before the nodes, whose anchors cancel those that a seal makes due.
    Table("nodes", order="created_at, episode_id, position"),
    Table("parts"),
    Table("salts"),
    Table("bindings"),
    Table(
        "audit_records",
        rows="t.chain_key IN (SELECT id::text FROM intentlog.episodes WHERE workspace_id = $1)",
    ),
    Table("audit_runs"),
    Table(
        "outcomes",
        values={
            "details": f"""
                CASE WHEN t.operation = '{Transaction.ledger_name}' AND t.code IS NULL
                THEN {_renumbered_receipts("t.details")} ELSE t.details END
            """
        },
    ),
    Table("transaction_keys", values={"receipts": _renumbered_receipts("t.receipts")}),
    Table("writers", rows=_OF_ITS_WRITES),
    Table("context_writes", rows=_OF_ITS_WRITES),
    Table("retrievals"),
    # The new deployment never had the bytes. It takes an open erasure through every step again.
    Table(
        "erasures",
        omit=["batch_ids", "retry_at", "waiting_for"],
        values={"horizon": "0", "points_due_at": "NULL", "points_deleted_at": "now()"},
        after="""
            DELETE FROM intentlog.erasure_debts d USING intentlog.erasures t
            WHERE (d.episode_id, d.subject_id) = (t.episode_id, t.subject_id)
              AND t.workspace_id = $1 AND t.completed_at IS NOT NULL
        """,
    ),
    # A receipt's signature covers the workspace's name, so a sealer signs it again for a new one.
    Table(
        "bulk_erasures",
        omit=["retry_at", "waiting_for"],
        values={"horizon": "0", "receipt_ready": "t.receipt_ready AND NOT i.renamed"},
        ids={"id": "erasure_id"},
    ),
]

_STAYING = {
    "It is the deployment's own.": (
        "deployment migrations signing_keys tokens failure_causes content_holders check_progress"
    ),
    "An import makes new batches and packs.": "batches objects unused_frames",
    "A trigger fills it.": "open_gates due_anchors supersessions episode_labels erasure_debts",
    "The index is filled again.": "indexes index_work",
    "The new packs are compacted afresh.": "compacted_blocks compaction_backlog compaction_cursor",
    "These writes never committed, and are for this deployment's operator.": "dead_letters",
    "It is the progress of an import.": "imports import_rows import_batches import_frames",
}

TABLES = _MOVING + [
    Table(name, stays=why) for why, names in _STAYING.items() for name in names.split()
]
