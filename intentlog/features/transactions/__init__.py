"""`log.transaction()`: appends, documents and state that commit together. The core has the rule."""

from intentlog.registry import Feature

FEATURE = Feature(
    builds_on=["threads", "documents", "collections", "state"],
    namespaces=["client:SyncTransactions"],
)
