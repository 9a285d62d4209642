"""Print proofs, and verify them."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from intentlog.cli.files import json_values
from intentlog.cli.output import print_json, say, width
from intentlog.cli.running import AsJson, EpisodeId, with_client
from intentlog.protocol.errors import InvalidRequest
from intentlog.protocol.proof import Profile
from intentlog.protocol.verify import Verification, verify_proof

_VERDICTS = {
    "full": "VERIFIED",
    "stored": "VERIFIED",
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
    file: Annotated[Path | None, typer.Argument(help="A proof; - for standard input.")] = None,
    episode: Annotated[
        str | None, typer.Option(help="Instead, read this episode back from the stores.")
    ] = None,
    json: AsJson = False,
) -> None:
    """Recompute a proof's roots, which needs no store. Or test a stored episode, content too."""
    if episode is not None and file is None:
        report = with_client(lambda client: client.episode(episode).verify())
    elif file is not None and episode is None:
        values = [value for _, value in json_values(file)]
        if len(values) != 1:
            raise InvalidRequest(f"{file} holds {len(values)} JSON values, and a proof is one.")
        report = verify_proof(values[0])
    else:
        raise InvalidRequest("Give either a proof's file, or --episode with an episode's id.")
    if json:
        print_json(report)
    else:
        print_verification(report)
    raise typer.Exit(0 if report.ok else 1)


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
