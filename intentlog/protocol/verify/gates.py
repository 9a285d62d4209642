"""A bundle's gates: the words of each question and answer, against the hashes that are sealed."""

from collections import Counter
from uuid import UUID

from intentlog.protocol import gates, nodes
from intentlog.protocol.limits import GATE_BYTES_MAX
from intentlog.protocol.rows import NodeRow
from intentlog.protocol.verify.erasures import Mismatch
from intentlog.protocol.views import Verification


class Gates:
    def __init__(self) -> None:
        self.members: list[bytes] = []
        self._open: dict[UUID | None, str] = {}
        self._erased = Counter[str]()

    def add(self, row: NodeRow, name: str, content: bytes | None) -> None:
        """`content` is None if it is erased, and then the hash stands alone."""
        if row.type == nodes.Gate.node_type:
            gate = nodes.payload_of(row, nodes.Gate)
            claimed = self._open[row.node_id] = gate.context_hash
            asked = (str(row.node_id), row.episode_id, gate.gate_type, row.agent, row.created_at)
            found = None if content is None else gates.context_hash(*asked, _text(content, name))
        elif members := nodes.structural_members([row]):
            self.members += members
            end = nodes.conclusion_of(row)
            if row.subject_id is None or self._open.pop(row.subject_id, None) != end.context_hash:
                raise Mismatch(f"{name} concludes no gate that was open")
            said = b"" if isinstance(end, nodes.Timeout) else content
            how = (row.subject_id, end.decision, row.agent, row.created_at)
            found = None if said is None else gates.resolution_hash(*how, _text(said, name) or None)
            claimed = end.resolution_hash
        else:
            return
        if found is None:
            if row.content_hash is None:  # Which would spare it this check, with no erasure shown.
                raise Mismatch(f"{name} has no content hash")
            self._erased[row.type] += 1
        elif found.hex() != claimed:
            raise Mismatch(f"{name} does not say what its sealed hash does")

    def conclude(self, report: Verification) -> None:
        if self._open:
            gate_id = next(iter(self._open))
            report.failures.append(f"gate {gate_id} has no conclusion, so no root binds it")
        for kind, what in (
            (nodes.Gate, "the asker, type and time of gates with erased questions"),
            (nodes.Decision, "the decision, person and time of answers with erased rationales"),
        ):
            if count := self._erased[kind.node_type]:
                report.not_checked.append(f"{what} ({count:,}): their hashes need the words")


def _text(content: bytes, name: str) -> str:
    if len(content) > GATE_BYTES_MAX:
        raise Mismatch(f"{name} has more content than the service takes")
    return content.decode()
