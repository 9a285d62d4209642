"""The routes that stream attachments in and out."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated
from uuid import UUID, uuid4

import msgspec
from fastapi import APIRouter, Header, Request, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from intentlog.api.nodes import find_node
from intentlog.api.requests import Reader, Writer, json_response
from intentlog.coordinator.uploads import check_size, upload
from intentlog.protocol.errors import InvalidRequest
from intentlog.protocol.nodes import Attachment, payload_of
from intentlog.protocol.operations import Attach
from intentlog.protocol.rows import NO_EPISODE
from intentlog.protocol.wire import WIRE_VERSION, Intent, Upload, malformed
from intentlog.stores.content import read_attachment

router = APIRouter(prefix="/v1/episodes/{episode_id}/attachments")

_SILENCE_SECONDS_MAX = 60


@router.post("")
async def attach(
    caller: Writer,
    episode_id: UUID,
    request: Request,
    # A header, since a file's name may be personal, and URLs end up in proxies' logs.
    intentlog_upload: Annotated[str, Header()] = "{}",
) -> Response:
    try:
        said = msgspec.json.decode(intentlog_upload.encode("latin-1"), type=Upload)
        described = (said.agent, said.media_type, said.source, said.metadata)
        op = Attach(*described, node_id=NO_EPISODE, content_hash=b"", size=0, part_count=0)
        intent_id = said.id or (uuid4() if said.key is None else None)
        intent = Intent(WIRE_VERSION, episode_id, op, intent_id, said.key)
    except (ValueError, RecursionError) as error:
        raise malformed(error) from None
    check_size(int(request.headers.get("content-length", 0)))
    await caller.episode(episode_id)
    async with caller.uploads.slot(caller.workspace_id, caller.stores.timeout_seconds):
        body = _body(request)
        receipt = await upload(caller.stores, caller.workspace_id, caller.token_id, intent, body)
    return json_response(receipt)


@router.get("/{node_id}")
async def download(caller: Reader, episode_id: UUID, node_id: UUID) -> Response:
    node = await find_node(caller, episode_id, node_id, Attachment.node_type)
    parts = read_attachment(caller.stores, node)
    first = await anext(parts, b"")  # Read now, while an error can still be the response.

    async def content() -> AsyncIterator[bytes]:
        yield first
        async for part in parts:
            yield part

    headers = {
        "content-length": str(payload_of(node, Attachment).size),
        "content-disposition": "attachment",
        "x-content-type-options": "nosniff",
    }
    # Not the writer's media type, with which a browser might run it.
    return StreamingResponse(content(), headers=headers, media_type="application/octet-stream")


async def _body(request: Request) -> AsyncIterator[bytes]:
    chunks = request.stream()
    while True:
        try:
            async with asyncio.timeout(_SILENCE_SECONDS_MAX):
                chunk = await anext(chunks, None)
        except (ClientDisconnect, TimeoutError):
            raise InvalidRequest("The upload broke off. Nothing was attached.") from None
        if chunk is None:
            return
        yield chunk
