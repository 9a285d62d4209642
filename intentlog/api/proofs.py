"""The routes that prove: proofs of record, inclusion proofs, and verifying an episode in place."""

from collections.abc import AsyncIterator, Sequence
from uuid import UUID

import msgspec
from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from intentlog.api.openapi import describe
from intentlog.api.proof_shapes import InclusionProof, ProofOfRecord
from intentlog.api.requests import Caller, Reader, json_response
from intentlog.coordinator.members import changed, spine_signals, stored_entries
from intentlog.protocol import proof
from intentlog.protocol.errors import CorruptData, NotFound, NotSealed
from intentlog.protocol.generic.merkle import Prover
from intentlog.protocol.roots import segment_hash, segment_leaf
from intentlog.protocol.rows import SegmentRow
from intentlog.protocol.views import Seal, Verification
from intentlog.recovery.verify import verify_episode
from intentlog.stores.postgres import nodes, segments
from intentlog.stores.postgres.database import Database

router = APIRouter(prefix="/v1/episodes/{episode_id}")


@router.get("/proof")
@describe("Get a sealed episode's proof of record", ProofOfRecord, errors=[NotSealed])
async def get_proof(caller: Reader, episode_id: UUID, profile: proof.Profile = "full") -> Response:
    head = proof.proof_head(episode_id, *await _title_and_seal(caller, episode_id), profile)
    if profile == "attested":
        return json_response(head)
    document = _full_proof(caller.stores.database, episode_id, head)
    return StreamingResponse(document, media_type="application/json")


@router.get("/proof/{node_id}")
@describe(
    "Prove that one segment or context entry is under the seal",
    InclusionProof,
    errors=[NotSealed, NotFound, CorruptData],
)
async def get_inclusion_proof(caller: Reader, episode_id: UUID, node_id: UUID) -> Response:
    database, (_, seal) = caller.stores.database, await _title_and_seal(caller, episode_id)
    segment = await segments.by_id(database, episode_id, node_id)
    try:
        if segment and not segment.ephemeral:
            return json_response(await _segment_proof(database, seal, segment))
        return json_response(await _entry_proof(database, seal, episode_id, node_id))
    except ValueError as error:
        raise changed(episode_id, str(error)) from error


@router.get("/verification")
@describe("Hash an episode again from the stores", Verification)
async def get_verification(caller: Reader, episode_id: UUID) -> Response:
    await caller.episode(episode_id)
    return json_response(await verify_episode(caller.stores, episode_id))


async def _title_and_seal(caller: Caller, episode_id: UUID) -> tuple[str, Seal]:
    info = await caller.episode(episode_id)
    if info.seal is None:
        raise NotSealed(
            f"Episode {episode_id} is {info.status}, and only a sealed episode has a proof. "
            "An episode is sealed soon after it is finished, if it has a persistent segment.",
            episode_id=episode_id,
        )
    return info.title, info.seal


async def _full_proof(
    database: Database, episode_id: UUID, head: dict[str, object]
) -> AsyncIterator[bytes]:
    """Write the document around its lists, which go out a page at a time."""
    lists: dict[str, AsyncIterator[Sequence[object]]] = {
        "segments": (
            [proof.stored(segment_leaf(episode_id, *row[:3])) for row in page if not row.ephemeral]
            async for page in segments.spine(database, episode_id)
        ),
        "excluded_content_hashes": (
            [row.content_hash.hex() for row in page if row.ephemeral]
            async for page in segments.spine(database, episode_id)
        ),
        "signal_content_hashes": (
            [digest.hex() for digest in spine_signals(page)]
            async for page in nodes.every(database, episode_id)
        ),
        "context_entries": (
            [proof.stored(stored.entry) for stored in page]
            async for page in stored_entries(database, episode_id)
        ),
    }
    rest: dict[str, object] = {"structural_member_hashes": [], "resolved_signal_order": None}
    yield msgspec.json.encode(head | {"stored": rest}).removesuffix(b"}}")
    for name, pages in lists.items():
        yield b',"%s":[' % name.encode()
        comma = b""
        async for page in pages:
            if page:
                yield comma + msgspec.json.encode(page)[1:-1]
                comma = b","
        yield b"]"
    yield b"}}"


async def _segment_proof(database: Database, seal: Seal, segment: SegmentRow) -> object:
    episode_id = segment.episode_id
    prover = Prover(await segments.leaves_before(database, segment), seal.leaf_count)
    async for page in segments.spine(database, episode_id):
        prover.extend([segment_hash(episode_id, *row[:3]) for row in page if not row.ephemeral])
    leaf = segment_leaf(episode_id, segment.sequence_index, segment.node_id, segment.content_hash)
    return proof.inclusion_proof(episode_id, seal, leaf, prover.proof())


async def _entry_proof(database: Database, seal: Seal, episode_id: UUID, node_id: UUID) -> object:
    hashes, wanted = dict[UUID, bytes](), None
    async for page in stored_entries(database, episode_id):
        for entry, digest, _ in page:
            hashes[entry.entry_id] = digest or b""
            wanted = entry if entry.entry_id == node_id else wanted
    if wanted is None:
        raise NotFound(
            f"Episode {episode_id} has no persistent segment or context entry {node_id}. "
            "Only those are leaves of a tree; the full proof covers the rest.",
            rule="§9.2",
            episode_id=episode_id,
        )
    leaves = sorted(hashes.values())
    path = Prover(leaves.index(hashes[node_id]), len(leaves)).extend(leaves).proof()
    gap = hashes.get(wanted.resolves) if wanted.resolves else None
    return proof.inclusion_proof(episode_id, seal, wanted, path, gap)
