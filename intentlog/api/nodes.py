"""The routes that read an episode's other nodes, and the trails of what was done to it."""

from collections.abc import Sequence
from typing import Annotated, Any
from uuid import UUID

import msgspec
from fastapi import APIRouter, Query, Response

from intentlog.api.openapi import describe
from intentlog.api.requests import Caller, Index, Limit, Reader, json_response
from intentlog.protocol.errors import InvalidRequest, NotFound
from intentlog.protocol.nodes import NODE_TYPES, Consultation, Context, node_hash
from intentlog.protocol.operations.consult import Transcript, exchange_chain
from intentlog.protocol.rows import NodeRow
from intentlog.protocol.views import AuditEntry, Binding, LedgerEntry, Node, Page, Retrieval
from intentlog.stores.bundle import Stores
from intentlog.stores.content import key_of, read_content
from intentlog.stores.postgres import nodes, trails

router = APIRouter(prefix="/v1/episodes/{episode_id}")

NodeType = Annotated[str | None, Query(json_schema_extra={"enum": list(NODE_TYPES)})]


@router.get("/nodes")
@describe("List the nodes that are not segments", Page[Node])
async def list_nodes(
    caller: Reader, episode_id: UUID, type: NodeType = None, cursor: Index = 0, limit: Limit = 500
) -> Response:
    if type is not None and type not in NODE_TYPES:
        raise InvalidRequest(f"The node types are {', '.join(NODE_TYPES)}.", rule="G-5")
    await caller.episode(episode_id)
    rows, after = await nodes.page(caller.stores.database, episode_id, type, cursor, limit)
    items = await _views(caller.stores, rows)
    return json_response(Page(items, None if after is None else str(after)))


@router.get("/nodes/{node_id}")
@describe("Get one node that is not a segment", Node, errors=[NotFound])
async def get_node(caller: Reader, episode_id: UUID, node_id: UUID) -> Response:
    [node] = await _views(caller.stores, [await find_node(caller, episode_id, node_id)])
    return json_response(node)


@router.get("/ledger")
@describe("List the committed intents, with the time of each phase", Page[LedgerEntry])
async def list_ledger(
    caller: Reader, episode_id: UUID, cursor: Index = 0, limit: Limit = 500
) -> Response:
    await caller.episode(episode_id)
    database = caller.stores.database
    return json_response(
        await trails.ledger(database, caller.workspace_id, episode_id, cursor, limit)
    )


@router.get("/audit-chain")
@describe("List the audit chain", Page[AuditEntry])
async def list_audit_chain(
    caller: Reader, episode_id: UUID, cursor: Index = 0, limit: Limit = 200
) -> Response:
    await caller.episode(episode_id)
    records = await trails.audit_page(caller.stores.database, episode_id, cursor, limit)
    items = [
        msgspec.convert(
            {name: v.hex() if isinstance(v, bytes) else v for name, v in record._asdict().items()},
            AuditEntry,
        )
        for record in records
    ]
    more = len(items) == limit
    return json_response(Page(items, str(items[-1].delta_sequence + 1) if more else None))


@router.get("/retrievals")
@describe("List who read which segments", Page[Retrieval])
async def list_retrievals(
    caller: Reader, episode_id: UUID, cursor: Index = 0, limit: Limit = 100
) -> Response:
    await caller.episode(episode_id)
    return json_response(await trails.retrievals(caller.stores.database, episode_id, cursor, limit))


async def find_node(caller: Caller, episode_id: UUID, node_id: UUID, type: str = "") -> NodeRow:
    await caller.episode(episode_id)
    node = await nodes.by_id(caller.stores.database, episode_id, node_id)
    if node is None or type not in ("", node.type):
        raise NotFound(
            f"Episode {episode_id} has no {type or 'node, other than a segment,'} {node_id}.",
            episode_id=episode_id,
        )
    return node


async def _views(stores: Stores, rows: Sequence[NodeRow]) -> list[Node]:
    entries = [key_of(row) for row in rows if row.type == Context.node_type]
    bindings = await nodes.bindings(stores.database, entries)
    salts = await nodes.salts(stores.database, entries)
    contents = await read_content(stores, rows)
    erasable = [key_of(row) for row in rows if NODE_TYPES[row.type].erasable]
    gone = await nodes.erased(stores.database, erasable)
    views = []
    for row, content in zip(rows, contents, strict=True):
        erased, binding = key_of(row) in gone, bindings.get(row.node_id)
        views.append(
            Node(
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
                payload=_payload(row, None if erased else content),
                source=None if erased else row.source,
                content_hash=row.content_hash.hex() if row.content_hash else None,
                node_hash=node_hash(row).hex(),
                salt=None if erased else salts.get(row.node_id),
                binding=Binding(*binding[2:4], binding.entry_hash.hex()) if binding else None,
            )
        )
    return views


def _payload(row: NodeRow, content: bytes | None) -> dict[str, Any]:
    payload: dict[str, Any] = msgspec.json.decode(row.payload)
    if row.type == Consultation.node_type and content is not None:
        agents = (row.agent, payload["consulted_agent"])
        transcript = msgspec.json.decode(content, type=Transcript)
        payload["exchanges"] = list(exchange_chain(payload["initiation_hash"], *agents, transcript))
    return payload
