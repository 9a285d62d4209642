"""`IntentlogVectorStore`: LangChain's vector store, kept as a collection of documents."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypeVar
from uuid import uuid4

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore

from intentlog import InvalidRequest, SyncClient
from intentlog.client.episode import Wait
from intentlog.features.collections import model
from intentlog.features.collections.client import Collection
from intentlog.integrations.client_loop import OnClientLoop, default_client
from intentlog.protocol.limits import QUERY_CHARS_MAX

T = TypeVar("T")
Scored = list[tuple[Document, float]]
Put = dict[str, Any]  # The arguments of `Collection.put`.

_BATCH = 256
_READS_AT_ONCE = 16


class IntentlogVectorStore(VectorStore):
    """Searches by the vectors of `embedding` or, with none, by the service's own search.

    An add returns at the stage `wait`. With `passages`, a search returns each document's best
    passage in place of its whole text. `client` is made from the environment unless given.
    """

    def __init__(
        self,
        collection: str = "langchain",
        embedding: Embeddings | None = None,
        *,
        client: SyncClient | None = None,
        wait: Wait = "complete",
        passages: bool = False,
    ) -> None:
        self._embedding, self._wait, self._passages = embedding, wait, passages
        self.client = client or default_client()
        self._loop = OnClientLoop(self.client, lambda log: log.collection(collection))

    @property
    def embeddings(self) -> Embeddings | None:
        return self._embedding

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings | None = None,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        store = cls(embedding=embedding, **kwargs)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        subject: str | None = None,
        **kwargs: Any,
    ) -> list[str]:
        puts = _puts(texts, metadatas, ids, subject, kwargs)
        for batch in _batches(puts):
            if self._embedding and (new := self._loop.call(partial(_reuse_vectors, batch))):
                _set_vectors(new, self._embedding.embed_documents([put["text"] for put in new]))
            self._loop.call(partial(_put, batch, self._wait))
        return [put["id"] for put in puts]

    async def aadd_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        subject: str | None = None,
        **kwargs: Any,
    ) -> list[str]:
        puts = _puts(texts, metadatas, ids, subject, kwargs)
        for batch in _batches(puts):
            if self._embedding and (new := await self._loop.acall(partial(_reuse_vectors, batch))):
                vectors = await self._embedding.aembed_documents([put["text"] for put in new])
                _set_vectors(new, vectors)
            await self._loop.acall(partial(_put, batch, self._wait))
        return [put["id"] for put in puts]

    def delete(self, ids: list[str] | None = None, **kwargs: Any) -> bool:
        return self._loop.call(partial(_delete, ids, **kwargs))

    async def adelete(self, ids: list[str] | None = None, **kwargs: Any) -> bool:
        return await self._loop.acall(partial(_delete, ids, **kwargs))

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return self._loop.call(partial(_get, ids))

    async def aget_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return await self._loop.acall(partial(_get, ids))

    def similarity_search_with_score(self, query: str, k: int = 4, **kwargs: Any) -> Scored:
        by = self._embedding.embed_query(query) if self._embedding else query
        return self._loop.call(partial(self._search, by, k, **kwargs))

    async def asimilarity_search_with_score(self, query: str, k: int = 4, **kwargs: Any) -> Scored:
        by = await self._embedding.aembed_query(query) if self._embedding else query
        return await self._loop.acall(partial(self._search, by, k, **kwargs))

    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return [found for found, _ in self.similarity_search_with_score(query, k, **kwargs)]

    async def asimilarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return [found for found, _ in await self.asimilarity_search_with_score(query, k, **kwargs)]

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[Document]:
        scored = self._loop.call(partial(self._search, embedding, k, **kwargs))
        return [found for found, _ in scored]

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        if not self._embedding:
            raise NotImplementedError(
                "The service's scores compare only within one search, so no threshold fits them. "
                "Give the store an `embedding`, or use `similarity_search_with_score`."
            )
        return lambda cosine: min(1.0, max(0.0, cosine))

    async def _search(
        self,
        by: str | Sequence[float],
        k: int,
        documents: Collection,
        *,
        filter: Mapping[str, Any] | None = None,
        subject: str | None = None,
    ) -> Scored:
        query, vector = (by[:QUERY_CHARS_MAX], None) if isinstance(by, str) else (None, by)
        hits = await documents.search(query, vector=vector, where=filter, limit=k, subject=subject)
        if self._passages:
            return [(_document(hit), hit.score) for hit in hits]
        whole = await _each(documents.get, [hit.id for hit in hits], _READS_AT_ONCE)
        # One that was replaced since the search may no longer match its filter.
        return [
            (_document(one), hit.score)
            for hit, one in zip(hits, whole, strict=True)
            if one and one.node_id == hit.node_id
        ]


def _puts(
    texts: Iterable[str],
    metadatas: Sequence[Mapping[str, Any]] | None,
    ids: Sequence[str | None] | None,
    subject: str | None,
    others: Mapping[str, Any],
) -> list[Put]:
    # LangChain's `index` passes `batch_size`. To ignore any other could lose a misspelt subject.
    if unknown := sorted(others.keys() - {"batch_size"}):
        raise TypeError(f"Adding documents takes no argument {unknown[0]!r}.")
    if isinstance(texts, str) or isinstance(ids, str):
        raise InvalidRequest("`texts` and `ids` are lists of strings. Nothing was written.")
    texts = list(texts)
    if any(given is not None and len(given) != len(texts) for given in (metadatas, ids)):
        raise InvalidRequest("Give one id and one metadata for each text. Nothing was written.")
    nothing = [None] * len(texts)
    return [
        {"id": id or str(uuid4()), "text": text, "metadata": metadata, "subject": subject}
        for text, metadata, id in zip(texts, metadatas or nothing, ids or nothing, strict=True)
    ]


def _batches(puts: list[Put]) -> Iterator[list[Put]]:
    last = list({put["id"]: put for put in puts}.values())
    return (last[at : at + _BATCH] for at in range(0, len(last), _BATCH))


async def _reuse_vectors(puts: list[Put], documents: Collection) -> list[Put]:
    """Give each put whose text is unchanged its stored vector, and return the others."""
    by_id = {put["id"]: put for put in puts}
    # One read says which exist, so new documents cost no read each.
    stored = [one.id async for one in documents.versions(ids=list(by_id))]
    get = partial(documents.get, vectors=True)
    for one in await _each(get, stored, _READS_AT_ONCE):
        if one and one.vectors and not one.chunks and one.text == by_id[one.id]["text"]:
            by_id[one.id]["vectors"] = one.vectors
    return [put for put in puts if "vectors" not in put]


def _set_vectors(puts: list[Put], vectors: list[list[float]]) -> None:
    for put, vector in zip(puts, vectors, strict=True):
        put["vectors"] = [vector]


async def _put(puts: list[Put], wait: Wait, documents: Collection) -> None:
    await documents.put_many(puts, wait=wait)


async def _delete(ids: Sequence[str] | None, documents: Collection) -> bool:
    if ids is None or isinstance(ids, str):
        raise InvalidRequest("`delete` takes a list of ids. Nothing was deleted.")
    await _each(documents.delete, ids, _BATCH)
    return True


async def _get(ids: Sequence[str], documents: Collection) -> list[Document]:
    found = await _each(documents.get, list(dict.fromkeys(filter(None, ids))), _READS_AT_ONCE)
    return [_document(one) for one in found if one]


async def _each(
    call: Callable[[str], Coroutine[Any, Any, T]], ids: Sequence[str], at_once: int
) -> list[T]:
    results: list[T] = []
    for at in range(0, len(ids), at_once):
        results += await asyncio.gather(*map(call, ids[at : at + at_once]))
    return results


def _document(found: model.Document | model.DocumentHit) -> Document:
    return Document(found.text, id=found.id, metadata=found.metadata)
