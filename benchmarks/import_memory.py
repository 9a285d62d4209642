"""The peak memory of `import`, `export` and `verify`, on a small input and on a large one.

Run it on Linux with `python benchmarks/import_memory.py [--mib SMALL LARGE] [--shapes ...]`.
It starts a throwaway stack, whose service has the `keyword` embedder.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from intentlog.cli.commands.dev import local_settings
from intentlog.local import LocalStack

MESSAGE_BYTES = 8192
MESSAGES_EACH = 32
SHAPES = ("export", "conversation", "tree", "pipe")

# A process's peak counts what its parent held when it forked, so each one reports its own.
MEASURED = """
import atexit, re, sys
from intentlog.cli import main
status = lambda: open("/proc/self/status").read()
atexit.register(lambda: print(re.findall(r"VmHWM:\\s+(\\d+)", status())[0], file=sys.stderr))
main()
"""


def text() -> str:
    return (f"{os.urandom(4).hex()} the parcel is held at the depot " * 200)[:MESSAGE_BYTES]


def tree(count: int) -> Iterator[str]:
    yield '{"mapping": {"-1": {"parent": null, "message": null}'
    for n in range(count):
        message = {"author": {"role": "user"}, "content": {"parts": [text()]}}
        yield f', "{n}": {json.dumps({"parent": str(n - 1), "message": message})}'
    yield f'}}, "current_node": "{count - 1}"}}'


def transcript(shape: str, count: int) -> Iterator[str]:
    messages = (json.dumps({"role": "user", "content": text()}) for _ in range(count))
    if shape == "export":  # A ChatGPT export: one array of many conversations, on one line.
        for n in range(count // MESSAGES_EACH):
            yield ("," if n else "[") + "".join(tree(MESSAGES_EACH))
        yield "]"
    elif shape == "tree":
        yield from tree(count)
    elif shape == "conversation":
        yield from (("," if n else "[") + message for n, message in enumerate(messages))
        yield "]"
    else:
        yield from (message + "\n" for message in messages)


def measure(env: dict[str, str], *arguments: object, piped: Path | None = None) -> tuple[str, int]:
    """Return a command's output, and its peak in MiB."""
    command = [sys.executable, "-c", MEASURED, *map(str, arguments)]
    if piped:
        command = ["sh", "-c", 'cat "$0" | "$@"', str(piped), *command]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{arguments[0]} failed: {done.stderr}")
    return done.stdout, int(done.stderr.split()[-1]) // 1024


def peaks(env: dict[str, str], shape: str, mib: int) -> dict[str, int]:
    count, found = (mib << 20) // MESSAGE_BYTES, {}
    with TemporaryDirectory() as folder:
        path, bundle = Path(folder, "chat.json"), Path(folder, "bundle.jsonl")
        with path.open("w") as file:
            file.writelines(transcript(shape, count))
        piped = path if shape == "pipe" else None
        if piped:  # This one also writes over HTTP, not straight to the queue.
            env = {name: value for name, value in env.items() if name != "INTENTLOG_QUEUE_URL"}
        arguments = ("import", "-" if piped else path, "--json", "--no-wait")
        printed, found["import"] = measure(env, *arguments, piped=piped)
        episodes = json.loads(printed)
        if (stored := sum(episode["segments"] for episode in episodes)) != count:
            sys.exit(f"{stored:,} segments are stored, of {count:,} messages.")
        if shape == "conversation":
            table = ("--table", "messages", "-o", Path(folder, "messages.parquet"))
            _, found["export --table"] = measure(env, "export", episodes[0]["episode_id"], *table)
            _, found["export"] = measure(env, "export", episodes[0]["episode_id"], "-o", bundle)
            _, found["verify"] = measure(env, "verify", bundle, "--consistency-only")
    return found


async def main(sizes: list[int], shapes: list[str]) -> None:
    async with LocalStack.throwaway() as stack:
        env = os.environ | await local_settings(stack, {"INTENTLOG_EMBEDDER": "keyword"})
        env["AWS_EC2_METADATA_DISABLED"] = "true"
        command = [sys.executable, "-m", "intentlog"]
        with subprocess.Popen([*command, "serve"], env=env, stderr=subprocess.DEVNULL) as service:
            try:
                async with asyncio.timeout(120):
                    while subprocess.run(
                        [*command, "episodes"], env=env, capture_output=True
                    ).returncode:
                        await asyncio.sleep(0.5)
                for shape in shapes:
                    small, large = [
                        await asyncio.to_thread(peaks, env, shape, mib) for mib in sizes
                    ]
                    for name in small:
                        ratio = large[name] / small[name]
                        print(
                            f"{name} ({shape}): {small[name]} MiB for {sizes[0]:,} MiB, "
                            f"{large[name]} for {sizes[1]:,}, ratio {ratio:.2f}",
                            flush=True,
                        )
            finally:
                service.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, nargs=2, default=[128, 1024])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    options = parser.parse_args()
    asyncio.run(main(options.mib, options.shapes))
