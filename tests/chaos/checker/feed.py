"""Check that a copy, which was kept only from a workspace's feed, equals the record.

The copy is a SQLite file, named after the workspace:

changes     A row for each change, as they came. `digest` is the SHA3-256 of the content that the
            copy still holds. `detail` is an episode's title, or its seal's root.
documents   The newest version of each. `name` is null if it is deleted or erased.
"""

import sqlite3
from contextlib import closing

from tests.chaos.checker.packs import salted

_EPISODES = """
    SELECT e.id, status, title, erased_at, seals.episode_root_hash AS root
    FROM intentlog.episodes e LEFT JOIN intentlog.seals ON episode_id = e.id
    WHERE workspace_id = (SELECT id FROM intentlog.workspaces WHERE name = $1)
"""
# A node comes after as many segments as it counts.
_ITEMS = """
    SELECT node_id::text, type, content_hash, hash_salt, true AS has_content, NULL AS subject_id,
           sequence_index AS segments_before, NULL::int8 AS position
    FROM intentlog.segments WHERE episode_id = $1
    UNION ALL
    SELECT node_id::text, type, content_hash, hash_salt, frame_offset IS NOT NULL, subject_id::text,
           segment_count, position
    FROM intentlog.nodes WHERE episode_id = $1
    ORDER BY segments_before, position NULLS LAST
"""
_LIVE_DOCUMENTS = """
    SELECT document_id::text, version, node_id::text, id FROM intentlog.documents
    WHERE workspace_id = (SELECT id FROM intentlog.workspaces WHERE name = $1) AND NOT deleted
"""
_OWN_HASH = ("context", "consultation")  # Their content's hash is not the salted SHA3-256.


async def check(postgres, path, findings):
    with closing(sqlite3.connect(path)) as copy:
        unknown = {row[0] for row in copy.execute("SELECT DISTINCT episode_id FROM changes")}
        for episode in await postgres.fetch(_EPISODES, path.stem):
            unknown.discard(id_ := str(episode["id"]))
            sql = "SELECT kind, node_id, type, digest, detail FROM changes WHERE episode_id = ?"
            changes = copy.execute(f"{sql} ORDER BY rowid", [id_]).fetchall()
            findings.checked["changes_copied"] += len(changes)
            findings.checked["erasures_copied"] += sum("erased" in row[0] for row in changes)
            items = await postgres.fetch(_ITEMS, episode["id"])
            if what := _wrong_stages(episode, changes) or _wrong_items(episode, items, changes):
                findings.add("bad copy", f"episode {id_}: {what}")
        for id_ in unknown:
            findings.add("bad copy", f"episode {id_} is not in the workspace {path.stem}")

        live = set(map(tuple, await postgres.fetch(_LIVE_DOCUMENTS, path.stem)))
        [(count,)] = copy.execute("SELECT count(*) FROM documents")
        findings.checked["documents_copied"] += count
        sql = "SELECT id, version, node_id, name FROM documents WHERE name IS NOT NULL"
        for document in live ^ set(copy.execute(sql)):
            findings.add("bad copy", f"only one side has the document {document}")


def _wrong_stages(episode, changes):
    ended = ("sealed", episode["root"].hex()) if episode["root"] else ("closed", None)
    stages = [("opened", episode["title"]), ("finished", None), ended, ("archived", None)]
    reached = {"CREATED": 1, "ACTIVE": 1, "CLOSED": 3, "SEALED": 3, "ARCHIVED": 4}
    due = stages[: reached.get(episode["status"], 2)]
    got = [(kind, detail) for kind, node_id, *_, detail in changes if node_id is None]
    if got.count(erasure := ("episode_erased", None)) != bool(episode["erased_at"]):
        return f"its erasure came {got.count(erasure)} times"
    if [stage for stage in got if stage != erasure] != due or changes[0][0] != "opened":
        return f"the copy has {got}, and the record {due}"
    return None


def _wrong_items(episode, items, changes):
    got = [change[1:4] for change in changes if change[1]]
    if [one[:2] for one in got] != [(item["node_id"], item["type"]) for item in items]:
        return f"the copy's {len(got)} nodes are not the record's {len(items)}, in order"
    erased = {item["subject_id"] for item in items if item["type"] == "erasure"}
    for item, (node_id, _, digest) in zip(items, got, strict=True):
        readable = item["has_content"] and not (episode["erased_at"] or node_id in erased)
        if readable != (digest is not None):
            return f"the copy {'lacks' if readable else 'still has'} the content of {node_id}"
        hashed = digest and item["type"] not in _OWN_HASH
        if hashed and salted(digest, item["hash_salt"]) != item["content_hash"]:
            return f"the copy has other content for {node_id}"
    return None
