"""The ephemeral coordinator: the queue, answers, spine tips and workers' leases.

Losing any of it costs time and nothing else. `protocol.queue` has the side that clients see.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple, Self
from uuid import UUID

import msgspec
from redis.asyncio import BlockingConnectionPool, Redis
from redis.exceptions import RedisError

from intentlog.protocol.errors import BadSetup, Unavailable
from intentlog.protocol.limits import BATCH_BYTES_MAX
from intentlog.protocol.queue import PARTITIONS, TTL_SECONDS, Entry, partition_keys, redis_key
from intentlog.protocol.views import Backlog
from intentlog.protocol.wire import Answer

_INBOX_PUSHES_MAX = 4096  # A client that misses an answer asks again.

# A partition is always read from its head, and reading removes nothing. Two readers may then
# repeat each other's work but can never reorder it, which a consumer group cannot promise.
_TAKE = """#!lua flags=no-writes
local room, bytes_room, taken = tonumber(ARGV[1]), tonumber(ARGV[2]), {}
for k = 1, #KEYS, 2 do
  -- One entry at a time if the partition holds more bytes than there is room for.
  local all_fit = (tonumber(redis.call('GET', KEYS[k + 1])) or 0) <= bytes_room
  local from = '-'
  while room > 0 and bytes_room > 0 do
    local wanted = all_fit and room or 1
    local entries = redis.call('XRANGE', KEYS[k], from, '+', 'COUNT', wanted)
    for _, entry in ipairs(entries) do
      local named = {token = '', intent = '', content = '', reply = ''}
      for i = 1, #entry[2], 2 do named[entry[2][i]] = entry[2][i + 1] end
      taken[#taken + 1] =
        {(k - 1) / 2, entry[1], named.token, named.intent, named.content, named.reply}
      room, bytes_room = room - 1, bytes_room - #named.intent - #named.content
      from = '(' .. entry[1]
    end
    if #entries < wanted then break end
  end
end
return taken
"""

# This must run when Redis is full, since it is what makes room.
_SETTLE = f"""#!lua flags=allow-oom
local tips, inboxes = tonumber(ARGV[1]), tonumber(ARGV[2])
local function segment_count(tip) return tonumber(string.match(tip or '', '^%d+')) or -1 end
for k = 1, tips do
  if segment_count(ARGV[k + 2]) >= segment_count(redis.call('GET', KEYS[k])) then
    redis.call('SET', KEYS[k], ARGV[k + 2], 'EX', {TTL_SECONDS["tip"]})
  end
end
for k = tips + 1, tips + inboxes do
  redis.call('RPUSH', KEYS[k], ARGV[k + 2])
  redis.call('LTRIM', KEYS[k], -{_INBOX_PUSHES_MAX}, -1)
  redis.call('EXPIRE', KEYS[k], {TTL_SECONDS["inbox"]})
end
for k = tips + inboxes + 1, #KEYS, 2 do
  local ids = cjson.decode(ARGV[k + 2])
  local freed = math.floor(ARGV[k + 3] * redis.call('XDEL', KEYS[k], unpack(ids)) / #ids)
  local left = (tonumber(redis.call('GET', KEYS[k + 1])) or 0) - freed
  if redis.call('XLEN', KEYS[k]) == 0 then
    redis.call('DEL', KEYS[k + 1])
  else
    redis.call('SET', KEYS[k + 1], math.max(left, 0), 'EX', {TTL_SECONDS["queued-bytes"]})
  end
end
"""

# Leases run on Redis's clock, so workers need not agree on the time. One that ends further off
# than any lease can was set before that clock stepped back.
_RENEW_LEASE = f"""#!lua flags=allow-oom
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
if ARGV[1] then redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1]) end
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
redis.call('ZREMRANGEBYSCORE', KEYS[1], now + 3601, '+inf')
redis.call('EXPIRE', KEYS[1], {TTL_SECONDS["workers"]})
return redis.call('ZRANGE', KEYS[1], 0, -1)
"""

# An entry's id starts with the time at which it was added.
_BACKLOG = """#!lua flags=no-writes
local time = redis.call('TIME')
local count, oldest_ms = 0, 0
for _, key in ipairs(KEYS) do
  count = count + redis.call('XLEN', key)
  for _, head in ipairs(redis.call('XRANGE', key, '-', '+', 'COUNT', 1)) do
    oldest_ms = math.max(oldest_ms, time[1] * 1000 + time[2] / 1000 - string.match(head[1], '%d+'))
  end
