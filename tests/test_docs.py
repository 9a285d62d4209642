"""The examples in the README and the docs run as printed, and their links resolve."""

import os
import re
import secrets
import sys
from pathlib import Path

import pytest

from intentlog.features.state.rules import messages
from intentlog.protocol.wire import parse_intent

ROOT = Path(__file__).parents[1]
POSTGRES = "INTENTLOG_POSTGRES_URL"
INDEX = "docs/README.md"
PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]

NOT_RUN_HERE = (
    "docs/guides/test-your-code.md",  # test_plugin.py runs it.
    "docs/development.md",  # Its code is parts of a feature, rather than programs.
)
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.S | re.M)


def fenced(page):
    """Return the language and text of each code block."""
    return FENCED.findall((ROOT / page).read_text())


def blocks(page, language):
    return [text for found, text in fenced(page) if found == language]


def prose(page):
    return FENCED.sub("", (ROOT / page).read_text())


def anchors(page):
    """Return the anchors that GitHub makes from a page's headings."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """Yield the path from the root, and the anchor, of each link within the repository."""
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield os.path.normpath(Path(page).parent / target) if target else page, anchor


def has_examples(page):
    return page not in NOT_RUN_HERE and (blocks(page, "python") or blocks(page, "console"))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=() if page == "README.md" else pytest.mark.slow)
        for page in filter(has_examples, PAGES)
    ],
)
async def test_a_pages_examples_run_in_order(deployment, processes, tmp_path, page):
    """Each `python` block must print the `output` block after it, and again when it is repeated."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    key = {"INTENTLOG_ROOT_KEY": secrets.token_hex(32)}
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    # The relay's table goes in a schema that is dropped after the test.
    outbox = {"INTENTLOG_OUTBOX_URL": f"{deployment.env[POSTGRES]}?search_path=intentlog"}
    env = deployment.env | key | path | outbox
    outputs = iter(blocks(page, "output"))
    async with deployment.serving(**key):
        for language, text in fenced(page):
            if language == "python":
                done = await processes.run(program=(sys.executable, "-c", text * 2), env=env)
                assert (done.code, done.out) == (0, next(outputs) * 2), done.err
            elif language == "console":
                script = "\n".join(re.findall(r"^\$ (.*)", text, re.M))
                done = await processes.run(program=("bash", "-euc", script), env=env)
                assert script and done.code == 0, done.out + done.err
    assert list(outputs) == []


def test_no_python_example_avoids_the_tests_with_a_py_fence():
    assert [page for page in PAGES if page not in NOT_RUN_HERE and blocks(page, "py")] == []


def test_the_example_intent_and_commit_parse():
    intent, commit = (text.encode() for text in blocks("docs/reference/wire.md", "json"))
    assert parse_intent(intent, 0).order.n == 4
    assert messages.parse_message(commit).change.values() == ["ready"]


def test_links_point_to_existing_files_and_headings():
    broken = [
        f"{page}: {target}#{anchor}"
        for page in (*PAGES, "CHANGELOG.md")
        for target, anchor in links(page)
        if not (ROOT / target).exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken, "\n".join(broken)


def test_the_index_links_every_page():
    linked = {target for target, _ in links(INDEX)}
    assert set(PAGES) - linked == {"README.md", INDEX}
