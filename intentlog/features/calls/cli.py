"""`intentlog calls`: list calls with their totals, or print what one model call was shown."""

from typing import Annotated, Any

import typer

from intentlog import Client
from intentlog.cli import options
from intentlog.cli.ids import find_episode, find_node_id
from intentlog.cli.options import DEFAULT_LIMIT, AsJson, Limit, parse_labels, parse_time, take
from intentlog.cli.output import count_of, echo, print_json, print_rows
from intentlog.cli.runtime import with_client
from intentlog.features.calls.client import Calls
from intentlog.features.calls.model import CallInfo, CallStatus, CallSum, CallTotals, ModelInput
from intentlog.protocol.errors import InvalidRequest
from intentlog.protocol.rows import NodeKey
from intentlog.protocol.text import readable
from intentlog.protocol.time_format import instant

_HEADER = ("STARTED", "EPISODE", "CALL", "KIND", "STATUS", "SECONDS", "TOKENS", "AGENT", "NAME")


def calls(
    episode: Annotated[
        str | None, typer.Argument(metavar="[EPISODE]", help="Only this episode's, oldest first.")
    ] = None,
    tool: Annotated[str | None, typer.Option(help="Only calls of this tool.")] = None,
    model: Annotated[str | None, typer.Option(help="Only calls of this model.")] = None,
    status: Annotated[CallStatus | None, typer.Option(help="Only with this status.")] = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    subject: options.Subject = None,
    labels: options.Labels = None,
    thread: Annotated[str | None, typer.Option(help="Only this thread's.")] = None,
    trace: Annotated[str | None, typer.Option(help="Only this trace's.")] = None,
    since: options.Since = None,
    until: options.Until = None,
    totals: Annotated[
        bool, typer.Option("--totals", help="Print only totals, for each model and tool.")
    ] = False,
    shown: Annotated[
        str | None, typer.Option(metavar="CALL", help="Print what this model call was shown.")
    ] = None,
    limit: Limit = DEFAULT_LIMIT,
    json: AsJson = False,
) -> None:
    given: dict[str, Any] = {"tool": tool, "model": model, "status": status, "agent": agent}
    given |= {"subject": subject, "labels": parse_labels(labels), "thread": thread}
    given |= {"since": parse_time(since, "--since"), "until": parse_time(until, "--until")}
    only = {
        name: value for name, value in (given | {"trace_id": trace}).items() if value is not None
    }
    if shown and (only or totals or not episode):
        raise InvalidRequest("--shown takes the call's episode, and no filter.")

    async def work(client: Client) -> None:
        calls, found = Calls(client), await find_episode(client, episode) if episode else None
        within = only | {"episode_id": found.id} if found else only
        if found and shown:
            given = await calls.shown(NodeKey(found.id, await find_node_id(client, found, shown)))
            return print_json(given) if json else _print_input(given)
        if totals:
            sums = await calls.totals(**within)
            return print_json(sums) if json else _print_totals(sums)
        if found and not only:
            listed = await take(calls.list(found.id), limit)
        else:
            listed = await take(calls(**within), limit, "newest")
        if json:
            return print_json(listed)
        print_rows(listed, "No call matches." if only else "No calls.", _HEADER, _row)
        if listed:
            echo(_summary(await calls.totals(**within)), "bold")
        return None

    with_client(work)


def _row(info: CallInfo) -> tuple[object, ...]:
    ids = info.episode_id.hex[:8], info.node_id
    if not (call := info.model_call or info.tool_call):
        return "", *ids, info.type, "erased", "", "", info.agent, ""
    kind, tokens, name = "model", "", ""
    if model := info.model_call:
        counts = (model.input_tokens, model.output_tokens)
        tokens = "" if None in counts else "{:,} + {:,}".format(*counts)
        name = model.model or model.response_model or ""
    elif info.tool_call:
        kind, name = info.tool_call.kind, info.tool_call.tool
    outcome = call.status, f"{call.seconds:.2f}", tokens
    return instant(call.started_at), *ids, kind, *outcome, info.agent, name


def _summary(sums: CallSum) -> str:
    tokens = f"{sums.input_tokens:,} tokens in, {sums.output_tokens:,} out"
    return f"In all: {count_of(sums.calls, 'call')}, {sums.failed:,} failed, {tokens}."


def _print_totals(totals: CallTotals) -> None:
    rows = [
        (kind, *(f"{n:,}" for n in (s.calls, s.failed, s.input_tokens, s.output_tokens)), name)
        for kind, named in (("model", totals.models), ("tool", totals.tools))
        for name, s in named.items()
    ]
    header = ("KIND", "CALLS", "FAILED", "TOKENS IN", "TOKENS OUT", "NAME")
    print_rows(rows, "No call matches.", header, tuple)
    echo(_summary(totals), "bold")


def _print_input(found: ModelInput) -> None:
    for message in found.messages:
        if message is None:
            echo("(not recorded)", "dim")
            continue
        echo(f"tool {message.source or ''}" if message.type == "context" else message.agent, "bold")
        text = (
            "(erased)" if message.content is None else readable(message.content, message.media_type)
        )
        for line in ("(binary)" if text is None else text).splitlines():
            echo(f"  {line}")
    if found.tools:
        echo(f"Tools' schemas: {len(found.tools):,}. --json prints them.", "dim")
