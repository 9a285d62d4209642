"""`intentlog documents sync`, and what it prints."""

from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from intentlog import Client
from intentlog.cli.options import AsJson, DryRun
from intentlog.cli.output import (
    count_of,
    echo_note,
    err,
    escape_line,
    json_line,
    out,
    write_out,
)
from intentlog.cli.runtime import with_client_in_bulk
from intentlog.features.collections.cli.options import (
    DEFAULT_COLLECTION,
    CollectionName,
    WaitIndexed,
)
from intentlog.features.collections.sync.folder import scan
from intentlog.features.collections.sync.run import Action, Outcome, Sync
from intentlog.protocol.errors import InvalidRequest

_CHANGES = {"added": "would add", "updated": "would update", "deleted": "would delete"}


def sync(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder.")],
    collection: CollectionName = DEFAULT_COLLECTION,
    prefix: Annotated[
        str, typer.Option(help="Put the ids under PREFIX/, and touch no others.")
    ] = "",
    take_all: Annotated[
        bool, typer.Option("--all", help="Also replace and delete what sync did not write.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Go on even if most documents would be deleted.")
    ] = False,
    wait: WaitIndexed = False,
    dry_run: DryRun = False,
    json: AsJson = False,
) -> None:
    """Make a collection match a folder of text, Markdown, HTML, PDF and Word files."""
    prefix = prefix and prefix.rstrip("/") + "/"
    files, skips = scan(folder, prefix)
    report = _Report(len(files) + len(skips), dry_run, json)

    async def work(client: Client) -> None:
        documents = client.collection(collection)
        options = (prefix, dry_run, take_all, force)
        await Sync(documents, report.add, *options, "complete" if wait else "committed").run(
            files, skips
        )

    live = Live(console=err, get_renderable=report.bar, transient=True, redirect_stdout=False)
    try:
        with live if err.is_terminal else nullcontext():
            with_client_in_bulk(work)
    except InvalidRequest:
        raise
    except BaseException:
        echo_note("The sync stopped. Run it again to go on.")
        raise
    report.summarize()
    raise typer.Exit(1 if report.counts["failed"] else 0)


class _Report:
    """Changes go to standard output, and skipped files and progress to standard error."""

    def __init__(self, files: int, dry_run: bool, json: bool) -> None:
        self._files, self._dry_run, self._json = files, dry_run, json
        self.counts = Counter[Action]()

    def add(self, outcome: Outcome) -> None:
        id, action, note = outcome
        self.counts[action] += 1
        if self._json:
            self._write(json_line(outcome._asdict() | {"id": id.encode(errors="replace").decode()}))
        elif action in _CHANGES:
            self._write(f"{_CHANGES[action] if self._dry_run else action} {escape_line(id)}")
        if note:
            kind = action if action in ("skipped", "failed") else "warning"
            line = escape_line(f"{kind}: {id}: {note.removesuffix('.')}.")
            err.print(Text(line, "dim" if action == "skipped" else "yellow"))

    def bar(self) -> Table:
        counts = self.counts.copy()  # Another thread draws it.
        done = min(self._files, counts.total() - counts["kept"])
        row = Table.grid(padding=(0, 1))
        row.add_row("Syncing", ProgressBar(self._files, done, 24), f"{done:,} of {self._files:,}")
        return row

    def summarize(self) -> None:
        actions: list[Action] = ["added", "updated", "deleted", "unchanged", "skipped", "failed"]
        counts = ", ".join(f"{self.counts[action]:,} {action}" for action in actions)
        echo_note(f"A dry run, so nothing changed: {counts}." if self._dry_run else f"{counts}.")
        if kept := self.counts["kept"]:
            echo_note(f"Kept {count_of(kept, 'document')} that sync did not write.")

    def _write(self, line: str) -> None:
        if out.is_terminal and err.is_terminal:  # Above the progress bar.
            err.print(Text(line))
        else:
            write_out(f"{line}\n")
