"""`log.transaction()`: appends, documents and state that commit together. The core has the rule."""

from intentlog.registry import Command, Feature

FEATURE = Feature(
    builds_on=["threads", "documents", "collections", "state"],
    commands=[Command("transaction", "cli:transaction", "Commit several writes, all or none.")],
    namespaces=["client:SyncTransactions"],
)
