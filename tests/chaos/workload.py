"""What a client writes to an episode. A restarted client gets the same keys and contents again."""

import random
from typing import NamedTuple

CLIENTS = ("queue-0", "queue-1", "http-0", "http-1")
NODE_CLIENT = "node-0"  # Its workload is in clients/typescript/test/support.

# Each client writes to this many episodes of its own at a time, and to one that all of them share.
PRIVATE_TRACKS = 2
SHARED_TRACK = "shared"

_WORDS = ("price", "margin", "refund", "ticket", "deploy", "naïve", "雪", "ledger", "quota")


class Write(NamedTuple):
    content: bytes  # No two different writes have the same, which is how the checker knows them.
    key: str | None
    indexed: bool = False
    must_be_refused: str | None = None  # With this code.
    by_stranger: bool = False  # Sent with another workspace's token.


def tracks(client):
    """A track is a series of episodes, whose keys are `<track>.0`, `<track>.1` and so on."""
    return [SHARED_TRACK, *(f"{client}-{number}" for number in range(PRIVATE_TRACKS))]


def writes(seed, episode_key, client, client_run):
    """Yield the appends that come before the episode's finish."""
    episode_rng = random.Random(f"{seed} {episode_key}")
    length = 0 if episode_rng.random() < 0.05 else episode_rng.randint(1, 200)
    # Every wipe has the whole index filled again, which must not come to be all that a run does.
    indexed = episode_rng.random() < 0.25

    rng = random.Random(f"{seed} {episode_key} {client}")
    for step in range(length):
        key = f"{client}/{step}"
        name = f"{episode_key} {key}"
        text = " ".join(rng.choices(_WORDS, k=rng.randint(0, 80)))  # One passage, at most.
        write = Write(f"{name} {text}".encode(), key, indexed)
        roll = rng.random()
        if step % 10 == 9:  # In a shared episode, the clients race to make this same write.
            # Never indexed: the Node client, whose random choices differ, must send it alike.
            yield Write(f"{episode_key} common {step}".encode(), f"common/{step}")
        elif roll < 0.15:
            yield Write(f"{name} run {client_run} {text}".encode(), None, indexed)
        elif roll < 0.17:
            yield Write(name.encode() + b"\x00\xff" + rng.randbytes(rng.randint(0, 32_768)), key)
        elif roll < 0.18:
            yield from (write, write)
        elif roll < 0.19:
            yield from (write, Write(f"{name} other".encode(), key, indexed, "key_conflict"))
        elif roll < 0.195:
            yield write._replace(must_be_refused="unknown_episode", by_stranger=True)
        else:
            yield write


def write_after_finish(episode_key, client):
    content = f"{episode_key} {client} too late".encode()
    return Write(content, f"{client}/too-late", must_be_refused="episode_finished")
