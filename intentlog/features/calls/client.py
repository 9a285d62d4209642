"""`log.calls`, async and blocking."""

import builtins
from collections.abc import AsyncIterator
from uuid import UUID

import msgspec

from intentlog.client.blocking import blocking
from intentlog.client.ids import EpisodeRef, Located, episode_id_of
from intentlog.client.namespace import Namespace, SyncNamespace, read_method
from intentlog.features.calls import reads
from intentlog.features.calls.model import CallInfo, ModelInput
from intentlog.features.calls.shown import Link
from intentlog.features.threads.client import Threads
from intentlog.protocol.rows import NodeKey


class Calls(Namespace):
    attribute = "calls"
    __call__ = read_method(reads.FIND_CALLS)
    totals = read_method(reads.TOTAL_CALLS)

    def list(self, episode: EpisodeRef) -> AsyncIterator[CallInfo]:
        """Yield an episode's model calls and tool calls, in the order in which they ended."""
        return self._pages(reads.LIST_CALLS(episode_id_of(episode)))

    async def shown(self, call: Located) -> ModelInput:
        """Return exactly what a model call was shown: its messages, and its tools' schemas."""
        key = NodeKey(call.episode_id, call.node_id)
        keys = (await self._read(reads.GET_SHOWN(*key))).links[-1].shown
        details = (await self._read(reads.GET_CALL(*key))).model_call
        tools = details.tools if details else None
        wanted = list(dict.fromkeys(filter(None, [*keys, tools])))
        found = dict(zip(wanted, await Threads(self)._by_node(wanted), strict=True))
        schemas = found[tools].content if tools else None
        messages = [found[key] if key else None for key in keys]
        return ModelInput(messages, msgspec.json.decode(schemas) if schemas else None)

    async def _last_chain(self, episode_id: UUID) -> builtins.list[Link]:
        return (await self._read(reads.GET_LAST_SHOWN(episode_id))).links


class SyncCalls(SyncNamespace):
    async_class = Calls
    __call__ = blocking(Calls.__call__)
    totals = blocking(Calls.totals)
    list = blocking(Calls.list)
    shown = blocking(Calls.shown)
    _last_chain = blocking(Calls._last_chain)
