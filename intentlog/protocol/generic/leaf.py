"""The leaf hash (ASTP §5.2), which binds a node's identity, position, content and parent."""

from typing import NamedTuple
from uuid import UUID

from intentlog.protocol.generic import encoding as field

HASH_VERSION = 2


class Leaf(NamedTuple):
    """The fields of a node that its leaf hash binds."""

    node_id: UUID
    node_type: str
    schema_version: str
    sequence_index: int
    content_hash: bytes
    parent_node_id: UUID | None


def leaf_hash(leaf: Leaf) -> bytes:
    return field.hash_fields(
        b"LEAF_HASH:v2:",
        field.uuid(leaf.node_id),
        field.string(leaf.node_type),
        field.string(leaf.schema_version),
        field.uint(leaf.sequence_index),
        field.digest(leaf.content_hash),
        field.uuid(leaf.parent_node_id),
    )
