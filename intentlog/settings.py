"""The service's settings. A bad one fails at start-up, by name."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from intentlog.protocol.errors import BadSetup

_AWS_NAMES = (
    "AWS_ENDPOINT_URL",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_DEFAULT_REGION",
    "AWS_REGION",
)


class Ages(NamedTuple):
    """When recovery ends an episode unasked. None means never."""

    idle_seconds: float | None = None
    retention_days: float | None = None


@dataclass(frozen=True, kw_only=True)
class Settings:
    # URLs carry passwords, so none of them is printed.
    postgres_url: str = field(repr=False)
    redis_url: str = field(repr=False)
    s3_url: str
    aws: Mapping[str, str] = field(repr=False)
    qdrant_url: str | None = field(repr=False)
    qdrant_api_key: str | None = field(repr=False)
    qdrant_path: Path | None
    embedder: str
    lease_seconds: float  # How long a silent process keeps its partitions and its batches.
    store_timeout_seconds: float  # The deadline of one call to one store.
    drain_seconds: float  # How long a stopping process may take over the work in hand.
    ages: Ages

    @classmethod
    def from_env(cls, env: Mapping[str, str] = os.environ) -> Self:
        qdrant_path = env.get("INTENTLOG_QDRANT_PATH")
        qdrant_url = None
        if env.get("INTENTLOG_QDRANT_URL"):
            if qdrant_path:
                raise BadSetup("Set INTENTLOG_QDRANT_URL or INTENTLOG_QDRANT_PATH, not both.")
            qdrant_url = _url(env, "INTENTLOG_QDRANT_URL", "http", "https")
        return cls(
            postgres_url=_url(env, "INTENTLOG_POSTGRES_URL", "postgresql", "postgres"),
            redis_url=_url(env, "INTENTLOG_REDIS_URL", "redis", "rediss", "unix"),
            s3_url=_url(env, "INTENTLOG_S3_URL", "s3"),
            aws={name: env[name] for name in _AWS_NAMES if env.get(name)},
            qdrant_url=qdrant_url,
            qdrant_api_key=env.get("INTENTLOG_QDRANT_API_KEY") or None,
            qdrant_path=Path(qdrant_path) if qdrant_path else None,
            embedder=env.get("INTENTLOG_EMBEDDER") or "minilm",
            lease_seconds=_seconds(env, "INTENTLOG_LEASE_SECONDS", 10),
            store_timeout_seconds=_seconds(env, "INTENTLOG_STORE_TIMEOUT_SECONDS", 15),
            drain_seconds=_seconds(env, "INTENTLOG_DRAIN_SECONDS", 10),
            ages=Ages(
                _age(env, "INTENTLOG_IDLE_SECONDS", 1e9), _age(env, "INTENTLOG_RETENTION_DAYS", 1e5)
            ),
        )


def _url(env: Mapping[str, str], name: str, *schemes: str) -> str:
    value = env.get(name)
    if not value:
        raise BadSetup(f"{name} is not set. Set it, or run `intentlog dev` for a local stack.")
    try:
        scheme = urlsplit(value).scheme
    except ValueError:
        scheme = ""
    if scheme not in schemes:
        raise BadSetup(f"{name} must be a URL that starts with {schemes[0]}://.")
    return value


def _seconds(env: Mapping[str, str], name: str, default: float) -> float:
    if not 0.1 <= (value := _number(env.get(name) or default)) <= 3600:
        raise BadSetup(f"{name} must be a number of seconds from 0.1 to 3600.")
    return value


def _age(env: Mapping[str, str], name: str, most: float) -> float | None:
    if not env.get(name):
        return None
    if not 0 < (value := _number(env[name])) <= most:
        raise BadSetup(
            f"{name} must be a number above 0 and up to {most:,.0f}, or unset for never."
        )
    return value


def _number(value: str | float) -> float:
    try:
        return float(value)
    except ValueError:
        return math.nan
