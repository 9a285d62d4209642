"""The durable content store: a prefix of one S3 bucket.

Nothing here is conditional. Servers disagree about conditional PUT, so Postgres picks each winner.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache
from typing import Any, Self
from urllib.parse import urlsplit

import aioboto3
import aiohttp
from aiobotocore.config import AioConfig
from aiobotocore.httpsession import AIOHTTPSession
from botocore.exceptions import BotoCoreError, ClientError
from botocore.handlers import add_expect_header

from intentlog.client.tls import tls_trouble
from intentlog.metrics import store_call
from intentlog.protocol.errors import Unavailable
from intentlog.protocol.operations.base import Span

_CONNECTIONS = 32
_MEANINGS = {
    "InvalidAccessKeyId": " (it does not know AWS_ACCESS_KEY_ID)",
    "SignatureDoesNotMatch": " (it refused AWS_SECRET_ACCESS_KEY)",
}


class Bucket:
    def __init__(self, client: Any, url: str, timeout_seconds: float) -> None:
        parts = urlsplit(url)
        self.url = url.rstrip("/")
        self._client = client
        self._name = parts.netloc
        self._prefix = f"{parts.path.strip('/')}/".lstrip("/")
        self._timeout_seconds = timeout_seconds

    @classmethod
    @asynccontextmanager
    async def open(
        cls, url: str, aws: Mapping[str, str], timeout_seconds: float
    ) -> AsyncIterator[Self]:
        config = AioConfig(
            retries={"total_max_attempts": 1},  # Our callers retry, and know when that is safe.
            http_session_cls=_VerifyingSession,
            max_pool_connections=_CONNECTIONS,
            user_agent="intentlog",  # The default is built twice for each request.
            # Some compatible servers refuse botocore's CRC32. Frames have checksums of their own.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        async with _session().client(
            "s3",
            endpoint_url=aws.get("AWS_ENDPOINT_URL"),
            verify=aws.get("AWS_CA_BUNDLE"),
            config=config,
            aws_access_key_id=aws.get("AWS_ACCESS_KEY_ID"),
            aws_secret_access_key=aws.get("AWS_SECRET_ACCESS_KEY"),
            aws_session_token=aws.get("AWS_SESSION_TOKEN"),
            region_name=aws.get("AWS_REGION") or aws.get("AWS_DEFAULT_REGION"),
        ) as client:
            # It would ask leave before sending each body, which costs a round trip.
            client.meta.events.unregister("before-call.s3", add_expect_header)
            _keep_keys_from_the_endpoint_cache(client)
            yield cls(client, url, timeout_seconds)

    async def put(self, key: str, data: bytes) -> None:
        async with self._call("PUT"):
            await self._client.put_object(**self._at(key), Body=data)

    async def get(self, key: str, span: Span | None = None) -> bytes | None:
        """Return an object, or as much as it has of one span. None if there is no such object."""
        within = {"Range": f"bytes={span.offset}-{sum(span) - 1}"} if span else {}
        async with self._call("GET"):
            try:
                response = await self._client.get_object(**self._at(key), **within)
            except ClientError as error:
                if _code(error) == "NoSuchKey":
                    return None
                if _code(error) == "InvalidRange":
                    return b""
                raise
            async with response["Body"] as body:
                data: bytes = await body.read()
                return data

    async def exists(self, key: str) -> bool:
        # Not HEAD, whose bare 404 cannot tell a missing object from a missing bucket.
        return await self.get(key, Span(0, 1)) is not None

    async def delete(self, key: str) -> bool:
        """Delete every version, and return whether there was one.

        In a versioned bucket, a plain DELETE would only hide the bytes.
        """
        deleted: set[str] = set()
        while versions := await self.versions(key):
            if deleted.intersection(versions):
                raise Unavailable(f"S3 confirmed a delete, but still lists {self.url}/{key}.")
            for version in versions:
                async with self._call("DELETE"):
                    await self._client.delete_object(**self._at(key), VersionId=version)
            deleted.update(versions)
        return bool(deleted)

    async def keys(self, *, after: str = "") -> list[str]:
        """Return the next page of keys, in order. An empty page is the end."""
        where = {"Bucket": self._name, "Prefix": self._prefix}
        position = {"StartAfter": self._prefix + after} if after else {}
        while True:
            async with self._call("LIST"):
                page = await self._client.list_objects_v2(**where, **position)
            found = [item["Key"].removeprefix(self._prefix) for item in page.get("Contents", [])]
            if after and after in found:  # SeaweedFS lists it again, in a versioned bucket.
                found.remove(after)
            if found or not page.get("IsTruncated"):
                return found
            position = {"ContinuationToken": page["NextContinuationToken"]}

    async def versioning(self) -> str | None:
        """Return `Enabled` or `Suspended`, or None if the bucket was never versioned."""
        async with self._call("GetBucketVersioning"):
            status: str | None = (await self._client.get_bucket_versioning(Bucket=self._name)).get(
                "Status"
            )
            return status

    async def object_lock(self) -> dict[str, Any]:
        async with self._call("GetObjectLockConfiguration"):
            try:
                found = await self._client.get_object_lock_configuration(Bucket=self._name)
            except ClientError as error:
                if _code(error) in ("ObjectLockConfigurationNotFoundError", "NotImplemented"):
                    return {}
                raise
            return dict(found.get("ObjectLockConfiguration", {}))

    async def versions(self, key: str) -> list[str]:
        full_key = self._prefix + key
        async with self._call("LIST"):
            page = await self._client.list_object_versions(Bucket=self._name, Prefix=full_key)
        listed = page.get("Versions", []) + page.get("DeleteMarkers", [])
        return [item["VersionId"] for item in listed if item["Key"] == full_key]

    def _at(self, key: str) -> dict[str, str]:
        return {"Bucket": self._name, "Key": self._prefix + key}

    @asynccontextmanager
    async def _call(self, verb: str) -> AsyncIterator[None]:
        with store_call("s3"):
            try:
                async with asyncio.timeout(self._timeout_seconds):
                    yield
            except (ClientError, BotoCoreError, aiohttp.ClientError, OSError) as error:
                raise Unavailable(
                    f"S3 failed a call ({verb}) under {self.url}: {_trouble(error)}. "
                    "Committed writes are safe. "
                    "Check the bucket, INTENTLOG_S3_URL and the AWS_* settings."
                ) from error


class _VerifyingSession(AIOHTTPSession):  # type: ignore[misc]
    """aiobotocore 2.25 accepts a certificate for any host, and through a proxy, any at all."""

    def _get_ssl_context(self) -> ssl.SSLContext:
        context: ssl.SSLContext = super()._get_ssl_context()
        context.check_hostname = True
        return context

    def _setup_proxy_ssl_context(self, proxy_url: str) -> ssl.SSLContext:
        return super()._setup_proxy_ssl_context(proxy_url) or self._get_ssl_context()


@cache
def _session() -> Any:
    return aioboto3.Session()  # It keeps the API's description, which is slow to load.


def _keep_keys_from_the_endpoint_cache(client: Any) -> None:
    """No endpoint rule reads the key, yet botocore 1.40 runs them all again for each new one."""
    for operation in ("PutObject", "GetObject"):
        inputs = client.meta.service_model.operation_model(operation).context_parameters
        inputs[:] = [parameter for parameter in inputs if parameter.name != "Key"]


def _trouble(error: Exception) -> str:
    if isinstance(error, ClientError):
        return _code(error) + _MEANINGS.get(_code(error), "")
    trouble = tls_trouble(error)
    return f"{trouble} (see AWS_CA_BUNDLE)" if trouble else type(error).__name__


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))
