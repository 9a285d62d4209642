"""A local MinIO. Unlike some small S3 servers, it syncs an object before it confirms the PUT."""

import httpx
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from intentlog.local.ports import HOST
from intentlog.local.server import Server

_USER = "intentlog"
_BUCKET = "intentlog"
_REGION = "us-east-1"


class Minio(Server):
    name = "minio"

    @property
    def env(self) -> dict[str, str]:
        return s3_env(self.port, self._password)

    async def _launch(self) -> None:
        command = [
            str(self._program),
            "server",
            "--quiet",
            f"--address={HOST}:{self.port}",
            f"--certs-dir={self.folder / 'certs'}",  # Else it looks in the user's home.
            str(self.folder / "data"),
        ]
        await self._spawn(command, env={"HOME": str(self.folder), **minio_env(self._password)})

    async def _ready(self) -> bool:
        return await ensure_bucket(self.port, self._password)


def minio_env(password: str) -> dict[str, str]:
    """The server's own settings."""
    return {
        "MINIO_ROOT_USER": _USER,
        "MINIO_ROOT_PASSWORD": password,
        "MINIO_BROWSER": "off",  # The console would listen on every interface.
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }


def s3_env(port: int, password: str) -> dict[str, str]:
    """A client's settings."""
    return {
        "INTENTLOG_S3_URL": f"s3://{_BUCKET}/packs",
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_ACCESS_KEY_ID": _USER,
        "AWS_SECRET_ACCESS_KEY": password,
        "AWS_DEFAULT_REGION": _REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


async def ensure_bucket(port: int, password: str) -> bool:
    """Try once to create the bucket, and return whether it exists now."""
    # Signed by hand, because a boto client would obey the user's AWS profile and proxy.
    url = f"http://{HOST}:{port}/{_BUCKET}"
    request = AWSRequest("PUT", url)
    S3SigV4Auth(Credentials(_USER, password), "s3", _REGION).add_auth(request)
    try:
        # Plain HTTP, so there is no point in loading certificates on every try.
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=5) as client:
            response = await client.put(url, headers=dict(request.headers))
    except httpx.TransportError:
        return False
    return response.is_success or "BucketAlreadyOwnedByYou" in response.text
