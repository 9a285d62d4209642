"""Run a few calls to S3 at once."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

T = TypeVar("T")

PACKS_AT_ONCE = 4  # Each is held in memory whole.


async def all_of(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Raise a call's error only once the others have ended, so that none outlives its caller."""
    results: list[T] = []
    for result in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results
