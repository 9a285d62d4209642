"""Capabilities beyond the core record, each in a folder of its own."""

# Every feature, by the name of its folder. A feature comes after those that it builds on.
FEATURES = (
    "subjects",
    "threads",
    "checkpoints",
    "sessions",
    "calls",
    "traces",
    "documents",
    "collections",
    "changes",
    "transfer",
    "gates",
    "state",
    "transactions",
    "relay",
)
