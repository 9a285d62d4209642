"""Embed through any endpoint that speaks OpenAI's `POST /embeddings`.

Endpoints differ in their limits and in how they word a refusal, so limits are found by halving:
first the request, and then a text that is refused alone. No reply is quoted, as it may echo text.
"""

import asyncio
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import time
from typing import Annotated

import httpx
import msgspec
import structlog
import tenacity

from intentlog.protocol.errors import Unavailable
from intentlog.settings import Endpoint
from intentlog.stores.embedders.contract import Embedder, encodable, mean_direction
from intentlog.stores.index.contract import Vector

log = structlog.get_logger()

DEFAULT_MODEL = "text-embedding-3-small"

_TEXTS_MAX = 256
_BYTES_MAX = 200_000  # A token is at least a byte, and OpenAI takes 300,000 in a request.
_REQUEST_SECONDS = 60
# How long a 429 or a failure is waited out here. Giving up on passages would pay for some twice.
_PASSAGES_SECONDS = 600
_QUERY_SECONDS = 10

_PROBE = "text"  # What any working endpoint accepts.
_UNSPLIT_CHARS = 64  # No model's limit is this low, so such a text is refused for another reason.
_REFUSALS = (400, 413, 422)
_ADVICE = {
    401: "Check OPENAI_API_KEY.",
    403: "Check OPENAI_API_KEY, and what it may do.",
    404: "Check OPENAI_BASE_URL, which usually ends in /v1, and the model in INTENTLOG_EMBEDDER.",
    429: "Wait, or raise the account's rate limit or quota.",
}


class _Item(msgspec.Struct):
    embedding: Annotated[list[float], msgspec.Meta(min_length=1, max_length=65_536)]
    index: int = 0


class _Reply(msgspec.Struct):
    data: list[_Item]


class _Failure(Unavailable):
    def __init__(self, what: str, status: int | None = None, retry_after: float = 0) -> None:
        advice = _ADVICE.get(status or 0, "Check OPENAI_BASE_URL and INTENTLOG_EMBEDDER.")
        super().__init__(
            f"The embedding endpoint {what}. The record is safe, and a search by keyword does "
            f"without it. {advice}"
        )
        self.status = status
        self.retry_after = retry_after


async def load(model: str, endpoint: Endpoint) -> Embedder:
    embedder = _OpenAI(model, endpoint)
    try:
        await embedder.probe(_QUERY_SECONDS)
    except BaseException:
        await embedder.close()
        raise
    return embedder


class _OpenAI:
    def __init__(self, model: str, endpoint: Endpoint) -> None:
        self.name = f"openai:{model}"
        self.dimensions: int | None = None
        self._model = model
        self._texts_max = _TEXTS_MAX
        headers = {"authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}
        self._http = httpx.AsyncClient(base_url=endpoint.url, headers=headers, timeout=None)

    async def embed_passages(self, texts: Sequence[str]) -> list[Vector]:
        vectors: list[Vector] = []
        for some in self._slices(texts):
            vectors += await self._embed(some, _PASSAGES_SECONDS)
        return vectors

    async def embed_query(self, text: str) -> Vector:
        [vector] = await self._embed([encodable(text)], _QUERY_SECONDS)
        return vector

    async def close(self) -> None:
        await self._http.aclose()

    async def probe(self, seconds: float) -> list[float]:
        [vector] = await self._request([_PROBE], seconds)
        self.dimensions = len(vector)
        return vector

    def _slices(self, texts: Sequence[str]) -> Iterator[list[str]]:
        held: list[str] = []
        held_bytes = 0
        for text in map(encodable, texts):
            size = len(text.encode())
            if held and (len(held) >= self._texts_max or held_bytes + size > _BYTES_MAX):
                yield held
                held, held_bytes = [], 0
            held.append(text)
            held_bytes += size
        if held:
            yield held

    async def _embed(self, texts: list[str], seconds: float) -> list[list[float]]:
        return (await self._embed_counting(texts, seconds))[0]

    async def _embed_counting(
        self, texts: list[str], seconds: float
    ) -> tuple[list[list[float]], bool]:
        """Return the vectors, and whether some text was refused by itself."""
        try:
            return await self._request(texts, seconds), False
        except _Failure as failure:
            if failure.status not in _REFUSALS:
                raise
        neutral = await self.probe(seconds)  # If this is refused too, no text is to blame.
        if len(texts) > 1:
            middle = (len(texts) + 1) // 2
            first, blamed = await self._embed_counting(texts[:middle], seconds)
            second, also = await self._embed_counting(texts[middle:], seconds)
            if not (blamed or also):
                self._texts_max = min(self._texts_max, middle)
            return first + second, blamed or also
        [text] = texts
        if len(text) <= _UNSPLIT_CHARS:  # It must not hold up the whole index.
            log.warning("the embedding endpoint refuses some words, which only keywords will find")
            return [neutral], True
        middle = len(text) // 2
        halves = [await self._embed([half], seconds) for half in (text[:middle], text[middle:])]
        return [mean_direction(halves[0][0], halves[1][0])], True

    async def _request(self, texts: list[str], seconds: float) -> list[list[float]]:
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(_is_passing),
            wait=_backoff,
            stop=tenacity.stop_before_delay(seconds),
            before_sleep=_log_wait,
            reraise=True,
        )
        return await retrying(self._post, texts, min(seconds, _REQUEST_SECONDS))

    async def _post(self, texts: list[str], seconds: float) -> list[list[float]]:
        inputs = [text if text.strip() else _PROBE for text in texts]  # Blank ones are refused.
        body = {"model": self._model, "input": inputs, "encoding_format": "float"}
        try:
            async with asyncio.timeout(seconds):
                response = await self._http.post("embeddings", json=body)
        except (httpx.HTTPError, TimeoutError) as error:
            raise _Failure(f"gave no answer ({type(error).__name__})") from None
        if not response.is_success:
            status = response.status_code
            raise _Failure(f"answered HTTP {status}", status, _retry_after(response.headers))
        with suppress(msgspec.DecodeError, UnicodeError):
            items = msgspec.json.decode(response.content, type=_Reply).data
            vectors = [item.embedding for item in sorted(items, key=lambda item: item.index)]
            sizes = {len(vector) for vector in vectors}
            if len(vectors) == len(texts) and self.dimensions in (None, *sizes) and len(sizes) == 1:
                return vectors
        raise _Failure("did not answer with one vector of the usual size for each text", 200)


def _is_passing(error: BaseException) -> bool:
    status = error.status if isinstance(error, _Failure) else 0
    return status is None or status in (408, 429) or status >= 500


def _backoff(state: tenacity.RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    asked = error.retry_after if isinstance(error, _Failure) else 0
    return asked + random.uniform(0, min(30, 0.1 * 2 ** min(state.attempt_number, 10)))


def _log_wait(state: tenacity.RetryCallState) -> None:
    if state.outcome and state.attempt_number.bit_count() == 1:
        log.warning("waiting for the embedder", error=str(state.outcome.exception()))


def _retry_after(headers: httpx.Headers) -> float:
    """Return the seconds that an endpoint asks for, up to a minute."""
    value, seconds = headers.get("retry-after", ""), 0.0
    with suppress(ValueError, TypeError):
        seconds = parsedate_to_datetime(value).timestamp() - time()
    with suppress(ValueError):
        seconds = float(value)
    return min(seconds, 60) if seconds > 0 else 0
