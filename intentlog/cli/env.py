"""Where commands get their settings: the environment, or the env file of `intentlog dev`."""

import logging
import os
import shlex
from functools import cache
from pathlib import Path

from intentlog.environment import with_secrets
from intentlog.protocol import errors
from intentlog.protocol.charsets import decode_file
from intentlog.settings import OUTBOX_URL, SECRETS, unknown_names

DEV_FOLDER = Path(".intentlog")


def environment() -> dict[str, str]:
    """Return the settings. If none names a deployment, those of `intentlog dev` here apply."""
    env = dict(os.environ)
    for name, nearest in unknown_names(env).items():
        _warn_once(f"{name!a} is not a setting, and is ignored. Did you mean {nearest}?")
    ours = {name.removesuffix("_FILE") for name in env if name.startswith("INTENTLOG_")}
    if any(name.endswith("_URL") for name in ours - {OUTBOX_URL}):
        return with_secrets(env, SECRETS)
    local = read_env_file(DEV_FOLDER / "env")
    if not local and (DEV_FOLDER / "env.last").exists():
        raise errors.Unavailable(
            f"The local stack in {DEV_FOLDER} is not running. Start it with `intentlog dev`."
        )
    if local:
        env = {name: value for name, value in env.items() if not name.startswith("AWS_")}
    return local | with_secrets(env, SECRETS)


@cache
def _warn_once(text: str) -> None:
    logging.getLogger("intentlog").warning(text)  # In the service, that is a line of its log.


def read_env_file(path: Path) -> dict[str, str]:
    try:
        words = shlex.split(decode_file(path.read_bytes()), comments=True)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError) as error:
        raise errors.BadSetup(f"Cannot read the settings in {path}: {error}.") from error
    return dict(word.split("=", 1) for word in words if "=" in word)
