"""The list of `intentlog documents` commands."""

import typer

from intentlog.features.collections.cli.documents import delete, erase, get, list_, put, search
from intentlog.features.collections.cli.folder import sync

app = typer.Typer(no_args_is_help=True)

for _command in (sync, list_, get, search, put, delete, erase):
    app.command(_command.__name__.rstrip("_"))(_command)
