"""Collections: a user's own documents of text, by their own ids, with metadata and vectors."""

from intentlog.registry import Command, Feature

FEATURE = Feature(
    builds_on=["documents"],
    routes=["api:router"],
    namespaces=["client:SyncCollections"],
    commands=[Command("documents", "cli:app", "Keep and search your own documents.")],
)
