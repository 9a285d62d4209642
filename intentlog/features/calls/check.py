"""Check that each call has the row that its frame describes."""

from collections.abc import Mapping

from intentlog.features.calls import sql
from intentlog.features.calls.rules import RecordCall, call_in, row_of
from intentlog.protocol.rows import NodeRow
from intentlog.recovery.findings import Checker, Finding, Kind
from intentlog.recovery.frames import Frame
from intentlog.stores.content import key_of
from intentlog.stores.postgres import nodes
from intentlog.stores.postgres.inventory import BatchRecord


class CallCheck(Checker):
    async def batch(self, batch: BatchRecord, frames: Mapping[int, Frame]) -> list[Finding]:
        expected = {}
        for node in (row for row, _ in batch.others if isinstance(row, NodeRow)):
            frame = frames.get(-1 if node.frame_offset is None else node.frame_offset)
            if frame and isinstance(frame.submission.intent.op, RecordCall):
                call = call_in(node.type, frame.submission.content)
                expected[key_of(node)] = row_of(frame.submission.key.workspace_id, node, call)
        stored = set(await sql.stored_rows(self.database, list(expected)))
        wrong = {key for key, row in expected.items() if row not in stored}
        return [
            Finding(
                Kind.WRONG_ROW,
                f"episode {key.episode_id}",
                f"the table `calls` does not have the row of node {key.node_id}",
            )
            for key in sorted(wrong - await nodes.erased(self.database, wrong) if wrong else ())
        ]
