"""Finds or makes the Python environment that runs the service.

One that is made holds only the requirements of `intentlog[server]`. intentlog itself is linked in
from where pytest imported it. So it is never looked up in a package index, and it is the same code
even if the clone or the wheel that it came from has since changed or gone.

A virtual environment cannot be moved. It is built in place under a lock, and counts only once it
has a marker. Each run that uses it holds a shared lock on the marker, so that none removes it.
"""

import fcntl
import hashlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement  # pytest depends on it.

from intentlog.local.files import cache_folder, make_public_folder, tail, try_lock, wait_for_lock
from intentlog.local.watchdog import Watchdog
from intentlog.protocol.errors import BadSetup
from intentlog.testing.blocking import run
from intentlog.testing.channel import PACKAGE

ENVIRONMENTS_KEPT = 3
MARKER = "installed"

_INSTALL_SECONDS = 900
_ADVICE = (
    "No service was started. Try again once that is put right, or install intentlog[server] in "
    "another environment and name its Python in the option `intentlog_python`."
)


class Python(NamedTuple):
    executable: Path
    import_path: str  # Its PYTHONPATH. Another environment must not see pytest's packages.


@contextmanager
def service_python(named: Path | None, folder: Path) -> Iterator[Python]:
    """Yield the `named` Python, or this one if it can run the service, or one from the cache."""
    if named:
        yield Python(named, "")
    elif is_satisfied(Requirement("intentlog[server]")):
        yield Python(Path(sys.executable), os.environ.get("PYTHONPATH", ""))
    else:
        with cached_environment(server_requirements()) as executable:
            yield Python(executable, str(_link_package(folder / "packages")))


def is_satisfied(requirement: Requirement) -> bool:
    """Check its own requirements too: pip upgrades botocore even if that breaks aioboto3."""
    unchecked, seen = [requirement], {requirement}
    while unchecked:
        wanted = unchecked.pop()
        try:
            installed = distribution(wanted.name).version
        except PackageNotFoundError:
            return False
        if not wanted.specifier.contains(installed, prereleases=True):
            return False
        new = set(_requirements(wanted)) - seen
        seen |= new
        unchecked += new
    return True


def server_requirements() -> list[str]:
    wanted = _requirements(Requirement("intentlog[server]"))
    if find_spec("testcontainers"):  # So that `intentlog_stores` means what it does here.
        wanted.append(Requirement("testcontainers>=4.15"))
    return sorted(map(str, wanted))


def _requirements(package: Requirement) -> list[Requirement]:
    """Return what an installed package requires on this platform, with its chosen extras."""
    found = []
    for requirement in map(Requirement, distribution(package.name).requires or ()):
        marker, requirement.marker = requirement.marker, None
        if not marker or any(marker.evaluate({"extra": name}) for name in ("", *package.extras)):
            found.append(requirement)
    return found


def _link_package(folder: Path) -> Path:
    """Make a folder from which this intentlog, and nothing else, can be imported."""
    info = folder / "intentlog.dist-info"
    info.mkdir(parents=True)
    metadata = f"Name: intentlog\nVersion: {distribution('intentlog').version}\n"
    (info / "METADATA").write_text(metadata)
    (folder / "intentlog").symlink_to(PACKAGE)
    return folder


@contextmanager
def cached_environment(requirements: Sequence[str]) -> Iterator[Path]:
    """Yield the Python of an environment with these packages. Only the first use installs them."""
    name = hashlib.sha256(repr((requirements, sys.base_prefix, sys.version)).encode()).hexdigest()
    cache = cache_folder() / "environments"
    prefix = cache / name[:12]
    with ExitStack() as in_use:
        try:
            with _locked(cache) as lock:
                if not (prefix / MARKER).exists():
                    _install(prefix, requirements, lock)
                (prefix / MARKER).touch()
                fcntl.flock(in_use.enter_context((prefix / MARKER).open()), fcntl.LOCK_SH)
                _remove_least_recently_used(cache)
        except OSError as error:
            raise BadSetup(
                f"The cache {cache} cannot be used: {error}. "
                f"INTENTLOG_CACHE_DIR names another. {_ADVICE}"
            ) from error
        yield prefix / "bin/python"


@contextmanager
def _locked(cache: Path) -> Iterator[int]:
    make_public_folder(cache)
    lock = os.open(cache, os.O_RDONLY)
    try:
        if not run(wait_for_lock(lock, _INSTALL_SECONDS)):
            raise BadSetup(f"Another process has held {cache} for {_INSTALL_SECONDS} s. {_ADVICE}")
        yield lock
    finally:
        os.close(lock)


def _install(prefix: Path, requirements: Sequence[str], lock: int) -> None:
    print(f"Installing the service's packages into {prefix} (once)...", file=sys.stderr, flush=True)
    log, python = prefix.parent / "install.log", prefix / "bin/python"
    pip: list[str | Path] = [python, "-I", "-m", "pip", "install", "--no-input"]
    try:
        _run_installer([sys.executable, "-I", "-m", "venv", "--clear", prefix], log, lock)
        _run_installer([*pip, *requirements], log, lock)
    except BaseException:
        shutil.rmtree(prefix, ignore_errors=True)
        raise


def _run_installer(command: Sequence[str | Path], log: Path, lock: int) -> None:
    """The child holds the lock too, so the next run cannot start while it is still writing."""
    with log.open("wb") as output:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, pass_fds=[lock]
        )
    watchdog = Watchdog(child.pid, signal.SIGKILL)
    try:
        problem = "failed" if child.wait(_INSTALL_SECONDS) else None
    except subprocess.TimeoutExpired:
        problem = f"took more than {_INSTALL_SECONDS} s"
    finally:
        child.kill()
        child.wait()
        watchdog.cancel()
    if problem:
        raise BadSetup(
            f"Installing the service's packages {problem}. {_ADVICE} {log} ends:\n{tail(log)}"
        )


def _remove_least_recently_used(cache: Path) -> None:
    markers = sorted(cache.glob(f"*/{MARKER}"), key=lambda path: path.stat().st_mtime, reverse=True)
    for marker in markers[ENVIRONMENTS_KEPT:]:
        with marker.open() as file:
            if try_lock(file.fileno()):
                marker.unlink()
    for prefix in cache.iterdir():
        if prefix.is_dir() and not (prefix / MARKER).exists():  # Or its install was interrupted.
            shutil.rmtree(prefix, ignore_errors=True)
