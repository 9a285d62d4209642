"""`intentlog demo`: a guided run on a throwaway stack, with a real crash in the middle."""

from __future__ import annotations

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, TextIO, TypeVar

import typer

from intentlog import Client, Episode, InvalidRequest, Pending
from intentlog.cli.commands.dev import local_settings, settings_from
from intentlog.cli.commands.import_ import ImportReport
from intentlog.cli.commands.search import print_hit
from intentlog.cli.commands.serve import listen_address
from intentlog.cli.commands.verify import print_verification
from intentlog.cli.output import count_of, echo, echo_note, out, shorten, width
from intentlog.cli.runtime import run
from intentlog.cli.server import HAS_SERVER, need_server
from intentlog.client.session import polls
from intentlog.protocol.errors import IntentlogError, Unavailable
from intentlog.protocol.messages.reading import MESSAGE_MEDIA_TYPE
from intentlog.protocol.text import readable
from intentlog.protocol.verify.proof import verify_proof
from intentlog.protocol.wire import Receipt
from intentlog.transcripts.conversation import Conversation, Message, Skip
from intentlog.transcripts.reader import read
from intentlog.transcripts.sources import Sources

if HAS_SERVER:
    from intentlog.local import LocalStack
    from intentlog.logs import configure_logs
    from intentlog.recovery.sweep import sweep
    from intentlog.service import running
    from intentlog.stores.connections import Stores
    from intentlog.stores.postgres import batches, trust

T = TypeVar("T")

_TRANSCRIPT = Path(__file__).with_name("demo.json")
_QUERY = "do we owe any refunds?"  # No message has these words, so only meaning can match.
_LEASE_SECONDS = 2  # Shorter than usual, to keep the wait for recovery short.
_MESSAGES_SHOWN = 8
_PAD = "   "


def demo(
    file: Annotated[Path | None, typer.Argument(help="Your own transcript.")] = None,
    query: Annotated[str | None, typer.Option(metavar="TEXT", help="What to search for.")] = None,
) -> None:
    """Record, crash, recover, search, seal and verify, on a throwaway stack."""
    need_server()
    with _log_file() as log:
        run(_run_demo(file, query, log))


@contextmanager
def _log_file() -> Iterator[TextIO]:
    """Send logs to a file, away from the demo's output. Keep the file only if it has any."""
    descriptor, path = tempfile.mkstemp(".log", "intentlog-demo-")
    os.close(descriptor)
    client_log = logging.getLogger("intentlog")
    client_log.addFilter(_is_unexpected)
    try:
        with open(path, "a", buffering=1, encoding="utf-8") as log:
            configure_logs("warning", log)
            yield log
    finally:
        configure_logs("warning")
        if os.path.getsize(path):
            echo_note(f"The demo's log is in {path}.")
        else:
            os.unlink(path)


def _is_unexpected(record: logging.LogRecord) -> bool:
    """The client warns when writes wait for a worker. Here one has to start, and is then killed."""
    return not record.getMessage().startswith("Writes have had no answer")


