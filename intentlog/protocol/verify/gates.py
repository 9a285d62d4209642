"""A bundle's gates: the words of each question and answer, against the hashes that are sealed."""

from uuid import UUID

from intentlog.protocol import gates, nodes
from intentlog.protocol.limits import GATE_BYTES_MAX
from intentlog.protocol.rows import NodeRow
from intentlog.protocol.verify.erasures import Mismatch


class Gates:
    def __init__(self) -> None:
        self.members: list[bytes] = []
        self._open: dict[UUID | None, str] = {}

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
        if found and found.hex() != claimed:
            raise Mismatch(f"{name} does not say what its sealed hash does")


def _text(content: bytes, name: str) -> str:
    if len(content) > GATE_BYTES_MAX:
        raise Mismatch(f"{name} has more content than the service takes")
    return content.decode()
