"""`intentlog changes`: print the workspace's changes, one on each line."""

from typing import Annotated

import typer

from intentlog import Client
from intentlog.cli.output import echo, echo_note, json_line, shorten, write_out
from intentlog.cli.runtime import with_client_in_bulk
from intentlog.features.changes.client import Changes
from intentlog.features.changes.model import Change
from intentlog.protocol.text import readable

_SUMMARY_CHARS = 100


def changes(
    since: Annotated[
        str | None, typer.Option(metavar="CURSOR", help="Only the changes after this one.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Wait for more, until stopped.")] = False,
    json: Annotated[
        bool, typer.Option("--json", help="Print each change whole, as a line of JSON.")
    ] = False,
) -> None:
    async def work(client: Client) -> None:
        change = None
        async for change in Changes(client)(since, follow=follow):
            if json:
                write_out(json_line(change) + "\n")
            else:
                echo(_line(change))
        if change is None:
            echo_note("No changes.")

    with_client_in_bulk(work)


def _line(change: Change) -> str:
    summary = shorten(_summary(change), _SUMMARY_CHARS)
    return (
        f"{change.cursor:<26}  {change.episode_id.hex[:8]}  {change.kind:<16}  {summary}".rstrip()
    )


def _summary(change: Change) -> str:
    if document := change.document:
        name = "/".join(filter(None, (document.collection, *document.namespace, document.id)))
        return f"version {document.version} of {name or document.document_id}"
    if segment := change.segment:
        content = segment.content
        text = "(erased)" if content is None else readable(content, segment.media_type)
        return f"#{segment.sequence_index} {segment.agent}: {'(binary)' if text is None else text}"
    if node := change.node:
        return (
            str(node.subject_id) if change.kind == "node_erased" else f"{node.type} {node.node_id}"
        )
    if (episode := change.episode) and change.kind == "opened":
        return episode.title
    if episode and episode.seal and change.kind == "sealed":
        return episode.seal.episode_root_hash
    return ""
