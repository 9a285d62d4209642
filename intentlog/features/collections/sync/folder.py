"""List a folder's files under their ids, and say why any other entry is left out."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from intentlog.features.collections.sync.text import SUFFIXES
from intentlog.protocol.charsets import encodable
from intentlog.protocol.errors import InvalidRequest
from intentlog.protocol.limits import LABEL_CHARS_MAX


class File(NamedTuple):
    id: str
    path: str


class Skip(NamedTuple):
    id: str  # Of a file, or of a folder with all that is in it.
    why: str
    failed: bool = True  # False for what sync never reads, such as a hidden file.


def scan(folder: Path, prefix: str) -> tuple[list[File], list[Skip]]:
    """Follow no link, so that nothing comes from outside the folder or from its hidden files."""
    files, skips, pending = list[File](), list[Skip](), [(str(folder), prefix)]
    while pending:
        path, start = pending.pop()
        try:
            for entry, id in _entries(path, start):
                if isinstance(id, Skip):
                    skips.append(id)
                elif entry.is_dir():
                    pending.append((entry.path, f"{id}/"))
                else:
                    files.append(File(id, entry.path))
        except OSError as error:
            if start == prefix:
                raise InvalidRequest(f"Cannot read {folder}: {error.strerror}.") from None
            skips.append(Skip(start[:-1], f"it cannot be read ({error.strerror})"))
    return sorted(files), sorted(skips)


def _entries(path: str, start: str) -> Iterator[tuple[os.DirEntry[str], str | Skip]]:
    taken = set[str]()
    for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
        # A file has one id in every locale, and on macOS and Linux, which spell accents apart.
        name = os.fsencode(entry.name).decode(errors="surrogateescape")
        id = start + unicodedata.normalize("NFC", name)
        twin = Skip(id, "another name differs only in how it spells an accent")
        yield entry, _skip(entry, id) or (twin if id in taken else id)
        taken.add(id)


def _skip(entry: os.DirEntry[str], id: str) -> Skip | None:
    if entry.name.startswith((".", "~$")):  # Word hides its lock files, named with ~$.
        return Skip(id, "it is hidden", failed=False)
    if entry.is_symlink():
        return Skip(id, "it is a link", failed=False)
    if not entry.is_dir():
        if not entry.is_file():
            return Skip(id, "it is not a regular file", failed=False)
        if Path(id).suffix.lower() not in SUFFIXES:
            return Skip(id, "its name is not that of text, HTML, PDF or .docx", failed=False)
    if encodable(id) != id:
        return Skip(id, "its name is not UTF-8")
    if len(id) > LABEL_CHARS_MAX:
        return Skip(id, f"its id would be over {LABEL_CHARS_MAX:,} characters")
    return None
