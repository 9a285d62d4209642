"""The service's settings, read from the environment and checked at start-up.

A field declared with `_setting` is the variable of the same name, in capitals, after `INTENTLOG_`.
Each also needs a line in docs/reference/settings.md. No error quotes a value.
"""

import difflib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self
from urllib.parse import SplitResult, parse_qsl, urlsplit

import msgspec

from intentlog.environment import CLIENT_SECRETS, check_header, tls_context, with_secrets
from intentlog.protocol.errors import BadSetup

Parser = Callable[[str, str], object]  # Takes a variable's value, and its name for errors.

_AWS_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
DEFAULT_EMBEDDER = "static"

_AWS_REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION")
_AWS_NAMES = (*_AWS_SECRETS, *_AWS_REGIONS, "AWS_ENDPOINT_URL", "AWS_CA_BUNDLE")
_POSTGRES_TLS_OPTIONS = (
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "sslcrl", "sslnegotiation"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version"),
)
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")

# The tests' own, and those that Kubernetes sets for each service whose name starts like ours.
_NOT_SETTINGS = re.compile(r"INTENTLOG_TEST_.*|.*_(SERVICE_HOST|SERVICE_PORT.*|PORT|PORT_\d+_.*)")


def _url(value: str, name: str, schemes: tuple[str, ...] = ("https", "http")) -> str:
    try:
        parts = urlsplit(value)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in schemes or not value.lower().startswith(f"{parts.scheme}://"):
        starts = " or ".join(f"{scheme}://" for scheme in schemes)
        raise BadSetup(f"{name} must be a URL that starts with {starts}.")
    if not value.isprintable() or value != value.strip():
        raise BadSetup(f"{name} has a stray space or line break.")
    if parts.fragment or not _has_valid_ports(parts):
        raise BadSetup(
            f"{name} has a bad host or port. A port is from 1 to 65535, and in a password, "
            "any of / ? # @ must be percent-encoded."
        )
    if parts.scheme in ("http", "https", "s3") and (not parts.hostname or parts.query):
        raise BadSetup(f"{name} must have a name after {parts.scheme}://, and takes no options.")
    return value


def _has_valid_ports(parts: SplitResult) -> bool:
    hosts = parts.netloc.rpartition("@")[2].split(",")  # Postgres takes several.
    try:
        return all(urlsplit(f"//{host}").port != 0 for host in hosts)
    except ValueError:
        return False


def _postgres_url(url: str, name: str) -> str:
    """The driver would hand a mistyped TLS option to the server, over an unchecked connection."""
    parts = urlsplit(_url(url, name, ("postgresql", "postgres")))
    if parts.netloc.count("@") > 1:
        raise BadSetup(f"In the user and password of {name}, write @ as %40.")
    for option, value in parse_qsl(parts.query, keep_blank_values=True):
        if option.lower().startswith("ssl") and option not in _POSTGRES_TLS_OPTIONS:
            raise BadSetup(f"The TLS options of {name} are {', '.join(_POSTGRES_TLS_OPTIONS)}.")
        if option == "sslmode" and value not in _SSL_MODES:
            raise BadSetup(f"The sslmode of {name} must be one of {', '.join(_SSL_MODES)}.")
        if option == "sslrootcert":
            tls_context(value, f"The sslrootcert of {name}")
        if option in ("sslcert", "sslkey", "sslcrl") and not os.access(value, os.R_OK):
            raise BadSetup(f"The {option} of {name} names a file that cannot be read.")
    return url


def _redis_url(url: str, name: str) -> str:
    return _url(url, name, ("redis", "rediss", "unix"))


