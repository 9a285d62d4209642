"""Choosing the service's Python environment, and the cache of those that the plugin makes."""

import os
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from packaging.requirements import Requirement

from intentlog import BadSetup
from intentlog.testing.environment import (
    ENVIRONMENTS_KEPT,
    MARKER,
    cached_environment,
    is_satisfied,
    server_requirements,
)
from tests.test_docs import ROOT


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache. pip has no index, so only what a new environment has can be installed."""
    monkeypatch.setenv("INTENTLOG_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    return tmp_path / "environments"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """A function that makes a package's metadata visible, ahead of any real one's."""

    def add(name, version, *requirements):
        lines = [f"Name: {name}", f"Version: {version}"]
        lines += [f"Requires-Dist: {requirement}" for requirement in requirements]
        (info := tmp_path / name / f"{name}-{version}.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text("\n".join(lines))
        monkeypatch.syspath_prepend(info.parent)

    return add


def test_the_extras_requirements_are_installed_and_never_intentlog_by_name(install):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    base, extras = project["dependencies"], project["optional-dependencies"]
    optional = [f"{line}; extra == '{extra}'" for extra in extras for line in extras[extra]]
    install("intentlog", project["version"], *base, *optional)
    declared = base + extras["server"]
    names = {Requirement(line).name for line in server_requirements()}
    assert names - {"testcontainers"} == {Requirement(line).name for line in declared}
    assert "intentlog" not in names


@pytest.mark.parametrize(("version", "satisfied"), [("1.0", True), ("2.0", False), (None, False)])
def test_an_extra_counts_only_if_its_indirect_requirements_hold(install, version, satisfied):
    install("top", "1.0", "middle; extra == 'server'")
    install("middle", "1.0", "bottom<2")
    if version:
        install("bottom", version)
    assert is_satisfied(Requirement("top"))
    assert is_satisfied(Requirement("top[server]")) == satisfied


@pytest.mark.slow
def test_concurrent_runs_install_once_and_old_environments_go_unless_in_use(cache, capsys):
    def use(_=None):
        with cached_environment(["pip"]) as python:
            return python

    def add_others(used_at):
        for number in range(ENVIRONMENTS_KEPT):
            (cache / f"other-{number}").mkdir(parents=True, exist_ok=True)
            (cache / f"other-{number}" / MARKER).touch()
            os.utime(cache / f"other-{number}" / MARKER, (used_at, used_at + number))

    def others():
        return sorted(path.name for path in cache.glob("other-*"))

    add_others(used_at=1000)
    (cache / "other-interrupted").mkdir()
    with ThreadPoolExecutor(2) as pool:
        [python] = set(pool.map(use, range(2)))
    assert capsys.readouterr().err.count("Installing") == 1
    assert others() == ["other-1", "other-2"]

    with cached_environment(["pip"]):
        add_others(used_at=2**32)  # So this one is now the oldest.
        with cached_environment(["pip"]):
            assert python.exists()


@pytest.mark.slow
def test_a_failed_install_says_why_and_is_not_kept(cache):
    expected = r"(?s)failed.*`intentlog_python`.*No matching distribution"
    with pytest.raises(BadSetup, match=expected), cached_environment(["pip<0"]):
        pass
    assert [path.name for path in cache.iterdir()] == ["install.log"]
