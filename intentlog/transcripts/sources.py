"""Finds and opens the import's inputs: files, folders, archives and standard input."""

import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePath
from typing import IO, NamedTuple

from intentlog.protocol.errors import InvalidRequest
from intentlog.transcripts.archives import Gzip, Readable, Zip
from intentlog.transcripts.conversation import Skip
from intentlog.transcripts.ignored_files import is_export, is_ignorable

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")
_READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_NOT_JSON = "its name is not that of a JSON file"
_HIDDEN = "it is hidden"


class Unreadable(Exception):
    """A source gives no more bytes, and has not ended."""


class Source(NamedTuple):
    name: str
    read: Callable[[int], bytes]
    named: bool  # By the user, who therefore expects messages in it.
    ignorable: bool = False  # Known by its name to hold no conversation.


class _File(NamedTuple):
    path: Path
    ignorable: bool = False


class Sources:
    def __init__(self, paths: Sequence[Path]) -> None:
        """Fail at once for a mistyped name, before anything is imported."""
        self._paths = list(dict.fromkeys(paths))
        self.bytes_read = 0
        for path in self._paths:
            try:
                if not _is_stdin(path):
                    path.stat()
            except OSError as error:
                raise InvalidRequest(f"Cannot read {path}: {error.strerror}.") from None

    def size(self) -> int | None:
        """Return what `bytes_read` will come to, unless an input is a pipe."""
        files = files_in(self._paths)
        if any(_is_stdin(file) or not file.is_file() for file in files):
            return None
        return sum(file.stat().st_size for file in files)

    def __iter__(self) -> Iterator[Source | Skip]:
        """Each source is open until the next is asked for."""
        for path in self._paths:
            for found in _walk(path):
                if isinstance(found, Skip):
                    yield found
                    continue
                try:
                    yield from self._sources_in(found, named=found.path == path)
                except Unreadable as error:
                    yield Skip(name_of(found.path), str(error))

    def _sources_in(self, found: _File, *, named: bool) -> Iterator[Source | Skip]:
        path = found.path
        with opened(path) as file:
            before, suffix = self.bytes_read, path.suffix.lower()

            def read(inner: Readable, size: int) -> bytes:
                data = read_fully(inner, size)
                self.bytes_read = (
                    before + file.tell()
                    if suffix in (".zip", ".gz")
                    else self.bytes_read + len(data)
                )
                return data

            if suffix == ".zip":
                yield from _members(path, file, read)
            else:
                inner = Gzip(file) if suffix == ".gz" else file
                yield Source(name_of(path), partial(read, inner), named, found.ignorable)


def files_in(paths: Sequence[Path]) -> list[Path]:
    return [found.path for path in paths for found in _walk(path) if isinstance(found, _File)]


def _members(
    path: Path, file: IO[bytes], read: Callable[[Readable, int], bytes]
) -> Iterator[Source | Skip]:
    with _reading():
        archive = Zip(file)
    in_export = is_export(PurePath(member.filename).name for member in archive.members)
    for member in archive.members:
        name, inside = f"{path}/{member.filename}", PurePath(member.filename)
        ignorable = is_ignorable(inside.name, in_export=in_export)
        if member.filename.endswith("/"):
            continue
        if hidden := [part for part in inside.parts if part.startswith(".") and part != ".."]:
            ignorable = ignorable or any(is_ignorable(part, in_export=False) for part in hidden)
            yield Skip(name, _HIDDEN, finding=not ignorable and member.file_size > 0)
        elif not name.lower().endswith(_SUFFIXES):
            yield Skip(name, _NOT_JSON, finding=not ignorable and member.file_size > 0)
        else:
            try:
                with _reading():
                    inner = archive.open(member)
            except Unreadable as error:
                yield Skip(name, str(error))
            else:
                yield Source(name, partial(read, inner), named=False, ignorable=ignorable)


def name_of(path: Path) -> str:
    return "standard input" if _is_stdin(path) else str(path)


def opened(path: Path) -> IO[bytes]:
    """Open it unbuffered. A thread that waits on a pipe would hold a buffer's lock at exit."""
    with _reading():
        return open(0, "rb", 0, closefd=False) if _is_stdin(path) else path.open("rb", 0)


def read_fully(file: Readable, size: int) -> bytes:
    data = bytearray()
    with _reading():
        while len(data) < size and (more := file.read(size - len(data))):
            data += more
    return bytes(data)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    # The last two are for a password, an unknown method, a damaged name or too great an expansion.
    except (*_READ_ERRORS, RuntimeError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise Unreadable(f"it cannot be read ({why!s:.200})") from None


def _is_stdin(path: Path) -> bool:
    return str(path) == "-"


def _walk(path: Path, top: Path | None = None) -> Iterator[_File | Skip]:
    if _is_stdin(path) or not path.is_dir():
        yield _File(path)
        return
    try:
        with _reading():
            entries = sorted(os.scandir(path), key=lambda entry: entry.name)
    except Unreadable as error:
        yield Skip(str(path), str(error))
        return
    top, in_export = top or path, is_export(entry.name for entry in entries)
    for entry in entries:
        found, name = path / entry.name, entry.name.lower().removesuffix(".gz")
        ignorable = is_ignorable(entry.name, in_export=in_export)
        if name.startswith("."):
            yield Skip(str(found), _HIDDEN, finding=not (ignorable or _is_empty(found)))
        elif entry.is_dir(follow_symlinks=False):
            yield from _walk(found, top)
        elif os.path.isdir(found):
            is_read_anyway = found.resolve().is_relative_to(top.resolve())
            yield Skip(str(found), "it is a link to a folder", finding=not is_read_anyway)
        elif not os.path.isfile(found):
            yield Skip(str(found), "it is not a regular file")
        elif name.endswith((*_SUFFIXES, ".zip")):
            yield _File(found, ignorable)
        else:
            yield Skip(str(found), _NOT_JSON, finding=not (ignorable or _is_empty(found)))


def _is_empty(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and path.stat().st_size == 0
    return False
