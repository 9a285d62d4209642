"""The workspace forms of `intentlog export` and `intentlog import`, and `intentlog imports`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from intentlog.cli.env import environment
from intentlog.cli.options import AsJson
from intentlog.cli.output import count_of, echo, echo_note, err, print_json, print_table
from intentlog.cli.server import need_server, with_stores
from intentlog.features.transfer.model import FIRST_BYTES, Expected, Summary
from intentlog.protocol import bundle
from intentlog.protocol.errors import InvalidRequest, NotFound, Unavailable
from intentlog.protocol.time_format import instant
from intentlog.settings import root_key

# Every `import` of transcripts loads this module, so the server's modules are imported on use.
if TYPE_CHECKING:
    from intentlog.stores.connections import Stores

_BUNDLE_BYTES = b'{"format":"%s' % bundle.FORMAT.rstrip("0123456789").encode()

app = typer.Typer(no_args_is_help=True)


def write_export(name: str | None, file: IO[bytes], *, may_restart: bool) -> str:
    need_server()
    from intentlog.features.transfer.exporter import export_workspace
    from intentlog.recovery.pacing import with_retries

    async def work(stores: "Stores") -> Summary:
        return await export_workspace(
            with_retries(stores),
            name or await _workspace_of_token(stores),
            file,
            root_key=root_key(environment()),
            may_restart=may_restart,
        )

    done = with_stores(work)
    signed = f"\nSigned by: {done.signed_by}" if done.signed_by else ""
    return f"{_contents(done)}.\nDigest: {done.digest}{signed}"


async def _workspace_of_token(stores: "Stores") -> str:
    from intentlog.stores.postgres import tokens

    if not (token := environment().get("INTENTLOG_TOKEN", "").encode()):
        raise InvalidRequest("Name the workspace with --workspace, or set INTENTLOG_TOKEN.")
    found = await tokens.authenticate(stores.database, [token])
    principal = tokens.require_authenticated(found.get(token))
    return await tokens.workspace_name(stores.database, principal.workspace_id)


def load_export(
    paths: Sequence[Path],
    name: str | None,
    digest: str | None,
    signers: Sequence[str],
    *,
    json: bool,
) -> bool:
    """Return False if the files are for the importer of transcripts."""
    starts = [_first_bytes(path) for path in paths]
    if any(start.startswith(_BUNDLE_BYTES) for start in starts):
        raise InvalidRequest(
            "That is a bundle: one sealed episode with its proof, which `intentlog verify` checks. "
            "Nothing was imported. To move episodes, write their whole workspace with "
            "`intentlog export --workspace NAME -o FILE`, and import that."
        )
    if not (name or digest is not None or signers or FIRST_BYTES in starts):
        return False
    if len(paths) > 1:
        raise InvalidRequest("Import a workspace's export by itself. Nothing was imported.")
    expected = Expected.of(digest, signers)
    done = _import(paths[0], name, expected)
    if json:
        print_json(done)
    else:
        echo(f"Imported {_contents(done)}. Search finds it as the indexer catches up.")
        echo_note(f"`intentlog token create --workspace {done.workspace}` makes a token for it.")
    if expected == Expected():
        echo_note(
            "With no --digest or --trust, the export was only checked against itself. "
            f"Its digest is {done.digest}."
        )
    return True


def _import(path: Path, name: str | None, expected: Expected) -> Summary:
    need_server()
    from intentlog.features.transfer.importer import import_workspace
    from intentlog.recovery.pacing import with_retries

    try:
        with _opened(path) as file, err.status("Importing"):
            return with_stores(lambda s: import_workspace(with_retries(s), file, name, expected))
    except (Unavailable, typer.Exit):
        echo_note("The import stopped. Run it again to go on from where it was.")
        raise


def _first_bytes(path: Path) -> bytes:
    """A pipe is not looked at, since what was read of it could not be put back."""
    with suppress(OSError):
        if str(path) != "-" and path.is_file():
            with path.open("rb") as file:
                return file.read(len(FIRST_BYTES))
    return b""


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        file = sys.stdin.buffer if str(path) == "-" else path.open("rb")
    except OSError as error:
        raise InvalidRequest(f"Cannot read {path}: {error.strerror}.") from None
    with file:
        yield file


def _contents(summary: Summary) -> str:
    return f"the workspace {summary.workspace}, with {count_of(summary.episodes, 'episode')}"


@app.command("list")
def list_imports(json: AsJson = False) -> None:
    """List the imports of workspaces, finished or not."""
    need_server()
    from intentlog.features.transfer.sql import staging

    found = with_stores(lambda stores: staging.every(stores.database))
    if json:
        return print_json([work._asdict() for work in found])
    rows = (
        (name, instant(started), "complete" if completed else f"read as far as line {line:,}")
        for _, name, _, line, _, started, completed in found
    )
    return print_table(("WORKSPACE", "STARTED", "STATE"), rows)


@app.command()
def abort(name: Annotated[str, typer.Argument(metavar="WORKSPACE", help="Its name.")]) -> None:
    """Discard all that an unfinished import has read."""
    need_server()
    from intentlog.features.transfer.sql import staging

    async def work(stores: "Stores") -> bool:
        found = await staging.find(stores.database, name)
        return found is not None and await staging.discard(stores.database, found)

    if not with_stores(work):
        raise NotFound("That workspace has no unfinished import. See `intentlog imports list`.")
    echo(f"Discarded the import of {name}. The next sweep deletes its packs from S3.")
