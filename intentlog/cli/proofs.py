"""Print proofs, and verify them and bundles."""

import textwrap
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from intentlog.cli.files import json_values
from intentlog.cli.output import print_json, say, width
from intentlog.cli.running import AsJson, EpisodeId, with_client
from intentlog.protocol.bundle import LINE_CHARS_MAX, is_bundle
from intentlog.protocol.errors import InvalidRequest
from intentlog.protocol.proof import Profile
from intentlog.protocol.verify import Verification, verify_proof
from intentlog.protocol.verify.bundle import verify_bundle

_VERDICTS = {
    "full": "VERIFIED",
    "stored": "VERIFIED",
    "bundle": "VERIFIED",
    "attested": "CONSISTENT   but only attested. The full profile would check the leaves.",
    "inclusion": "INCLUDED     under that root. Compare it with one that you trust.",
}


def proof(
    episode_id: EpisodeId,
    profile: Annotated[Profile, typer.Option(help="`attested` leaves the leaves out.")] = "full",
    node: Annotated[
        str | None, typer.Option(help="Prove only this segment or context entry.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="A proof is always JSON.")] = True,
) -> None:
    """Print a sealed episode's proof of record, or the inclusion proof of one node."""
    if node is None:
        print_json(with_client(lambda client: client.episode(episode_id).proof(profile)))
    else:
        print_json(with_client(lambda client: client.episode(episode_id).inclusion_proof(node)))


def verify(
    file: Annotated[
        Path | None, typer.Argument(help="A proof or a bundle; - for standard input.")
    ] = None,
    episode: Annotated[
        str | None, typer.Option(help="Instead, read this episode back from the stores.")
    ] = None,
    json: AsJson = False,
) -> None:
    """Check a proof, or a bundle down to its content, with no store. Or test a stored episode."""
    if episode is not None and file is None:
        report = with_client(lambda client: client.episode(episode).verify())
    elif file is not None and episode is None:
        report = _verify_file(file)
    else:
        raise InvalidRequest(
            "Give either a proof's or a bundle's file, or --episode with an episode's id."
        )
    if json:
        print_json(report)
    else:
        print_verification(report)
    raise typer.Exit(0 if report.ok else 1)


def _verify_file(file: Path) -> Verification:
    values = json_values(file, LINE_CHARS_MAX)
    if (first := next(values, None)) is None:
        raise InvalidRequest(f"{file} is empty. Expected a proof or a bundle.")
    if is_bundle(first[1]):
        return verify_bundle(chain([first], values))
    if more := next(values, None):
        raise InvalidRequest(
            f"{file} has a second JSON value on line {more[0]}. A proof is one value, and a "
            "bundle starts with its header."
        )
    return verify_proof(first[1])


def print_verification(report: Verification, indent: str = "") -> None:
    if report.recomputed:
        names = ", ".join(report.recomputed)
        first, rest = f"{indent}recomputed   ", f"{indent}{'':13}"
        say(textwrap.fill(names, width(), initial_indent=first, subsequent_indent=rest))
    for what in report.erased:
        say(f"{indent}erased       {what}")
    for what in report.not_checked:
        say(f"{indent}not checked  {what}", "dim")
    for failure in report.failures:
        say(f"{indent}failed       {failure}", "red")
    if not report.ok:
        say(f"{indent}NOT VERIFIED", "bold red")
        return
    verdict = _VERDICTS.get(report.profile or "", "CONSISTENT")
    say(f"{indent}episode root {report.episode_root_hash or 'none'}")
    say(f"{indent}{verdict}", "bold green" if verdict == "VERIFIED" else "bold")
