"""Base classes for a feature's part of the client, such as `log.state`.

    class Notes(Namespace):
        attribute = "notes"
        list = read_method(LIST_NOTES)

        async def add(self, episode: EpisodeRef, text: str) -> Receipt:
            return await self._write(episode, AddNote, text)

    class SyncNotes(SyncNamespace):
        async_class = Notes
        list = blocking(Notes.list)
        add = blocking(Notes.add)

With `namespaces=["client:SyncNotes"]` in the feature's declaration, both clients have `log.notes`.
`Notes(log)` and `SyncNotes(log)` give the same, with types that editors can see.
"""

from collections.abc import AsyncIterator, Callable
from inspect import Parameter, signature
from typing import Any, ClassVar, get_origin, overload

from intentlog.client.blocking import Async, Blocking, Method, P, T
from intentlog.client.episode_writer import EpisodeWriter
from intentlog.client.ids import EpisodeRef, episode_id_of
from intentlog.client.session import HasSession
from intentlog.protocol.read_spec import Call, Read
from intentlog.protocol.views import Page
from intentlog.protocol.wire import Receipt


class Namespace:
    attribute: ClassVar[str]  # Its name on the clients.

    def __init__(self, client: HasSession) -> None:
        self._session = client._session

    async def _write(
        self,
        episode: EpisodeRef,
        kind: Callable[..., Any],
        content: str | bytes = b"",
        **fields: Any,
    ) -> Receipt:
        """Commit the operation `kind(**fields)`. `fields` may include the `WriteOptions`."""
        writer = EpisodeWriter(self._session, episode_id_of(episode))
        return await writer._write(kind, content, **fields)

    async def _read(self, call: Call[T]) -> T:
        return await self._session.api.read(call)

    def _per_loop(self, kind: Callable[[HasSession], T]) -> T:
        """Return the client's one such object for this process and event loop."""
        shared = self._session.writers.current().shared
        if kind not in shared:
            shared[kind] = kind(self)
        found: T = shared[kind]
        return found

    def _pages(self, call: Call[Page[T]]) -> AsyncIterator[T]:
        return self._session.api.pages(call)


class SyncNamespace(Blocking):
    async_class: ClassVar[type[Namespace]]

    def __init__(self, client: Blocking) -> None:
        super().__init__(self.async_class(client._inner), client._clients)


@overload
def read_method(read: Read[P, Any, Page[T]]) -> Method[P, AsyncIterator[T]]: ...
@overload
def read_method(read: Read[P, Any, T]) -> Method[P, Async[T]]: ...
def read_method(read: Read[..., Any, Any]) -> Callable[..., Any]:
    """Make a `Namespace` method that takes a read's arguments. A paged one yields every item."""

    def pages(self: Namespace, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        return self._pages(read(*args, **kwargs))

    async def once(self: Namespace, *args: Any, **kwargs: Any) -> Any:
        return await self._read(read(*args, **kwargs))

    method = pages if get_origin(read.result) is Page else once
    arguments = signature(read.arguments)
    parameters = [Parameter("self", Parameter.POSITIONAL_ONLY), *arguments.parameters.values()]
    method.__signature__ = arguments.replace(parameters=parameters)  # type: ignore[union-attr]
    method.__doc__ = f"{read.summary}."
    return method