async def _run_demo(file: Path | None, query: str | None, log: TextIO) -> None:
    found, report = read(Sources([file or _TRANSCRIPT])), ImportReport()
    conversation, others = report.first(found), 0
    if not isinstance(conversation, Conversation):
        raise InvalidRequest("The demo takes a conversation. `intentlog import` records spans.")
    for item in found:
        if isinstance(item, Conversation):
            others += 1
        elif isinstance(item, Skip) and item.finding:
            report.add(item)
    *earlier, last = messages = list(conversation)

    _heading("1. Start the stores")
    async with LocalStack.throwaway() as stack:
        env = await local_settings(stack, {})
        env["INTENTLOG_LEASE_SECONDS"] = str(_LEASE_SECONDS)
        for server in (stack.minio, stack.postgres, stack.redis):
            _line(server.name, f"127.0.0.1:{server.port}")
        _line("Qdrant", f"embedded, with the {env['INTENTLOG_EMBEDDER']} embedder")

        # The worker gets a process of its own, to be killed. The demo runs each sweep itself.
        address = listen_address(None, env["INTENTLOG_URL"])
        async with (
            running(settings_from(env), ("indexer", "sealer", "api"), address) as stores,
            Client.from_env(env, timeout=120) as client,
        ):
            with _worker(env, log) as worker:
                _heading(f"2. Record {file.name if file else 'a model-written conversation'}")
                if others:
                    _line("", f"(the first of its {others + 1:,} conversations)")
                episode = await client.open_episode(agent="demo", title=conversation.title)
                receipts = await _record(client, stores, episode, earlier)

                _heading("3. Kill the worker between S3 and Postgres")
                receipts.append(
                    await _crash_and_recover(stores, episode, worker, len(earlier), last)
                )

            with _worker(env, log):
                await _show_once(stores, episode, len(messages))
                for receipt in {receipt.batch_id: receipt for receipt in receipts}.values():
                    await client.wait_complete(receipt)

                query = query or (_query_from(messages) if file else _QUERY)
                _heading(f'5. Search for "{query}"')
                for hit in await client.search(query, limit=2):
                    print_hit(hit, _PAD)

                await _seal_and_verify(episode, (await trust.keys(stores.database))[-1].public_key)
    echo("\nDone, and the stack is gone. `intentlog dev` starts one that lasts.", "bold")


