"""Read a file's text, in the format that its name gives."""

import os
from collections.abc import Callable
from pathlib import Path

from intentlog.features.collections.sync import html, pdf, word
from intentlog.features.collections.sync.extracted import Extracted, Unreadable
from intentlog.features.documents.content import DOCUMENT_BYTES_MAX
from intentlog.protocol.charsets import decode_file, encodable
from intentlog.protocol.limits import MIB

_WITH_PICTURES_BYTES_MAX = 64 * MIB


def _plain(data: bytes) -> Extracted:
    text = decode_file(data)
    return Extracted(text, None if text.strip() else "it is empty")


_Format = tuple[Callable[[bytes], Extracted], int]  # Its reader, and the most bytes of a file.
_PLAIN: _Format = (_plain, DOCUMENT_BYTES_MAX)
SUFFIXES: dict[str, _Format] = {
    **dict.fromkeys((".txt", ".text", ".md", ".markdown", ".mdx", ".rst"), _PLAIN),
    **dict.fromkeys((".html", ".htm", ".xhtml"), (html.extract, DOCUMENT_BYTES_MAX)),
    ".pdf": (pdf.extract, _WITH_PICTURES_BYTES_MAX),
    ".docx": (word.extract, _WITH_PICTURES_BYTES_MAX),
}


def read_text(path: str | int, *, listed: bool = False) -> Extracted:
    """Read any other name, or a descriptor, as plain text. Raise `Unreadable`.

    A file that was `listed` as a regular one may have become a link or a pipe since.
    """
    suffix = Path(str(path)).suffix.lower()
    extract, bytes_max = SUFFIXES.get(suffix, _PLAIN)
    more = os.O_NOFOLLOW | os.O_NONBLOCK if listed else 0
    try:
        descriptor = os.dup(path) if isinstance(path, int) else os.open(path, os.O_RDONLY | more)
        with open(descriptor, "rb") as file:
            data = file.read(bytes_max + 1) or b""
    except OSError as error:
        raise Unreadable(f"it cannot be read ({error.strerror})") from None
    if len(data) > bytes_max:
        raise Unreadable(f"it is over {bytes_max // MIB} MiB; split it")
    try:
        text, warning = extract(data)
    except Unreadable:
        raise
    except UnicodeDecodeError as error:
        where = f"byte {error.start + 1:,} is not {error.encoding.upper()}"
        raise Unreadable(f"{where}; save it as UTF-8") from None
    except ModuleNotFoundError:
        raise Unreadable("it needs an extra; install `intentlog[documents]`") from None
    except Exception as error:  # A parser can raise anything at all for a damaged file.
        raise Unreadable(f"it cannot be read as {suffix} ({error!s:.200})") from None
    if "\0" in text and extract is _plain:
        raise Unreadable("it has NUL characters, so it is not text")
    if not text.strip() and extract is not _plain:
        raise Unreadable("it has no text; pictures are not read, and scripts are not run")
    return Extracted(encodable(text), warning)
