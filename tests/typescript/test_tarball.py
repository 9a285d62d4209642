"""The packed client installs outside the checkout, where the manual's examples compile and run."""

import json
import shutil
import tarfile

import pytest

from tests.test_docs import blocks
from tests.typescript import package

pytestmark = pytest.mark.slow

MANUAL = "docs/reference/typescript.md"


def pack(folder):
    """Pack a copy with nothing generated, as in a new clone, and leave other tests' files alone."""
    copy = folder / "clients/typescript"
    left_out = ("node_modules", "build", "dist", "generated", "LICENSE", "*.tgz")
    shutil.copytree(package.FOLDER, copy, ignore=shutil.ignore_patterns(*left_out))
    (copy / "node_modules").symlink_to(package.FOLDER / "node_modules")
    for name in ("intentlog", "LICENSE"):
        (folder / name).symlink_to(package.ROOT / name)
    package.npm("pack", cwd=copy)
    [tarball] = copy.glob("*.tgz")
    return tarball


async def test_the_manuals_examples_run_on_the_tarball(build, workspace, processes, tmp_path):
    tarball = pack(tmp_path / "clone")
    with tarfile.open(tarball) as archive:
        top = {name.split("/")[1] for name in archive.getnames()}
    assert top == {"LICENSE", "README.md", "dist", "package.json"}

    project = tmp_path / "project"
    project.mkdir()
    (project / "package.json").write_text(json.dumps({"type": "module"}))
    pinned = json.loads((package.FOLDER / "package.json").read_text())["devDependencies"]
    node_types = f"@types/node@{pinned['@types/node']}"
    package.npm("install", "--no-audit", "--prefer-offline", tarball, node_types, cwd=project)
    examples = {project / f"example-{n}.ts": text for n, text in enumerate(blocks(MANUAL, "ts"))}
    assert examples
    for path, text in examples.items():
        path.write_text(text)
    tsc = ("node", package.FOLDER / "node_modules/typescript/bin/tsc")
    options = ("--strict", "--module", "nodenext", "--target", "es2022", "--lib", "es2022")
    types = ("--typeRoots", project / "node_modules/@types")
    done = await processes.run(*options, *types, *examples, program=tsc)
    assert done.code == 0, done.out

    for path, output in zip(examples, blocks(MANUAL, "output"), strict=True):
        done = await processes.run(path.with_suffix(".js"), program=("node",), env=workspace.env)
        assert (done.code, done.out, done.err) == (0, output, "")
