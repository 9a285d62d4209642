"""Format levels: which kinds of data a deployment may store.

A process keeps running on a schema that is newer than its code. So whatever an older process would
get wrong is written only from a level on, and `intentlog upgrade` raises the level when no such
process is left. Every level reads what the levels below it stored.
"""

from typing import Final

LEVEL_1: Final = 1  # The first release.
LEVEL_2: Final = 2

NEWEST: Final = LEVEL_2

# What each level switches on, as printed by `status`, `doctor` and `upgrade`.
ADDED_BY: Final[dict[int, tuple[str, ...]]] = {
    LEVEL_2: (
        "content hashes that confirm no guess after an erasure",
        "signatures that cover speakers, metadata and the audit chain",
        "search in text past 1,000,000 characters, and in charsets other than UTF-8",
        "an index that finds words at once, in any language, and beyond segments (reindex for it)",
        "erasure of state keys with the commits that wrote them",
        "smaller audit records for appends and state commits, which also commit faster",
        "retention that spares a write which races it",
        "threads, subjects and labels, and the LangChain, LangGraph and OpenAI integrations",
        "export and import of whole workspaces",
        "compaction of episodes that were written a step at a time",
    ),
}


def off_at(level: int) -> list[str]:
    """Return what a deployment at `level` does without."""
    return [feature for later, added in ADDED_BY.items() if later > level for feature in added]
