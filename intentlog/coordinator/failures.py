"""Finding the writes that break a commit, and choosing whether each is refused or held.

One write that fails is refused as `failed`, for good. Different writes that fail in the same way
point to a fault in the service, which a fix will end. Those are *held*: they get no outcome, so
their keys stay free, and their writers are told to send them again later.
"""

import traceback
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

import structlog

from intentlog.protocol.batch import Failure, Item, Submission
from intentlog.protocol.errors import Unavailable
from intentlog.protocol.rows import IntentKey
from intentlog.stores.postgres import failure_causes
from intentlog.stores.postgres.database import Database

log = structlog.get_logger()

# After this many of a workspace's writes fail the same way in one batch, its other writes of that
# operation are held untried. Bisecting for each would keep the rest of the batch waiting.
SEARCHES_MAX = 3

# Commits the first n items of a batch and rolls back. Returns the exception, if there was one.
Rehearsal = Callable[[int], Awaitable[object]]


class Failures:
    """The failed writes of one batch. `by_key` is what `decide` takes."""

    def __init__(
        self,
        database: Database,
        batch_id: int | None,
        items: Sequence[Item],
        known: Mapping[IntentKey, str],
    ) -> None:
        self.by_key = {key: Failure(cause) for key, cause in known.items()}
        self._database = database
        self._batch_id = batch_id
        self._items = items
        self._by_cause: defaultdict[str, list[Submission]] = defaultdict(list)

    async def isolate(self, error: Exception, rehearse: Rehearsal) -> None:
        """Add the first write that breaks the commit. Raise `Unavailable` if no one write does."""
        # Bisect: the first `good` items are known to commit together, the first `bad` are not.
        good, bad = 0, len(self._items)
        while bad - good > 1:
            middle = (good + bad) // 2
            if isinstance(await rehearse(middle), Exception):
                bad = middle
            else:
                good = middle
        # Blame a write only if it fails again, and the same batch works without it.
        fault = await rehearse(bad)
        if not isinstance(fault, Exception):
            raise Unavailable(f"Postgres failed a commit once ({type(error).__name__}).") from error
        # A transaction runs only once its last write is there, so any of them may be the cause.
        blamed = self._items[bad - 1].submission
        sent = (item.submission for item in reversed(self._items[:bad]))
        culprit = next((one for one in sent if one.key == blamed.sent_as()), blamed)
        cause = cause_of(fault, culprit.intent.op.ledger_name)
        self.by_key[culprit.key] = Failure(cause)
        if isinstance(await rehearse(bad), Exception):
            raise Unavailable(
                f"Postgres cannot commit batch {self._batch_id} ({type(fault).__name__}), and no "
                "one intent is the cause. Nothing was lost. Look in the server's log."
            ) from fault

        # With no reply address, nobody would send it again. A dead letter keeps it instead.
        held = culprit.reply is not None and await failure_causes.record(
            self._database, cause, culprit.key.intent_id
        )
        self._by_cause[cause].append(culprit)
        if held:
            self._hold(cause, culprit)
        log.error(
            "intents fail alike, and are held" if held else "intent failed",
            batch_id=self._batch_id,
            intent_id=culprit.key.intent_id,
            episode_id=culprit.intent.episode,
            error=cause,
        )

    def _hold(self, cause: str, latest: Submission) -> None:
        def is_like_latest(other: Submission) -> bool:
            same_workspace = other.key.workspace_id == latest.key.workspace_id
            return same_workspace and type(other.intent.op) is type(latest.intent.op)

        alike = self._by_cause[cause]
        if sum(map(is_like_latest, alike)) >= SEARCHES_MAX:
            alike = [*alike, *filter(is_like_latest, (item.submission for item in self._items))]
        for submission in alike:
            if submission.reply is not None:
                self.by_key[submission.key] = Failure(cause, held=True)


def cause_of(error: Exception, operation: str) -> str:
    """Describe an error without its message, which could quote content."""
    if getattr(error, "sqlstate", None):
        place = getattr(error, "constraint_name", None) or "Postgres"
    else:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}"
    return f"{type(error).__name__} at {place}, in {operation}"
