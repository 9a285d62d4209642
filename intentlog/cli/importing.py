"""`intentlog import`: record transcripts."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from intentlog.cli import transcripts
from intentlog.cli.output import (
    counted,
    err,
    one_line,
    print_json,
    remark,
    say,
)
from intentlog.cli.running import AsJson, with_client
from intentlog.client import Client
from intentlog.protocol.errors import NotComplete
from intentlog.protocol.wire import Receipt

_INDEX_WAIT_SECONDS = 60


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