end
return {count, oldest_ms}
"""


class Queued(NamedTuple):
    partition: int
    entry_id: bytes
    entry: Entry


class Tip(NamedTuple):
    """A hint of how long an episode's spine is. Nothing relies on it."""

    episode_id: UUID
    segment_count: int
    spine_root: bytes

    def encode(self) -> bytes:
        return f"{self.segment_count}:{self.spine_root.hex()}".encode()


class Queue:
    def __init__(self, redis: Redis, timeout_seconds: float) -> None:
        self._redis = redis
        self._timeout_seconds = timeout_seconds
        self._take = redis.register_script(_TAKE)
        self._settle = redis.register_script(_SETTLE)
        self._renew_lease = redis.register_script(_RENEW_LEASE)
        self._backlog = redis.register_script(_BACKLOG)

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str, timeout_seconds: float) -> AsyncIterator[Self]:
        try:
            pool = BlockingConnectionPool.from_url(url, max_connections=16, socket_timeout=None)
        except ValueError:
            raise BadSetup("INTENTLOG_REDIS_URL is not a valid Redis URL.") from None
        try:
            yield cls(Redis(connection_pool=pool), timeout_seconds)
        finally:
            await pool.disconnect()

    async def take(self, partitions: Sequence[int], count_max: int) -> list[Queued]:
        """Read one batch from the heads of `partitions`, in the order given."""
        keys = [key for partition in partitions for key in partition_keys(partition)]
        async with self._call():
            taken = await self._take(keys, [count_max, BATCH_BYTES_MAX])
        return [Queued(partitions[row[0]], row[1], Entry._make(row[2:])) for row in taken]

    async def wait(self, partitions: Sequence[int], seconds: float) -> None:
        """Return once one of `partitions` has an entry, or after `seconds`."""
        async with self._call(seconds):
            await self._redis.xread(
                {redis_key("queue", partition): 0 for partition in partitions},
                count=1,
                block=max(1, round(seconds * 1000)),
            )

    async def settle(
        self, tips: Sequence[Tip], answers: Mapping[str, list[Answer]], done: Iterable[Queued]
    ) -> None:
        """Set tips, send answers to their inboxes, and delete entries, as one step."""
        keys = [redis_key("tip", tip.episode_id) for tip in tips]
        keys += [redis_key("inbox", inbox) for inbox in answers]
        args: list[bytes | int] = [len(tips), len(answers)]
        args += [tip.encode() for tip in tips]
        args += map(msgspec.json.encode, answers.values())
        by_partition = defaultdict(list)
        for queued in done:
            by_partition[queued.partition].append(queued)
        for partition, group in by_partition.items():
            keys += partition_keys(partition)
            args.append(msgspec.json.encode([queued.entry_id.decode() for queued in group]))
            args.append(sum(len(q.entry.intent) + len(q.entry.content) for q in group))
        async with self._call():
            await self._settle(keys, args)

    async def renew_lease(self, worker: str, seconds: float) -> list[str]:
        """Keep `worker` among the living for `seconds` more, and return all of them."""
        return await self._living(worker, seconds)

    async def workers(self) -> list[str]:
        return await self._living()

    async def backlog(self) -> Backlog:
        keys = [redis_key("queue", partition) for partition in range(PARTITIONS)]
        async with self._call():
            count, oldest_ms = await self._backlog(keys)
        return Backlog(count, oldest_ms / 1000 if count else None)

    async def _living(self, *renewal: str | float) -> list[str]:
        async with self._call():
            living = await self._renew_lease([redis_key("workers")], renewal)
        return sorted(worker.decode() for worker in living)

    @asynccontextmanager
    async def _call(self, blocking_seconds: float = 0) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._timeout_seconds + blocking_seconds):
                yield
        except (RedisError, OSError) as error:
            raise Unavailable(
                f"Redis failed a call ({type(error).__name__}). Committed writes are safe. "
                "Check the server (7.0 or newer) and INTENTLOG_REDIS_URL."
            ) from error
