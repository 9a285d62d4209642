"""Write rows as JSON Lines or Parquet, holding only a few megabytes of them at a time."""

from collections.abc import AsyncIterator
from datetime import datetime
from types import UnionType
from typing import IO, Any, get_args, get_type_hints

import msgspec

from intentlog.protocol.errors import BadSetup
from intentlog.protocol.limits import MIB

_GROUP_ROWS_MAX = 16_384
_GROUP_CHARS_MAX = 8 * MIB


async def write_jsonl(row_type: type, rows: AsyncIterator[Any], file: IO[bytes]) -> int:
    count = 0
    async for row in rows:
        file.write(msgspec.json.encode(row._asdict()) + b"\n")
        count += 1
    return count


async def write_parquet(row_type: type, rows: AsyncIterator[Any], file: IO[bytes]) -> int:
    try:
        import pyarrow
        from pyarrow.parquet import ParquetWriter
    except ImportError:
        raise BadSetup(
            "Parquet needs the extra `intentlog[parquet]`. Nothing was written. Install it, or "
            "export JSON Lines."
        ) from None
    types = {
        str: pyarrow.string(),
        int: pyarrow.int64(),
        float: pyarrow.float64(),
        bool: pyarrow.bool_(),
        datetime: pyarrow.timestamp("us", "UTC"),
        dict[str, str]: pyarrow.map_(pyarrow.string(), pyarrow.string()),
    }
    schema = pyarrow.schema(
        (name, types[get_args(hint)[0] if isinstance(hint, UnionType) else hint])
        for name, hint in get_type_hints(row_type).items()
    )
    count = 0
    with ParquetWriter(file, schema, compression="zstd") as writer:
        async for group in _groups(rows):
            writer.write_table(
                pyarrow.table(list(map(list, zip(*group, strict=True))), schema=schema)
            )
            count += len(group)
    return count


async def _groups(rows: AsyncIterator[Any]) -> AsyncIterator[list[Any]]:
    group, chars = [], 0
    async for row in rows:
        group.append(row)
        chars += sum(len(value) for value in row if isinstance(value, str))
        if len(group) == _GROUP_ROWS_MAX or chars >= _GROUP_CHARS_MAX:
            yield group
            group, chars = [], 0
    if group:
        yield group