@contextmanager
def _worker(env: Mapping[str, str], log: TextIO) -> Iterator[subprocess.Popen[bytes]]:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("INTENTLOG_", "AWS_"))}
    command = [sys.executable, "-m", "intentlog", "serve", "--roles", "worker"]
    level = {"INTENTLOG_LOG_LEVEL": os.environ.get("INTENTLOG_LOG_LEVEL") or "warning"}
    process = subprocess.Popen(command, env={**inherited, **env, **level}, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


async def _submit(episode: Episode, message: Message) -> Pending:
    return await episode.submit(
        message.content, type=message.type, agent=message.role, media_type=MESSAGE_MEDIA_TYPE
    )


async def _record(
    client: Client, stores: Stores, episode: Episode, messages: list[Message]
) -> list[Receipt]:
    submitted = [await _submit(episode, message) for message in messages]
    receipts = [await pending for pending in submitted]
    for receipt, message in list(zip(receipts, messages, strict=True))[:_MESSAGES_SHOWN]:
        _line(f"#{receipt.sequence_index} {shorten(message.role, 9)}", _text(message))
    if len(messages) > _MESSAGES_SHOWN:
        _line("", f"and {len(messages) - _MESSAGES_SHOWN:,} more")
    if not receipts:
        return []

    await client.wait_complete(receipts[0])
    [batch] = await stores.database.fetch(
        "SELECT * FROM intentlog.batches WHERE id = $1", receipts[0].batch_id
    )
    echo(f"\n{_PAD}Batch {batch['id']} took {count_of(batch['intent_count'], 'write')} through:")
    for phase, column, what in (
        ("declared", "declared_at", "Postgres names the intents and their S3 key"),
        ("stored", "stored_at", "S3 has them, in one object"),
        ("committed", "committed_at", "Postgres has their nodes and audit records"),
        ("coordinated", "coordinated_at", "Redis has the tip and the receipts"),
        ("complete", "completed_at", "Qdrant has their vectors"),
    ):
        elapsed = (batch[column] or batch["completed_at"]) - batch["declared_at"]
        _line(phase, f"{what}, at {elapsed.total_seconds() * 1000:.0f} ms")
    return receipts


async def _crash_and_recover(
    stores: Stores,
    episode: Episode,
    worker: subprocess.Popen[bytes],
    position: int,
    last: Message,
) -> Receipt:
    async def stored_key() -> str | None:
        for batch in await batches.in_flight(stores.database, after=0, limit=10):
            if batch.key and await stores.bucket.exists(batch.key):
                return batch.key
        return None

    async def recovered() -> str | None:
        lines = (await sweep(stores)).lines
        return next((f"{x.subject}: {x.detail}" for x in lines if x.action == "committed"), None)

    await _drain(stores)  # Or a resent write would meet the lock first, and hold up this one.
    # Locking the table of segments stops the worker just where it is to die.
    async with stores.database.transaction(timeout_seconds=60) as tx:
        await tx.execute("LOCK intentlog.segments IN SHARE MODE")
        pending = await _submit(episode, last)
        _line("queued", f"#{position} {_text(last)}")
        _line("stored", f"{stores.bucket.url}/{await _until(stored_key)}")
        worker.kill()
        _line("kill -9", f"worker {worker.pid} died of signal {-worker.wait()}", "bold red")
    count = (await episode.info()).segment_count
    _line("now", f"S3 has the write, but Postgres has only {count_of(count, 'segment')}")

    _heading("4. Recover")
    _line("wait", f"for the dead worker's lease of {_LEASE_SECONDS} s")
    _line("sweep", await _until(recovered))
    receipt = await pending
    _line("receipt", f"the client is told: committed as #{receipt.sequence_index}", "green")
    return receipt


async def _show_once(stores: Stores, episode: Episode, written: int) -> None:
    await _drain(stores)
    _line("new worker", "finds the write still queued, and answers it as a repeat")
    stored = len([segment async for segment in episode.segments()])
    _expect(stored == written, f"{written} messages were written, but {stored} are stored")
    _line(
        "once",
        f"{count_of(written, 'message')} written, {count_of(stored, 'segment')} stored",
        "green",
    )


async def _seal_and_verify(episode: Episode, public_key: str) -> None:
    _heading("6. Seal the episode, and verify its proof")
    await episode.finish()
    seal = await episode.wait_sealed()
    _line("spine root", seal.spine_root)
    proof = await episode.proof()
    report = verify_proof(proof, trust=public_key)
    print_verification(report, _PAD)
    _expect(report.verified, "a genuine proof was rejected")

    _heading("7. Alter one byte of the proof")
    genuine = proof["stored"]["segments"][0]["content_hash"]
    altered = ("1" if genuine[0] == "0" else "0") + genuine[1:]
    _line("#0's hash", f"{genuine[:16]}… becomes {altered[:16]}…")
    forged = json.loads(json.dumps(proof).replace(genuine, altered, 1))
    report = verify_proof(forged, trust=public_key)
    for failure in report.failures:
        _line("failed", f"{failure.split()[0]} no longer matches the seal", "red")
    _expect(not report.ok, "an altered proof was accepted")
    _line("NOT VERIFIED", "as it should be", "green")


async def _drain(stores: Stores) -> None:
    async def drained() -> bool:
        return (await stores.queue.backlog()).count == 0

    await _until(drained)


async def _until(poll: Callable[[], Awaitable[T | None]]) -> T:
    async for _ in polls(25):
        if found := await poll():
            return found
    raise Unavailable("The demo's stack stopped making progress. Try again.")


def _expect(condition: bool, failure: str) -> None:
    if not condition:
        raise IntentlogError(f"The demo found a bug in intentlog: {failure}. Please report it.")


def _query_from(messages: list[Message]) -> str:
    """Take the first words of the assistant's last message of some length."""
    replies = [_text(message).split() for message in messages if message.role == "assistant"]
    words = next((w for w in reversed(replies) if len(w) > 12), _text(messages[-1]).split())
    return shorten(" ".join(words[:12]), 60) or "what happened?"


def _text(message: Message) -> str:
    return readable(message.content, MESSAGE_MEDIA_TYPE) or ""


def _heading(text: str) -> None:
    out.line()
    echo(text, "bold")


def _line(label: str, text: str, style: str = "") -> None:
    echo(f"{_PAD}{label:<12} {shorten(text, width() - 16)}", style)
