"""`intentlog export`: write a whole workspace, a sealed episode's bundle, or a table."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkstemp
from typing import IO, Annotated, Any, Literal

import typer

from intentlog import Client, registry
from intentlog.cli import options
from intentlog.cli.bundle_writer import write_bundle
from intentlog.cli.ids import find_episode
from intentlog.cli.options import parse_labels, parse_time
from intentlog.cli.output import count_of, echo_note, err
from intentlog.cli.runtime import with_client_in_bulk
from intentlog.cli.tables.rows import TABLES
from intentlog.cli.tables.writers import write_jsonl, write_parquet
from intentlog.protocol.errors import IntentlogError, InvalidRequest, NotSealed

_ATTEMPTS = 5


def export(
    episode_id: Annotated[
        str | None, typer.Argument(metavar="[EPISODE]", help="An episode's id, or the start of it.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="Standard output, or at a terminal a file named for it."
        ),
    ] = None,
    workspace: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Write all of this workspace, for `import`. With only -o, it is the token's.",
        ),
    ] = None,
    table: Annotated[
        Literal["episodes", "messages", "calls"] | None,
        typer.Option(help="Write this table, for the whole workspace unless it is filtered."),
    ] = None,
    format: Annotated[
        Literal["jsonl", "parquet"] | None,
        typer.Option(help="A table's format. By default, parquet if the output's name ends so."),
    ] = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    subject: options.Subject = None,
    labels: options.Labels = None,
    since: options.Since = None,
    until: options.Until = None,
) -> None:
    """Write a whole workspace, a sealed episode with its proof as one bundle, or a table."""
    given: dict[str, Any] = {"agent": agent, "subject": subject, "labels": parse_labels(labels)}
    given |= {"since": parse_time(since, "--since"), "until": parse_time(until, "--until")}
    only = {name: value for name, value in given.items() if value is not None}
    if workspace is not None and (episode_id or table):
        raise InvalidRequest("--workspace exports all of one, so it takes no episode or table.")
    if not table and (only or format or not (episode_id or workspace or output)):
        raise InvalidRequest(
            "Name one episode for a bundle, or give --workspace or -o for a whole workspace. "
            "The other options go with --table."
        )
    if episode_id and only:
        raise InvalidRequest("Name an episode or give filters, not both.")

    async def work(client: Client) -> None:
        if table:
            within = (
                {"episode_id": (await find_episode(client, episode_id)).id} if episode_id else only
            )
            is_parquet = output and output.suffix.lower() == ".parquet"
            await _export_table(
                client, table, format or ("parquet" if is_parquet else "jsonl"), within, output
            )
        else:
            await _export_bundle(client, episode_id or "", output)

    try:
        if table or episode_id is not None:
            with_client_in_bulk(work)
        else:
            _export_workspace(workspace, output)
    except BrokenPipeError:
        raise
    except OSError as error:
        if isinstance(error, IntentlogError):
            raise
        raise InvalidRequest(f"Cannot write {output or 'the export'}: {error.strerror}.") from None


def _export_workspace(name: str | None, output: Path | None) -> None:
    """With no name, the hook writes the token's workspace. It returns what to print."""
    [write] = registry.load(lambda feature: feature.command_hooks.get("export", ()))
    if not (path := _path(output, "workspace.jsonl")):
        echo_note(f"Wrote {write(name, sys.stdout.buffer, may_restart=False)}")
        return
    with err.status("Exporting"), _whole_or_nothing(path) as file:
        summary = write(name, file, may_restart=file.seekable())
    echo_note(f"Wrote {path}: {summary}")


async def _export_bundle(client: Client, episode_id: str, output: Path | None) -> None:
    episode = await find_episode(client, episode_id)
    info = await episode.info()
    if not info.seal:
        raise NotSealed(
            f"Episode {info.episode_id} is {info.status}, not sealed, so it has no proof to "
            f"check a bundle against. Nothing was exported. {info.why_unsealed()}"
        )
    if not (path := _path(output, f"{episode.id}.jsonl")):
        await write_bundle(episode, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    with err.status("Exporting"), _whole_or_nothing(path) as file:
        await write_bundle(episode, file, _ATTEMPTS if file.seekable() else 1)
    segments = count_of(info.segment_count, "segment")
    echo_note(f"Wrote {path}: {segments}. `intentlog verify` checks it.")


async def _export_table(
    client: Client, table: str, format: str, only: dict[str, Any], output: Path | None
) -> None:
    (row_type, read), write = TABLES[table], write_parquet if format == "parquet" else write_jsonl
    if not (path := _path(output, f"{table}.{format}")):
        await write(row_type, read(client, only), sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    with err.status("Exporting"), _whole_or_nothing(path) as file:
        count = await write(row_type, read(client, only), file)
    echo_note(f"Wrote {path}: {count_of(count, 'row')}.")


def _path(output: Path | None, at_terminal: str) -> Path | None:
    """Return None for standard output."""
    path = output or Path(at_terminal if sys.stdout.isatty() else "-")
    return None if str(path) == "-" else path


@contextmanager
def _whole_or_nothing(path: Path) -> Iterator[IO[bytes]]:
    if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
        with path.open("wb") as file:
            yield file
        return
    path = Path(os.path.realpath(path))
    descriptor, temporary = mkstemp(".partial", ".intentlog-", path.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
