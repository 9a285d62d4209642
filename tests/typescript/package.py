"""Install and build the TypeScript client, once for all the processes that need it."""

import fcntl
import os
import shutil
import subprocess
import sys
from functools import cache
from hashlib import sha256
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "clients/typescript"

_NODE_MAJOR_MIN = 20
_NPM_SECONDS = 200
_MANIFEST = ("clients/typescript/package.json",)
_SOURCES = (
    "intentlog/**/*.py",
    *(f"clients/typescript/{name}" for name in ("*.json", "scripts/*.*", "src/**/*", "test/**/*")),
)


@cache
def why_unusable():
    """Return why this machine cannot build the client, or None if it can."""
    if not (shutil.which("node") and shutil.which("npm")):
        return "Node.js and npm are not both installed."
    version = subprocess.check_output(["node", "--version"], text=True, timeout=30).strip()
    if int(version[1:].partition(".")[0]) < _NODE_MAJOR_MIN:
        return f"Node.js is {version}, and the client needs {_NODE_MAJOR_MIN} or later."
    return None


def npm(*arguments, cwd=FOLDER):
    done = subprocess.run(
        ["npm", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHON": sys.executable},
        capture_output=True,
        text=True,
        timeout=_NPM_SECONDS,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@cache
def built():
    """Return the folder of the compiled client and tests, with types from today's service."""
    with (FOLDER / "package.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _unless_current(FOLDER / "node_modules/.stamp", _MANIFEST, "install")
        _unless_current(FOLDER / "build/.stamp", _SOURCES, "run", "build")
    return FOLDER / "build"


def program(name):
    return built() / f"test/programs/{name}.js"


def _unless_current(stamp, patterns, *arguments):
    if not (stamp.exists() and stamp.read_text() == _digest(patterns)):
        npm(*arguments)
        stamp.write_text(_digest(patterns))


def _digest(patterns):
    paths = sorted(path for pattern in patterns for path in ROOT.glob(pattern) if path.is_file())
    return sha256(b"".join(bytes(path) + path.read_bytes() for path in paths)).hexdigest()
