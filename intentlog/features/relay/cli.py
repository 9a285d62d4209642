"""`intentlog relay`: run the relay, make its table, and deal with the rows that are set aside."""

from collections.abc import AsyncIterator, Awaitable, Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from intentlog import Client
from intentlog.cli.env import environment
from intentlog.cli.options import DEFAULT_LIMIT, AsJson, DryRun, Limit, take
from intentlog.cli.output import count_of, echo, echo_note, print_json, print_rows, write_out
from intentlog.cli.runtime import missing_extra, run
from intentlog.client.client import TIMEOUT_SECONDS
from intentlog.features.relay.model import RefusedRow
from intentlog.features.relay.schema import DEFAULT_TABLE, create_table
from intentlog.protocol.errors import InvalidRequest, NotFound
from intentlog.settings import outbox_url

if TYPE_CHECKING:  # The base install has no asyncpg, and must still show the help.
    from intentlog.features.relay.table import Table

T = TypeVar("T")

app = typer.Typer()

_LEASE_SECONDS = 10.0
_SECONDS_MAX = 3600

TableName = Annotated[
    str, typer.Option("--table", metavar="NAME", help="The outbox table, as NAME or SCHEMA.NAME.")
]
Ids = Annotated[
    list[int] | None,
    typer.Argument(metavar="ID...", min=1, max=(1 << 63) - 1, help="Rows that are set aside."),
]
All = Annotated[bool, typer.Option("--all", help="Every row that is set aside.")]


@app.callback(invoke_without_command=True)
def relay(
    ctx: typer.Context,
    name: TableName = DEFAULT_TABLE,
    once: Annotated[
        bool, typer.Option("--once", help="Exit once the rows that wait now are dealt with.")
    ] = False,
    lease: Annotated[
        float, typer.Option(help="Seconds before another relay takes over a row.")
    ] = _LEASE_SECONDS,
    timeout: Annotated[
        float, typer.Option(help="Seconds for one call to the service or the database.")
    ] = TIMEOUT_SECONDS,
) -> None:
    """Write the rows of an outbox table, exactly once. INTENTLOG_OUTBOX_URL names its database."""
    if ctx.invoked_subcommand:
        if (name, once, lease, timeout) != (DEFAULT_TABLE, False, _LEASE_SECONDS, TIMEOUT_SECONDS):
            raise InvalidRequest(f"Put the options after `{ctx.invoked_subcommand}`.")
        return
    if not all(0 < seconds <= _SECONDS_MAX for seconds in (lease, timeout)):
        raise InvalidRequest(f"--lease and --timeout are above 0, and at most {_SECONDS_MAX:,}.")

    async def work(table: "Table") -> int:
        from intentlog.features.relay.runner import Relay
        from intentlog.features.relay.writer import RowWriter

        session = (client := Client.from_env(environment(), timeout=timeout))._session
        relay = Relay(table, RowWriter(client), lease, echo_note)
        try:
            await (relay.run_once() if once else relay.run())
        finally:
            await relay.stop()
            for pending in session.outbox.unreported():
                pending.reported = True  # Its row is still in the table, so it is not lost.
            await session.close()
            echo(f"Wrote {count_of(relay.written, 'row')}, and set {relay.refused:,} aside.")
        return relay.refused

    if _with_table(name, work, timeout, interrupted=130 if once else 0):
        raise typer.Exit(1)


@app.command()
def sql(name: TableName = DEFAULT_TABLE) -> None:
    """Print the SQL that creates the table, for your own migrations."""
    write_out(create_table(name))


@app.command()
def create(name: TableName = DEFAULT_TABLE) -> None:
    """Create the table, unless it exists."""
    _with_table(name, lambda table: table.create())
    echo(f"The table {name} is ready.")


@app.command()
def refused(
    name: TableName = DEFAULT_TABLE, limit: Limit = DEFAULT_LIMIT, json: AsJson = False
) -> None:
    """List the rows that are set aside, with their reasons."""
    found = _with_table(name, lambda table: take(_refused(table, None), limit))
    if json:
        return print_json(found)
    return print_rows(
        found,
        "No row is set aside.",
        ("ID", "ACTION", "TARGET", "CODE", "REASON"),
        lambda row: (row.id, row.action, _target(row), row.refusal_code, row.refusal),
    )


@app.command()
def retry(ids: Ids = None, all_rows: All = False, name: TableName = DEFAULT_TABLE) -> None:
    """Have rows that are set aside sent again. They land after those written meanwhile."""
    chosen = _chosen(ids, all_rows)
    found = _with_table(name, lambda table: table.retry(chosen))
    echo(f"{count_of(len(found), 'row')} will be sent again.")
    _check_found(chosen, found)


@app.command()
def drop(
    ids: Ids = None, all_rows: All = False, name: TableName = DEFAULT_TABLE, dry_run: DryRun = False
) -> None:
    """Delete rows that are set aside."""
    chosen = _chosen(ids, all_rows)

    async def work(table: "Table") -> list[int]:
        if dry_run:
            return [row.id async for row in _refused(table, chosen)]
        return await table.drop(chosen)

    found = _with_table(name, work)
    echo(f"{'Would drop' if dry_run else 'Dropped'} {count_of(len(found), 'row')}.")
    _check_found(chosen, found)


def _with_table(
    name: str,
    work: Callable[["Table"], Awaitable[T]],
    timeout: float = TIMEOUT_SECONDS,
    interrupted: int = 130,
) -> T:
    if not find_spec("asyncpg"):
        raise missing_extra("relay")
    from intentlog.features.relay.database import Database
    from intentlog.features.relay.table import Table

    async def main() -> T:
        database = Database(outbox_url(environment()), timeout)
        try:
            return await work(Table(database, name))
        finally:
            database.close()

    return run(main(), interrupted=interrupted)


async def _refused(table: "Table", ids: list[int] | None) -> AsyncIterator[RefusedRow]:
    after_id = 0
    while page := await table.refused(ids, after_id):
        for row in page:
            yield row
        after_id = page[-1].id


def _target(row: RefusedRow) -> object:
    if row.action == "append":
        return row.episode_id or row.thread
    return f"{row.collection}/{row.document_id}"


def _chosen(ids: list[int] | None, all_rows: bool) -> list[int] | None:
    if bool(ids) == all_rows:
        raise InvalidRequest("Give either the rows' ids or --all. Nothing was changed.")
    return ids or None


def _check_found(ids: list[int] | None, found: list[int]) -> None:
    if missing := sorted(set(ids or ()) - set(found)):
        raise NotFound(f"No row that is set aside has the id {', '.join(map(str, missing))}.")
