"""Read users' JSON files, however an editor or a shell has saved them."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from intentlog.protocol.errors import InvalidRequest, TooLarge
from intentlog.protocol.limits import MIB

FILE_BYTES_MAX = 512 * MIB

_BLANK = re.compile("[ \t\r\n\ufeff]*")  # Joined files leave byte-order marks in the middle.


def json_values(path: Path) -> Iterator[tuple[int, object]]:
    """Yield each JSON value in a file, after the line on which it starts. `-` is standard input."""
    text = _read_text(path)
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    end, line, counted_to = 0, 1, 0
    while (start := _skip_blank(text, end)) < len(text):
        line, counted_to = line + text.count("\n", counted_to, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InvalidRequest(
                f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg})."
            ) from None
        except RecursionError:
            raise InvalidRequest(f"{path}, line {line}: the JSON is nested too deeply.") from None
        except ValueError as error:
            raise InvalidRequest(f"{path}, in the value from line {line}: {error}.") from None
        yield line, value


def _skip_blank(text: str, position: int) -> int:
    blank = _BLANK.match(text, position)
    return blank.end() if blank else position


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members: dict[str, object] = {}
    for name, value in pairs:
        if name in members:
            raise ValueError(f"an object has the key {name!r:.60} twice")
        members[name] = value
    return members


def _read_text(path: Path) -> str:
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            data = file.read(FILE_BYTES_MAX + 1)
    except OSError as error:
        raise InvalidRequest(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > FILE_BYTES_MAX:
        raise TooLarge(f"{path} is over the limit of {FILE_BYTES_MAX // MIB} MiB. Split it.")
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidRequest(
            f"{path}, line {line}: not valid {encoding.removesuffix('-sig').upper()}. "
            "Save the file as UTF-8."
        ) from None
