"""Compare a folder's files with a collection, and put and delete what differs."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from intentlog.client.episode import Wait
from intentlog.features.collections import puts
from intentlog.features.collections.client import Collection
from intentlog.features.collections.model import Current
from intentlog.features.collections.sync.extracted import Unreadable
from intentlog.features.collections.sync.folder import File, Skip
from intentlog.features.collections.sync.text import read_text
from intentlog.protocol.errors import InvalidRequest, Refused
from intentlog.protocol.limits import MIB

Action = Literal["added", "updated", "unchanged", "deleted", "kept", "skipped", "failed"]

_MARK = {"written_by": "sync"}
_BATCH_FILES = 256
_BATCH_CHARS = 8 * MIB
_READS_AT_ONCE = 8
_NOT_OURS = "sync did not write the document with this id; --all lets it"


class Outcome(NamedTuple):
    id: str
    action: Action
    note: str | None = None


class _Put(NamedTuple):
    id: str
    text: str
    metadata: dict[str, Any]
    warning: str | None


@dataclass
class Sync:
    """Each write names the version that was compared, so it never undoes another's."""

    documents: Collection
    report: Callable[[Outcome], None]
    prefix: str = ""
    dry_run: bool = False
    take_all: bool = False  # Also replace and delete what sync did not write.
    force: bool = False  # Even if most documents would be deleted.
    wait: Wait = "committed"

    async def run(self, files: Sequence[File], skips: Sequence[Skip]) -> None:
        self._reads = asyncio.Semaphore(_READS_AT_ONCE)
        self._stored = {one.id: one async for one in self.documents.versions(prefix=self.prefix)}
        for skip in skips:
            self.report(Outcome(skip.id, "failed" if skip.failed else "skipped", skip.why))
        gone = await self._gone({one.id for one in files}, {one.id for one in skips})
        unread = iter(files)
        while batch := await asyncio.to_thread(self._read_some, unread):
            for outcome in await asyncio.gather(*map(self._put, batch)):
                self.report(outcome)
        # Last, so that a renamed file is never absent under both of its names.
        for some in _batches(gone):
            for outcome in await asyncio.gather(*map(self._delete, some)):
                self.report(outcome)

    async def _gone(self, files: set[str], skipped: set[str]) -> list[Current]:
        """Return the documents to delete, or refuse if this looks like the wrong folder."""
        absent = [
            one
            for id, one in self._stored.items()
            if id not in files and skipped.isdisjoint(accumulate(id.split("/"), "{}/{}".format))
        ]
        gone = []
        for some in _batches(absent):
            for one, ours in zip(some, await asyncio.gather(*map(self._ours, some)), strict=True):
                if ours:
                    gone.append(one)
                else:
                    self.report(Outcome(one.id, "kept"))
        staying = len(self._stored) - len(absent)
        if len(gone) > staying and not self.force:
            raise InvalidRequest(
                f"This would delete {len(gone):,} of {len(gone) + staying:,} documents, such as "
                f"{gone[0].id!r}. Nothing was changed. If the folder is the right one, add "
                "--force. To keep several folders in a collection, give each a --prefix."
            )
        return gone

    async def _ours(self, stored: Current) -> bool:
        if self.take_all:
            return True
        async with self._reads:
            document = await self.documents.get(stored.id)
        return document is not None and _MARK.items() <= document.metadata.items()

    def _read_some(self, files: Iterator[File]) -> list[_Put | Outcome]:
        batch, chars = list[_Put | Outcome](), 0
        while len(batch) < _BATCH_FILES and chars < _BATCH_CHARS and (file := next(files, None)):
            batch.append(read := self._read(file))
            chars += len(read.text) if isinstance(read, _Put) else 0
        return batch

    def _read(self, file: File) -> _Put | Outcome:
        metadata = _MARK | {"folder": file.id.rpartition("/")[0]}
        try:
            text, warning = read_text(file.path, listed=True)
            write = puts.put(self.documents.name, None, file.id, text, {"metadata": metadata})
        except (Unreadable, InvalidRequest) as error:
            return Outcome(file.id, "failed", str(error))
        if (stored := self._stored.get(file.id)) and stored.content_digest == write.digest:
            return Outcome(file.id, "unchanged", warning)
        return _Put(file.id, text, metadata, warning)

    async def _put(self, put: _Put | Outcome) -> Outcome:
        if isinstance(put, Outcome):
            return put
        stored = self._stored.get(put.id)
        if stored and not await self._ours(stored):
            return Outcome(put.id, "failed", _NOT_OURS)
        try:
            if not self.dry_run:
                version = stored.version if stored else 0
                await self.documents.put(
                    put.id, put.text, metadata=put.metadata, if_version=version, wait=self.wait
                )
        except Refused as error:
            return Outcome(put.id, "failed", error.message)
        return Outcome(put.id, "updated" if stored else "added", put.warning)

    async def _delete(self, stored: Current) -> Outcome:
        try:
            if not self.dry_run:
                await self.documents.delete(stored.id, if_version=stored.version)
        except Refused as error:
            return Outcome(stored.id, "failed", error.message)
        return Outcome(stored.id, "deleted")


def _batches(documents: list[Current]) -> Iterator[list[Current]]:
    return (documents[at : at + _BATCH_FILES] for at in range(0, len(documents), _BATCH_FILES))
