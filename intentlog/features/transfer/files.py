"""Write and read an export's file a line at a time, off the event loop."""

import asyncio
from typing import IO

from intentlog.features.transfer.model import LINE_BYTES_MAX, ExportRefused, Header, Lines, Record
from intentlog.protocol.errors import InvalidRequest


class CutShort(InvalidRequest):
    """The file ends early, as it does when a pipe breaks. What it had is still good."""


class Writer:
    def __init__(self, file: IO[bytes]) -> None:
        self.lines = Lines()
        self._file = file

    async def write(self, record: Header | Record) -> None:
        try:
            await asyncio.to_thread(self._write, record)
        except OSError as error:
            raise InvalidRequest(f"Cannot write the export: {error.strerror}.") from None

    def _write(self, record: Header | Record) -> None:
        self._file.write(self.lines.encode(record))
        self._file.flush()


class Reader:
    def __init__(self, file: IO[bytes]) -> None:
        self.lines = Lines()
        self._file = file

    async def header(self) -> Header:
        return self.lines.decode_header(await self._whole_line())

    async def record(self) -> Record:
        return await asyncio.to_thread(self.lines.decode, await self._whole_line())

    async def require_end_of_file(self) -> None:
        if await self._read():
            raise ExportRefused("it goes on after its last line")

    async def _whole_line(self) -> bytes:
        line = await self._read()
        if line.endswith(b"\n"):
            return line
        if len(line) == LINE_BYTES_MAX:
            raise ExportRefused(f"line {self.lines.number + 1:,} is longer than any can be")
        raise CutShort(
            f"The export is cut short after line {self.lines.number:,}, so none of it is served. "
            "Import the whole file to go on from there, or see `intentlog imports`."
        )

    async def _read(self) -> bytes:
        try:
            return await asyncio.to_thread(self._file.readline, LINE_BYTES_MAX)
        except OSError as error:
            raise InvalidRequest(f"Cannot read the export: {error.strerror}.") from None
