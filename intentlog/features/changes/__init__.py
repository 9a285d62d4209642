"""A feed of every change in a workspace."""

from intentlog.registry import Command, Feature

FEATURE = Feature(
    builds_on=["documents"],
    errors=["model"],
    tables=["tables:TABLES"],
    checks=["check:FeedCheck"],
    routes=["api:router"],
    namespaces=["client:SyncChanges"],
    commands=[Command("changes", "cli:changes", "List or follow every change in the workspace.")],
)
