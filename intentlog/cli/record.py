"""Commands about the record. They use the client, so the base install is enough."""

import textwrap
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from intentlog.cli import transcripts
from intentlog.cli.output import (
    counted,
    err,
    instant,
    one_line,
    print_json,
    print_table,
    remark,
    say,
    width,
)
from intentlog.cli.running import AsJson, with_client
from intentlog.client import Client
from intentlog.protocol.errors import InvalidRequest, NotComplete
from intentlog.protocol.limits import HITS_MAX, QUERY_CHARS_MAX
from intentlog.protocol.views import EpisodeInfo, Hit
from intentlog.protocol.wire import Receipt

_INDEX_WAIT_SECONDS = 60
_EPISODES_LISTED = 100


class Imported(msgspec.Struct):
    episode_id: str
    title: str
    segments: int
    added: int
    status: str


def import_(
    file: Annotated[Path, typer.Argument(help="JSON or JSON Lines; - for standard input.")],
    keep_open: Annotated[bool, typer.Option("--keep-open", help="Do not finish or seal.")] = False,
    wait: Annotated[bool, typer.Option(help="Return only once it is searchable.")] = True,
    json: AsJson = False,
) -> None:
    """Record a file of OpenAI-style messages, and seal it. Importing it again adds nothing."""
    conversations = transcripts.read_conversations(file)

    async def work(client: Client) -> list[Imported]:
        await anext(client.episodes(), None)  # With no service, fail before anything is queued.
        episodes, one_per_batch = [], dict[int, Receipt]()
        for conversation in conversations:
            episode = await transcripts.open_for(client, conversation)
            before = (await episode.info()).segment_count
            messages = enumerate(conversation.messages)
            for pending in [await transcripts.submit_message(episode, *m) for m in messages]:
                receipt = await pending
                one_per_batch[receipt.batch_id] = receipt
            if not keep_open:
                await episode.finish(key="finish")
            episodes.append((episode, before))

        results = []
        for episode, before in episodes:
            if not keep_open:
                await episode.wait_sealed()
            info = await episode.info()
            count = info.segment_count
            results.append(
                Imported(str(episode.id), info.title, count, count - before, info.status)
            )
        try:
            for receipt in one_per_batch.values() if wait else ():
                await client.wait_complete(receipt, _INDEX_WAIT_SECONDS)
        except NotComplete:
            remark("All of it is recorded. The index is behind, so search will find it later.")
        return results

    with err.status("Importing"):
        results = with_client(work)
    if json:
        return print_json(results)
    for result in results:
        added = "all new" if result.added == result.segments else f"{result.added:,} new"
        segments = f"{counted(result.segments, 'segment')} ({added})"
        say(f"{result.episode_id}  {result.status}  {segments}  {one_line(result.title, 80)}")
    return None


def episodes(
    limit: Annotated[
        int, typer.Option(min=0, help="How many at most; 0 for all.")
    ] = _EPISODES_LISTED,
    json: AsJson = False,
) -> None:
    """List the workspace's episodes, newest first."""

    async def work(client: Client) -> list[EpisodeInfo]:
        found: list[EpisodeInfo] = []
        async for info in client.episodes():
            if len(found) == limit > 0:
                if limit == _EPISODES_LISTED:
                    remark(f"These are the newest {limit:,}. `--limit 0` lists them all.")
                break
            found.append(info)
        return found

    found = with_client(work)
    if json:
        print_json(found)
    elif not found:
        say("No episodes yet. `intentlog import FILE` records one.")
    else:
        print_table(
            ("EPISODE", "STATUS", "SEGMENTS", "OPENED", "AGENT", "TITLE"),
            (
                (e.episode_id, e.status, e.segment_count, instant(e.created_at), e.agent, e.title)
                for e in found
            ),
        )


def search(
    query: Annotated[str, typer.Argument(help="What to look for.")],
    episode: Annotated[str | None, typer.Option(help="Only in this episode.")] = None,
    limit: Annotated[
        int, typer.Option(min=1, max=HITS_MAX, help="How many segments at most.")
    ] = 10,
    json: AsJson = False,
) -> None:
    """Find the segments that best match a query."""
    if not 0 < len(query) <= QUERY_CHARS_MAX:
        raise InvalidRequest(f"A query has 1 to {QUERY_CHARS_MAX:,} characters.")
    hits = with_client(lambda client: client.search(query, episode_id=episode, limit=limit))
    if json:
        print_json(hits)
    elif not hits:
        say("Nothing found. `intentlog status` shows whether the index is behind.")
    for hit in () if json else hits:
        print_hit(hit)


def print_hit(hit: Hit, indent: str = "") -> None:
    where = f"{hit.episode_id} #{hit.sequence_index}"
    say(f"{indent}{hit.score:.2f}  {where}  {one_line(hit.agent, 60)}", "cyan")
    margin = f"{indent}      "
    say(
        textwrap.fill(
            one_line(hit.text, 260), width(), initial_indent=margin, subsequent_indent=margin
        )
    )
