"""The routes that read an episode's nodes other than its segments."""

from collections.abc import Sequence
from uuid import UUID

import msgspec
from msgspec.structs import replace

from intentlog.api.caller import Caller
from intentlog.api.router import Router
from intentlog.protocol.errors import InvalidRequest, NotFound
from intentlog.protocol.node_types import NODE_TYPES, kind_of
from intentlog.protocol.nodes import Attachment, Consultation, Context, node_hash
from intentlog.protocol.operations.consult import Transcript, exchange_chain
from intentlog.protocol.reads import GET_NODE, LIST_NODES, NodeQuery, NodesQuery
from intentlog.protocol.rows import NodeRow
from intentlog.protocol.views import Binding, Node, Page
from intentlog.stores.connections import Stores
from intentlog.stores.content import key_of, read_content
from intentlog.stores.postgres import nodes, plain_hashes

router = Router()


@router.read(LIST_NODES)
async def list_nodes(caller: Caller, query: NodesQuery) -> Page[Node]:
    """`for_proof` gives each `content_hash` and `payload` as the node's hash binds them."""
    if query.type is not None and query.type not in NODE_TYPES:
        raise InvalidRequest(f"The node types are {', '.join(NODE_TYPES)}.", rule="G-5")
    await caller.episode(query.episode_id)
    rows, after = await nodes.page(
        caller.stores.database, query.episode_id, query.type, query.cursor, query.limit
    )
    items = await node_views(caller.stores, rows, for_proof=query.for_proof)
    return Page(items, None if after is None else str(after))


@router.read(GET_NODE)
async def get_node(caller: Caller, query: NodeQuery) -> Node:
    [node] = await node_views(
        caller.stores, [await find_node(caller, query.episode_id, query.node_id)]
    )
    return node


async def find_node(caller: Caller, episode_id: UUID, node_id: UUID, type: str = "") -> NodeRow:
    await caller.episode(episode_id)
    node = await nodes.by_id(caller.stores.database, episode_id, node_id)
    if node is None or type not in ("", node.type):
        raise NotFound(
            f"Episode {episode_id} has no {type or 'node, other than a segment,'} {node_id}.",
            episode_id=episode_id,
        )
    return node


async def node_views(
    stores: Stores, rows: Sequence[NodeRow], *, for_proof: bool = False
) -> list[Node]:
    entries = [key_of(row) for row in rows if row.type == Context.node_type]
    bindings = await nodes.bindings(stores.database, rows)
    salts = await nodes.salts(stores.database, entries)
    contents = await read_content(stores, rows)
    erasable = [key_of(row) for row in rows if kind_of(row.type).erasable]
    gone = await nodes.erased(stores.database, erasable)
    erased_rows = [row for row in rows if key_of(row) in gone]
    hidden = await plain_hashes.hidden(stores.database, erased_rows)
    views = []
    for row, content in zip(rows, contents, strict=True):
        erased, binding = key_of(row) in gone, bindings.get(row.node_id)
        is_entry = row.type == Context.node_type
        salt = salts.get(row.node_id) if is_entry else row.hash_salt
        version = row.plain_hash if is_entry and not erased else None
        described = not erased and (row.media_type, row.source, row.metadata) != (None, None, None)
        view = Node(
            episode_id=row.episode_id,
            node_id=row.node_id,
            intent_id=row.intent_id,
            type=row.type,
            agent=row.agent,
            media_type=row.media_type,
            metadata=msgspec.json.decode(row.metadata) if row.metadata and not erased else None,
            created_at=row.created_at,
            erased=erased,
            content=None if erased else content,
            position=row.position,
            segment_count=row.segment_count,
            subject_id=row.subject_id,
            payload=msgspec.json.decode(row.payload),
            source=None if erased else row.source,
            content_hash=row.content_hash.hex() if row.content_hash else None,
            node_hash=node_hash(row).hex(),
            salt=None if erased else salt,
            binding=Binding(*binding[2:4], binding.entry_hash.hex()) if binding else None,
            source_version_hash=version.hex() if version else None,
            source_version_salt=row.hash_salt if version else None,
            metadata_salt=row.hash_salt if is_entry and described else None,
        )
        if for_proof:
            views.append(view)
        elif erased:
            views.append(_without_plain_hashes(view, row) if row.node_id in hidden else view)
        else:
            views.append(_as_written(view, row))
    return views


def _as_written(view: Node, row: NodeRow) -> Node:
    """Add what the record does not keep for ever: a writer's own hashes, and each exchange's."""
    payload = view.payload
    if row.type == Attachment.node_type and row.plain_hash:
        return replace(view, content_hash=row.plain_hash.hex(), salt=None)
    if row.type == Context.node_type and row.plain_hash:
        return replace(view, payload=payload | {"source_version_hash": row.plain_hash.hex()})
    if row.type == Consultation.node_type and view.content is not None:
        agents = (row.agent, payload["consulted_agent"])
        transcript = msgspec.json.decode(view.content, type=Transcript)
        chain = exchange_chain(payload["initiation_hash"], *agents, transcript, row.hash_salt)
        return replace(view, payload=payload | {"exchanges": list(chain)})
    return view


def _without_plain_hashes(view: Node, row: NodeRow) -> Node:
    payload = {
        name: None if name.endswith("_hash") else value for name, value in view.payload.items()
    }
    salted_entry = row.type == Context.node_type and view.payload["salted"]
    return replace(view, content_hash=view.content_hash if salted_entry else None, payload=payload)
