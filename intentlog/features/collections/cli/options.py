"""Options that the `intentlog documents` commands share."""

from typing import Annotated, Any

import typer

from intentlog.cli.json_input import json_argument
from intentlog.protocol.errors import InvalidRequest

DEFAULT_COLLECTION = "documents"

CollectionName = Annotated[
    str, typer.Option("--collection", "-c", metavar="NAME", help="The collection.")
]
DocumentId = Annotated[str, typer.Argument(metavar="ID", help="The document's id.")]
Where = Annotated[
    str | None, typer.Option(metavar="JSON", help='A filter on metadata: {"team": "hr"}.')
]
IfVersion = Annotated[
    int | None, typer.Option(min=0, help="Only if this is its version; 0 if it must be new.")
]
WaitIndexed = Annotated[bool, typer.Option("--wait", help="Return only once it is searchable.")]


def json_object(text: str | None, option: str) -> dict[str, Any] | None:
    if text is None:
        return None
    expected = f'{option} takes a JSON object, such as {{"team": "hr"}}'
    try:
        value = json_argument(text)
    except ValueError as error:
        raise InvalidRequest(f"{expected}, but {error}.") from None
    if not isinstance(value, dict):
        raise InvalidRequest(f"{expected}.")
    return value
