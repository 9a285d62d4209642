"""Check that each version of a document has its row, and that the newest is the current one."""

from collections.abc import Mapping
from typing import Any

from intentlog.features.documents import sql
from intentlog.features.documents.model import path_of
from intentlog.features.documents.rules import PutDocument, summary_of
from intentlog.recovery.findings import Checker, Finding, Kind
from intentlog.recovery.frames import Frame
from intentlog.stores.content import key_of
from intentlog.stores.postgres.inventory import BatchRecord


class DocumentCheck(Checker):
    async def batch(self, batch: BatchRecord, frames: Mapping[int, Frame]) -> list[Finding]:
        findings = []
        for _, segment in batch.segments:
            write = frames[segment.frame_offset].submission
            if isinstance(op := write.intent.op, PutDocument):
                stored = await sql.stored_for(self.database, key_of(segment))
                if stored and not _agrees(stored, op, write.content):
                    detail = f"the tables of documents are wrong about segment {segment.node_id}"
                    findings.append(
                        Finding(Kind.WRONG_ROW, f"episode {segment.episode_id}", detail)
                    )
        return findings


def _agrees(stored: Mapping[str, Any], op: PutDocument, content: bytes) -> bool:
    names = (str(op.digest()), path_of(op.collection, op.namespace))
    if (stored["digest"], stored["path"]) != names:
        return False
    if not stored["is_current"]:
        return bool(stored["behind"] > 0)
    fields, digest, dimensions = summary_of(content)
    state = (stored[name] for name in ("behind", "deleted", "fields", "content", "dimensions"))
    return tuple(state) == (0, not content, fields, digest and str(digest), dimensions)
