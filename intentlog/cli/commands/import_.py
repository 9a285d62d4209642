"""`intentlog import`: record transcripts, or load a workspace's export."""

import asyncio
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from intentlog import Client, registry
from intentlog.cli.options import AsJson
from intentlog.cli.output import (
    as_json,
    count_of,
    echo_note,
    err,
    json_line,
    printable,
    shorten,
    write_out,
)
from intentlog.cli.runtime import with_client_in_bulk
from intentlog.protocol.errors import InvalidRequest, OutcomeUnknown, Unavailable
from intentlog.protocol.limits import MIB
from intentlog.transcripts.conversation import Conversation, Imported, Skip
from intentlog.transcripts.json_stream import CUT_SHORT
from intentlog.transcripts.reader import Found, read
from intentlog.transcripts.recording import Recorder
from intentlog.transcripts.skipped_counts import NO_MESSAGES, SHAPES
from intentlog.transcripts.sources import Sources
from intentlog.transcripts.spans import Spans
from intentlog.transcripts.watching import ChangedFiles

_WATCH_SECONDS = 1
_NOTICES_KEPT = 1024


def import_(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="PATH...", help="Files and folders; - for standard input."),
    ] = None,
    keep_open: Annotated[bool, typer.Option("--keep-open", help="Do not finish or seal.")] = False,
    wait: Annotated[bool, typer.Option(help="Wait up to a minute until it is searchable.")] = True,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep adding what the files gain, until Ctrl-C.")
    ] = False,
    workspace: Annotated[
        str | None, typer.Option(metavar="NAME", help="For a workspace's export: its name here.")
    ] = None,
    digest: Annotated[
        str | None, typer.Option(metavar="SHA256", help="Refuse an export with any other digest.")
    ] = None,
    signers: Annotated[
        list[str] | None,
        typer.Option("--trust", metavar="PUBLIC_KEY", help="Refuse an export that none signed."),
    ] = None,
    json: AsJson = False,
) -> None:
    """Record and seal the conversations in transcripts, or load a workspace's export.

    Doing it again adds nothing.
    """
    if not paths and (sys.stdin is None or sys.stdin.isatty()):
        raise InvalidRequest("Name the files or folders to import, or pipe a transcript in.")
    # A hook returns whether the files were of its own kind, and so are dealt with.
    for hook in registry.load(lambda feature: feature.command_hooks.get("import", ())):
        if hook(paths or [Path("-")], workspace, digest, signers or [], json=json):
            return
    sources = Sources(paths or [Path("-")])
    if watch:
        if not paths or sources.size() is None:
            raise InvalidRequest("--watch takes files and folders, and no pipe.")
        with_client_in_bulk(partial(_watch, paths, json))
    report = ImportReport(json)

    async def work(client: Client) -> None:
        recorder = report.recorder = Recorder(client, keep_open=keep_open)
        await recorder.record(chain([first], found), report.add)
        report.stage = "Indexing"
        if recorder.sealer_is_behind:
            echo_note(
                "The sealer is behind, or not running, so some episodes will be sealed later."
            )
        if wait and not await recorder.searchable():
            echo_note("The index is behind, so search will find some of this later.")

    with report.progress_bar(sources):
        found = read(sources)
        first = report.first(found)
        try:
            with_client_in_bulk(work)
        except BaseException:
            echo_note("The import stopped. Run it again to go on: nothing will be doubled.")
            raise
    raise typer.Exit(1 if report.findings else 0)


async def _watch(paths: list[Path], json: bool, client: Client) -> None:
    recorder, files = Recorder(client, keep_open=True, is_live=True), ChangedFiles(paths)
    await anext(client.episodes(), None)  # Bad settings fail now, and later outages are waited out.
    echo_note("Watching. Ctrl-C stops, and the same command goes on from there.")

    @lru_cache(_NOTICES_KEPT)
    def tell_once(skip: Skip) -> None:
        _print_skip(skip)

    def report(result: Imported | Skip) -> None:
        if isinstance(result, Imported):
            if result.added:
                write_out(f"{json_line(result) if json else _line_of(result)}\n")
        elif result.finding:
            tell_once(result)

    while True:
        start, changed = time.monotonic(), await asyncio.to_thread(files.since_last)
        try:
            await recorder.record(chain.from_iterable(map(_read_live, changed)), report)
        except (Unavailable, OutcomeUnknown) as error:
            files.forget(changed)
            tell_once(Skip("until the service is back", error.message.removesuffix(".")))
        # A changed file is read whole, so a large one is looked at less often.
        await asyncio.sleep(min(max(_WATCH_SECONDS, 3 * (time.monotonic() - start)), 30))


def _read_live(path: Path) -> Iterator[Found]:
    """A file that is being written may be empty or stop in mid-line, or be gone by now."""
    with suppress(InvalidRequest):
        for found in read(Sources([path])):
            if not (isinstance(found, Skip) and found.why.startswith((CUT_SHORT, NO_MESSAGES))):
                yield found


def _print_skip(skip: Skip) -> None:
    what = "recorded as it is" if skip.recorded else "skipped"
    line = printable(f"{what}: {skip.where}: {skip.why}.").replace("\n", "\\n")
    err.print(Text(line, "yellow" if skip.finding else "dim"))


def _line_of(result: Imported) -> str:
    added = "all new" if result.added == result.segments else f"{result.added:,} new"
    segments = f"{count_of(result.segments, 'segment')} ({added})"
    return f"{result.episode_id}  {result.status}  {segments}  {shorten(result.title, 80)}"


class ImportReport:
    """Print episodes on standard output as they come, and skips and progress on standard error."""

    def __init__(self, json: bool = False) -> None:
        self._json = json
        self._episodes = 0
        self._last_item = ""  # Of the JSON list. It is held until we know if a comma follows.
        self.findings = 0
        self.stage = "Importing"
        self.recorder: Recorder | None = None

    def first(self, found: Iterator[Found]) -> Conversation | Spans:
        for item in found:
            if not isinstance(item, Skip):
                return item
            self.add(item)
        raise InvalidRequest(f"Nothing was imported. Expected {SHAPES}, as JSON or JSON Lines.")

    def add(self, result: Imported | Skip) -> None:
        if isinstance(result, Skip):
            self.findings += result.finding
            _print_skip(result)
            return
        self._episodes += 1
        if self._json:
            self._write(f"{self._last_item}," if self._last_item else "[")
            self._last_item = "  " + as_json(result).replace("\n", "\n  ")
        else:
            self._write(_line_of(result))

    @contextmanager
    def progress_bar(self, sources: Sources) -> Iterator[None]:
        size = sources.size() if err.is_terminal else None

        def progress() -> Table:
            messages = self.recorder.messages if self.recorder else 0
            amount = f"{sources.bytes_read / MIB:,.1f}" + (f" of {size / MIB:,.1f}" if size else "")
            counts = f"{count_of(messages, 'message')}, {count_of(self._episodes, 'episode')}"
            row = Table.grid(padding=(0, 1))
            row.add_row(
                self.stage,
                ProgressBar(size, sources.bytes_read, 16),
                f"{amount} MiB read, {counts}",
            )
            return row

        live = Live(console=err, get_renderable=progress, transient=True, redirect_stdout=False)
        try:
            with live if err.is_terminal else nullcontext():
                yield
        finally:
            if self._last_item:
                write_out(f"{self._last_item}\n]\n")
            elif self._json and self.recorder:
                write_out("[]\n")

    def _write(self, lines: str) -> None:
        if sys.stdout.isatty() and sys.stderr.isatty():  # Above the progress bar.
            err.print(Text(lines))
        else:
            write_out(lines + "\n")
