"""Exports of ChatGPT and Open WebUI: trees, with a branch for each edit or regeneration.

A node is kept whole, with its parent and children. The tree waits in SQLite, as it may be large.
"""

import json
import marshal
import sqlite3
from collections.abc import Iterator

from intentlog.protocol.json_keys import repeated
from intentlog.protocol.messages.model import Said
from intentlog.protocol.messages.reading import recognize
from intentlog.transcripts.conversation import Message, canonical, digest_of
from intentlog.transcripts.json_stream import UnusableValue

_SCHEMA = """
    CREATE TABLE nodes (id TEXT PRIMARY KEY, parent TEXT, time REAL, message);
    CREATE INDEX children ON nodes (parent);
    CREATE TABLE places (id TEXT PRIMARY KEY, place INTEGER UNIQUE);
"""
_NEWEST_LEAF = """
    SELECT id FROM nodes n WHERE NOT EXISTS (SELECT 1 FROM nodes WHERE parent = n.id)
    ORDER BY time DESC, id LIMIT 1
"""
# Depth first. A node has one parent, so no walk down from a root can enter a cycle.
_PLACE_BRANCHES = """
    WITH RECURSIVE walk (id, depth, time) AS (
        SELECT id, 0, time FROM nodes WHERE parent NOT IN (SELECT id FROM nodes)
        UNION ALL
        SELECT n.id, depth + 1, n.time FROM nodes n JOIN walk ON n.parent = walk.id
        ORDER BY 2 DESC, 3, 1
    )
    SELECT id FROM walk
"""
_IN_ORDER = """
    SELECT message, place < 0 FROM places CROSS JOIN nodes USING (id)
    WHERE message IS NOT NULL ORDER BY place
"""


def _name(node_id: object) -> str:
    """Escape an id, since SQLite takes no lone surrogate."""
    return json.dumps(node_id if isinstance(node_id, str) else None)


class Tree:
    """One conversation's nodes at a time."""

    def __init__(self, scratch: sqlite3.Connection) -> None:
        self._run = scratch.execute
        scratch.executescript(_SCHEMA)

    def clear(self) -> None:
        self._run("DELETE FROM nodes")
        self._run("DELETE FROM places")

    def add(self, node_id: str, node: dict[str, object]) -> bool:
        """Return whether the node has a message. An unusable one still links its neighbours."""
        body = node.get("message") if "parentId" not in node else node  # Open WebUI's is flat.
        time = body.get("create_time", body.get("timestamp")) if isinstance(body, dict) else None
        time = time if isinstance(time, int | float) and abs(time) < 1 << 53 else None
        name, parent = _name(node_id), _name(node.get("parent", node.get("parentId")))
        linking = "INSERT OR IGNORE INTO nodes (id, parent, time) VALUES (?, ?, ?)"
        if not self._run(linking, (name, parent, time)).rowcount:
            raise UnusableValue(repeated(node_id))
        if body is None:
            return False
        if not isinstance(said := recognize(node), Said):
            raise UnusableValue("its message has no author")
        # A node's children and counters change from one export to the next.
        lasting = canonical([node_id, body.get("content") if isinstance(body, dict) else body])
        message = Message.of(said, node)._replace(
            digest=digest_of(lasting), in_first_release=body is not node
        )
        self._run(
            "UPDATE nodes SET message = ? WHERE id = ?", (marshal.dumps(tuple(message)), name)
        )
        return True

    def messages(self, current_node: object) -> Iterator[Message]:
        """Yield the branch that the user last saw, and then the others, as annotations."""
        node = self._run("SELECT id FROM nodes WHERE id = ?", (_name(current_node),)).fetchone()
        node, place = node or self._run(_NEWEST_LEAF).fetchone(), -1
        while node and self._place(node[0], place):
            node = self._run("SELECT parent FROM nodes WHERE id = ?", node).fetchone()
            place -= 1
        place = 0
        for query in (_PLACE_BRANCHES, "SELECT id FROM nodes ORDER BY id"):  # Cycles, last.
            for (name,) in self._run(query):
                place += self._place(name, place)
        for stored, is_current in self._run(_IN_ORDER):
            message = Message(*marshal.loads(stored))
            yield message if is_current else message._replace(type="ANNOTATION")

    def _place(self, name: str, place: int) -> int:
        return self._run("INSERT OR IGNORE INTO places VALUES (?, ?)", (name, place)).rowcount
