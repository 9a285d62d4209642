"""`intentlog show`: print an episode's segments and other nodes, in the order committed."""

import textwrap
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any, TypeVar

import msgspec
import typer

from intentlog import Client, Episode, registry
from intentlog.cli.ids import find_episode
from intentlog.cli.options import AsJson, EpisodeId
from intentlog.cli.output import as_json, count_of, echo, shorten, write_array, write_out
from intentlog.cli.runtime import with_client
from intentlog.protocol.errors import InvalidRequest
from intentlog.protocol.text import readable
from intentlog.protocol.time_format import instant
from intentlog.protocol.views import AuditEntry, EpisodeInfo, LedgerEntry, Node, Retrieval, Segment

T = TypeVar("T")

_PART_STYLES = {"text": "", "reasoning": "italic dim", "call": "yellow", "result": ""}
_DATA_CHARS = 300

# From features. Each returns a segment's lines, or None if the segment is not one of its own.
_FORMATTERS: list[Callable[[Segment], list[str] | None]] = registry.load(
    lambda feature: feature.command_hooks.get("show", ())
)


def show(
    episode_id: EpisodeId,
    ledger: Annotated[bool, typer.Option("--ledger", help="List its ledger instead.")] = False,
    audit: Annotated[bool, typer.Option("--audit", help="List its audit chain instead.")] = False,
    retrievals: Annotated[bool, typer.Option("--retrievals", help="List who read it.")] = False,
    json: AsJson = False,
) -> None:
    if ledger + audit + retrievals > 1:
        raise InvalidRequest("Choose one of --ledger, --audit and --retrievals.")

    async def work(client: Client) -> None:
        episode = await find_episode(client, episode_id)
        info = await episode.info()
        if ledger:
            await _print_list(episode.ledger(), _ledger_line, json)
        elif audit:
            await _print_list(episode.audit_chain(), _audit_line, json)
        elif retrievals:
            await _print_list(episode.retrievals(), _retrieval_line, json)
        elif json:
            write_out(as_json(info).removesuffix("\n}"))
            for name, items in (("segments", episode.segments()), ("nodes", episode.nodes())):
                write_out(f',\n  "{name}": ')
                await write_array((_with_text(item) async for item in items), "  ")
            write_out("\n}\n")
        else:
            _print_header(info)
            await _print_body(episode)

    with_client(work)


async def _print_list(items: AsyncIterator[T], line: Callable[[T], str], json: bool) -> None:
    if json:
        await write_array(items, "")
        write_out("\n")
    else:
        async for item in items:
            echo(line(item))


def _with_text(item: Segment | Node) -> dict[str, Any]:
    fields = {k: v for k, v in msgspec.structs.asdict(item).items() if v is not msgspec.UNSET}
    return fields | {"text": item.text, "message": item.message}


def _ledger_line(entry: LedgerEntry) -> str:
    where = f"{entry.intent_id}  {entry.phase:<11}  {entry.principal:<12}"
    return f"{instant(entry.initiated_at)}  {where}  {entry.operation}"


def _audit_line(entry: AuditEntry) -> str:
    head = f"{entry.delta_sequence:>5}  {instant(entry.wall_clock_time)}  {entry.record_hash[:16]}"
    return f"{head}  {entry.delta_type:<24}  {shorten(entry.agent_id, 60)}"


def _retrieval_line(read: Retrieval) -> str:
    what = f"{read.tool_name:<17}  {count_of(len(read.segment_ids), 'segment')}"
    return f"{instant(read.wall_clock)}  {shorten(read.actor, 60)}  {what}"


def _print_header(info: EpisodeInfo) -> None:
    echo(shorten(info.title, 200) or "(no title)", "bold")
    echo(f"episode  {info.episode_id}")
    echo(f"agent    {shorten(info.agent, 200)}")
    echo(f"opened   {instant(info.created_at)}")
    echo(f"status   {info.status}, {count_of(info.segment_count, 'segment')}")
    if info.capture_posture != "none":
        echo(f"context  {info.capture_posture}")
    if info.predecessor_id:
        echo(f"follows  {info.predecessor_id}")
    if info.erased_at:
        echo(f"erased   {instant(info.erased_at)}")
    if info.seal:
        echo(f"root     {info.seal.episode_root_hash}")
    if info.proposed_root:
        echo(
            f"proposed {info.proposed_root}, with {count_of(info.witness_count, 'witness record')}"
        )
    if info.seal_alarm:
        echo(f"alarm    {info.seal_alarm}", "red")


async def _print_body(episode: Episode) -> None:
    nodes = episode.nodes()
    node = await anext(nodes, None)
    async for segment in episode.segments():
        while node and node.segment_count <= segment.sequence_index:
            _print_node(node)
            node = await anext(nodes, None)
        _print_segment(segment)
    while node:
        _print_node(node)
        node = await anext(nodes, None)


def _print_segment(segment: Segment) -> None:
    kind = segment.type + ", ephemeral" * (segment.retention == "EPHEMERAL")
    agent = shorten(segment.agent, 60)
    echo(f"\n#{segment.sequence_index}  {agent}  {kind}  {segment.node_id}", "bold cyan")
    for reference in segment.references:
        elsewhere = f" of {reference.episode_id}" * (reference.episode_id != segment.episode_id)
        echo(f"  {reference.type.lower()} {reference.node_id}{elsewhere}", "dim")
    if by := segment.superseded_by:
        elsewhere = f" of {by.episode_id}" * (by.episode_id != segment.episode_id)
        echo(f"  superseded by {by.node_id}{elsewhere}", "yellow")
    if lines := next(filter(None, (formatter(segment) for formatter in _FORMATTERS)), None):
        echo(textwrap.indent("\n".join(lines), "  "))
    else:
        _print_content(segment)


def _print_node(node: Node) -> None:
    echo(f"\n{node.type}  {shorten(node.agent, 60)}  {node.node_id}", "bold magenta")
    bound = msgspec.structs.asdict(node.binding) if node.binding else {}
    facts = {"of": node.subject_id, "source": node.source, **node.payload, **bound}
    facts.pop("exchanges", None)  # The content shows them.
    facts |= facts.pop("record", {}) | facts.pop("components", {})
    facts.pop("receipt", None)  # Kilobytes of base64.
    for name, value in facts.items():
        if value not in (None, []):
            text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
            echo(f"  {name.replace('_', ' ')}: {shorten(text, 200)}", "dim")
    if node.erased or node.content is not None:
        _print_content(node)


def _print_content(node: Segment | Node) -> None:
    if (message := node.message) and message.parts:
        for part in message.parts:
            label = "thinking: " if part.kind == "reasoning" else "failed: " * part.failed
            echo(textwrap.indent(label + (str(part) or "(empty)"), "  "), _PART_STYLES[part.kind])
        return
    text = "(erased)" if node.content is None else readable(node.content, node.media_type)
    if text is None:
        text = f"({count_of(len(node.content or b''), 'byte')} of binary content)"
    elif node.type == "message_data" and len(text) > _DATA_CHARS:  # Copies, schemas and fields.
        text = f"{shorten(text, _DATA_CHARS)} (--json has it all)"
    echo(textwrap.indent(text or "(empty)", "  "))