def _s3_url(url: str, name: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,255}", urlsplit(_url(url, name, ("s3",))).netloc, re.ASCII):
        raise BadSetup(
            f"{name} must look like s3://bucket/prefix. The server's address goes in "
            "AWS_ENDPOINT_URL, and the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return url


def _url_or_off(value: str, name: str) -> str | None:
    return None if value == "off" else _url(value, name)


def _ca_bundle(path: str, name: str) -> str:
    tls_context(path, name)
    return path


def _key_material(text: str, name: str) -> bytes:
    from intentlog.protocol.trust.keys import parse_material  # `cryptography` is slow to import.

    return parse_material(text, name)


def _number(expected: str, *, or_zero: bool = False, **limits: Any) -> Parser:
    def parse(text: str, name: str) -> object:
        try:
            number = float(text)  # msgspec itself would refuse ".5", or a space after a number.
            if or_zero and number == 0:
                return number
            return msgspec.convert(number, Annotated[float, msgspec.Meta(**limits)])
        except ValueError:
            raise BadSetup(f"{name} must be {expected}.") from None

    return parse


def _age(limit: float) -> Parser:
    return _number(f"a number above 0 and up to {limit:,.0f}, or unset for never", gt=0, le=limit)


def _age_or_off(limit: float) -> Parser:
    parse = _number(f"a number above 0 and up to {limit:,.0f}, or `off` for never", gt=0, le=limit)
    return lambda text, name: None if text == "off" else parse(text, name)


_seconds = _number("a number of seconds from 0.1 to 3600", ge=0.1, le=3600)
_rate = _number(
    "from 0.01 to 1000000 requests a second, or 0 for no limit", ge=0.01, le=1e6, or_zero=True
)


def _setting(
    parse: Parser, default: object = None, *, required: bool = False, secret: bool = False
) -> Any:
    """Declare a setting. A secret is never printed, and can come from a file."""
    metadata = {"parse": parse, "required": required, "secret": secret}
    return field(default=default, repr=not secret, metadata=metadata)


class Ages(NamedTuple):
    """How long recovery waits before each kind of housekeeping. None is for ever."""

    idle_seconds: float | None = None
    retention_days: float | None = None
    thread_idle_seconds: float | None = 3600
    retrieval_days: float | None = 90
    compact_idle_seconds: float | None = 5


@dataclass(frozen=True)
class Endpoint:
    """Where the `openai` embedder sends text."""

    url: str = field(default="https://api.openai.com/v1", repr=False)
    key: str | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class Settings:
    postgres_url: str = _setting(_postgres_url, required=True, secret=True)
    redis_url: str = _setting(_redis_url, required=True, secret=True)
    s3_url: str = _setting(_s3_url, required=True, secret=True)
    qdrant_url: str | None = _setting(_url, secret=True)
    qdrant_api_key: str | None = _setting(check_header, secret=True)
    qdrant_ca_bundle: str | None = _setting(_ca_bundle)
    qdrant_path: Path | None = _setting(lambda path, _: Path(path))  # noqa: RUF009
    embedder: str = _setting(lambda text, _: text, DEFAULT_EMBEDDER)
    root_key: bytes | None = _setting(_key_material, secret=True)
    tsa_url: str | None = _setting(_url_or_off, secret=True)
    lease_seconds: float = _setting(_seconds, 10.0)  # Until a silent process loses its work.
    store_timeout_seconds: float = _setting(_seconds, 15.0)  # For one call to one store.
    drain_seconds: float = _setting(_seconds, 10.0)  # For a stopping process to finish its work.
    body_timeout_seconds: float = _setting(_seconds, 60.0)  # How long a request's body may stall.
    rate_limit: float = _setting(_rate, 5000.0)  # For each token, in each API process.
    idle_seconds: float | None = _setting(_age(1e9))
    retention_days: float | None = _setting(_age(1e5))
    thread_idle_seconds: float | None = _setting(_age_or_off(1e9), Ages().thread_idle_seconds)
    retrieval_days: float | None = _setting(_age_or_off(1e5), Ages().retrieval_days)
    compact_idle_seconds: float | None = _setting(_age_or_off(1e9), Ages().compact_idle_seconds)

    aws: Mapping[str, str] = field(repr=False)
    endpoint: Endpoint
    anchoring: bool | None  # None leaves it as the deployment has it.

    @property
    def ages(self) -> Ages:
        return Ages._make(getattr(self, name) for name in Ages._fields)

    @classmethod
    def from_env(cls, env: Mapping[str, str] = os.environ) -> Self:
        env = {name: value for name, value in with_secrets(env, SERVICE_SECRETS).items() if value}
        if "INTENTLOG_QDRANT_URL" in env and "INTENTLOG_QDRANT_PATH" in env:
            raise BadSetup("Set INTENTLOG_QDRANT_URL or INTENTLOG_QDRANT_PATH, not both.")
        values = {}
        for name, setting in _FIELDS.items():
            if name in env:
                values[setting.name] = setting.metadata["parse"](env[name], name)
            elif setting.metadata["required"]:
                raise BadSetup(
                    f"{name} is not set. Set it, or run `intentlog dev` for a local stack."
                )
        anchoring = bool(values["tsa_url"]) if "tsa_url" in values else None
        return cls(**values, aws=_aws(env), endpoint=_endpoint(env), anchoring=anchoring)


_FIELDS = {f"INTENTLOG_{one.name.upper()}": one for one in fields(Settings) if one.metadata}

SERVICE_SECRETS = (
    *(name for name, setting in _FIELDS.items() if setting.metadata["secret"]),
    *_AWS_SECRETS,
    "OPENAI_API_KEY",
)
OUTBOX_URL = "INTENTLOG_OUTBOX_URL"  # The user's own database, which only the relay reads.
SECRETS = (*CLIENT_SECRETS, *SERVICE_SECRETS, OUTBOX_URL)
# The last three are also read by code that has no `Settings`.
NAMES = {*_FIELDS, *SECRETS, "INTENTLOG_CACHE_DIR", "INTENTLOG_CA_BUNDLE", "INTENTLOG_LOG_LEVEL"}


def unknown_names(names: Iterable[str]) -> dict[str, str]:
    """Return each name that looks like one of ours and is not, with the nearest that is."""
    known = {*NAMES, *(f"{name}_FILE" for name in SECRETS)}
    return {
        name: difflib.get_close_matches(name.upper(), known, 1, cutoff=0)[0]
        for name in names
        if name.upper().startswith("INTENTLOG_")
        and name not in known
        and not _NOT_SETTINGS.fullmatch(name)
    }


def root_key(env: Mapping[str, str]) -> bytes | None:
    name = "INTENTLOG_ROOT_KEY"
    text = with_secrets(env, [name]).get(name)
    return _key_material(text, name) if text else None


def outbox_url(env: Mapping[str, str]) -> str:
    if not env.get(OUTBOX_URL):
        raise BadSetup(f"{OUTBOX_URL} is not set. Set it to the database that has the outbox.")
    return _postgres_url(env[OUTBOX_URL], OUTBOX_URL)


def _aws(env: Mapping[str, str]) -> dict[str, str]:
    aws = {name: env[name] for name in _AWS_NAMES if name in env}
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN"):
        check_header(aws.get(name, ""), name)
    if url := aws.get("AWS_ENDPOINT_URL", ""):
        _url(url, "AWS_ENDPOINT_URL")
    if "AWS_CA_BUNDLE" in aws and not url.startswith("http://"):
        tls_context(aws["AWS_CA_BUNDLE"], "AWS_CA_BUNDLE")
    if ("AWS_ACCESS_KEY_ID" in aws) != ("AWS_SECRET_ACCESS_KEY" in aws):
        raise BadSetup("Set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither.")
    for name in _AWS_REGIONS:
        if not re.fullmatch(r"[A-Za-z0-9-]{0,63}", aws.get(name, "")):
            raise BadSetup(f"{name} must be a region's name, such as us-east-1.")
    return aws


def _endpoint(env: Mapping[str, str]) -> Endpoint:
    url, key = env.get("OPENAI_BASE_URL", Endpoint.url), env.get("OPENAI_API_KEY")
    if env.get("INTENTLOG_EMBEDDER", "").startswith("openai"):  # Or they are another program's.
        check_header(key or "", "OPENAI_API_KEY")
        _url(url, "OPENAI_BASE_URL")
    return Endpoint(url, key)
