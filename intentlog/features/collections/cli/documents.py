"""The commands that list, search, read and write a collection's documents."""

import sys
import textwrap
from typing import Annotated

import typer

from intentlog import Client
from intentlog.cli import erasing
from intentlog.cli.options import DEFAULT_LIMIT, AsJson, DryRun, Limit, Subject, take
from intentlog.cli.output import (
    count_of,
    echo,
    echo_note,
    escape_line,
    json_line,
    print_json,
    print_rows,
    shorten,
    width,
    write_out,
)
from intentlog.cli.runtime import with_client
from intentlog.features.collections.cli.options import (
    DEFAULT_COLLECTION,
    CollectionName,
    DocumentId,
    IfVersion,
    WaitIndexed,
    Where,
    json_object,
)
from intentlog.features.collections.sync.extracted import Unreadable
from intentlog.features.collections.sync.text import read_text
from intentlog.protocol.errors import InvalidRequest, NotFound
from intentlog.protocol.limits import HITS_MAX
from intentlog.protocol.search import SearchMode

_SHOWN_CHARS = 300


def list_(
    collection: CollectionName = DEFAULT_COLLECTION,
    prefix: Annotated[str, typer.Option(help="Only ids that start with this.")] = "",
    where: Where = None,
    limit: Limit = DEFAULT_LIMIT,
    json: AsJson = False,
) -> None:
    """List documents in the order of their ids, without their text."""
    matching = json_object(where, "--where")

    async def work(client: Client) -> list[dict[str, object]]:
        documents = client.collection(collection).list(prefix=prefix, where=matching)
        fields = ("id", "version", "updated_at", "metadata")
        return await take(({f: getattr(one, f) for f in fields} async for one in documents), limit)

    rows = with_client(work)
    if json:
        return print_json(rows)
    return print_rows(
        rows,
        f"No documents found in {collection!r}.",
        ("ID", "VERSION", "UPDATED (UTC)", "METADATA"),
        lambda row: (
            row["id"],
            row["version"],
            f"{row['updated_at']:%Y-%m-%d %H:%M}",
            json_line(row["metadata"]),
        ),
    )


def get(
    id: DocumentId, collection: CollectionName = DEFAULT_COLLECTION, json: AsJson = False
) -> None:
    """Print a document's text."""
    document = with_client(lambda client: client.collection(collection).get(id))
    if document is None:
        raise NotFound(f"There is no document {id!r} in {collection!r}.")
    if json:
        print_json(document)
    elif sys.stdout.isatty():
        echo(document.text.removesuffix("\n"))
    else:
        write_out(document.text)


def search(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="Words, or a question.")],
    collection: CollectionName = DEFAULT_COLLECTION,
    where: Where = None,
    subject: Subject = None,
    mode: Annotated[SearchMode, typer.Option(help="By words, by meaning or both.")] = "hybrid",
    limit: Annotated[int, typer.Option(min=1, max=HITS_MAX, help="How many at most.")] = 10,
    json: AsJson = False,
) -> None:
    """Find the best documents, each with its best passage."""
    matching = json_object(where, "--where")
    hits = with_client(
        lambda client: client.collection(collection).search(
            query, where=matching, limit=limit, mode=mode, subject=subject
        )
    )
    if hits.behind:
        echo_note("The index is behind, so some documents may be missing from this.")
    if hits.incomplete:
        echo_note("Some matches may be missing. Narrow the search with --where.")
    if json:
        print_json(list(hits))
    elif not hits:
        echo(f"Nothing found in {collection!r}.")
    for hit in () if json else hits:
        echo(f"{hit.score:.2f}  {escape_line(hit.id)}", "cyan")
        echo(textwrap.indent(textwrap.fill(shorten(hit.text, _SHOWN_CHARS), width() - 6), " " * 6))


def put(
    id: DocumentId,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A file; - for standard input.")],
    collection: CollectionName = DEFAULT_COLLECTION,
    metadata: Annotated[str | None, typer.Option(metavar="JSON", help="A JSON object.")] = None,
    subject: Annotated[str | None, typer.Option(help="Who it is about.")] = None,
    if_version: IfVersion = None,
    wait: WaitIndexed = False,
    json: AsJson = False,
) -> None:
    """Add or replace a document, with the text of a file."""
    fields = json_object(metadata, "--metadata")
    name = "standard input" if file == "-" else escape_line(file)
    try:
        text, warning = read_text(0 if file == "-" else file)
    except Unreadable as error:
        raise InvalidRequest(f"{name}: {error}. Nothing was written.") from None
    if warning:
        echo_note(f"{name}: {escape_line(warning)}.")
    receipt = with_client(
        lambda client: client.collection(collection).put(
            id,
            text,
            metadata=fields,
            subject=subject,
            if_version=if_version,
            wait="complete" if wait else "committed",
        )
    )
    if json:
        print_json({"id": id, "version": receipt.version, "changed": receipt.changed})
    else:
        echo(f"{'Wrote' if receipt.changed else 'Unchanged at'} version {receipt.version}.")


def delete(
    id: DocumentId,
    collection: CollectionName = DEFAULT_COLLECTION,
    if_version: IfVersion = None,
    dry_run: DryRun = False,
) -> None:
    """Delete a document. Its versions stay in the record."""

    async def work(client: Client) -> bool:
        documents = client.collection(collection)
        if not dry_run:
            return (await documents.delete(id, if_version=if_version)).changed
        found = await documents.get(id)
        if found and if_version not in (None, found.version):
            raise InvalidRequest(f"It would be refused: the document's version is {found.version}.")
        return found is not None

    if with_client(work):
        echo(f"{'Would delete' if dry_run else 'Deleted'} {id!r}.")
    else:
        echo(f"There is no document {id!r} in {collection!r}.")


def erase(
    id: DocumentId,
    collection: CollectionName = DEFAULT_COLLECTION,
    authority: erasing.Authority = "",
    request_id: erasing.RequestId = "",
    by: erasing.By = None,
    wait: erasing.Wait = True,
    timeout: erasing.Timeout = erasing.TIMEOUT_SECONDS,
    dry_run: DryRun = False,
) -> None:
    """Erase every version of a document for good, with its id and metadata."""
    options = erasing.options(authority, request_id, by, wait, timeout, dry_run)
    del options["progress"]
    count = with_client(lambda client: client.collection(collection).erase(id, **options))
    versions = count_of(count, "version")
    echo(f"{'Would erase' if dry_run else 'Erased'} {versions} of {id!r} in {collection!r}.")
