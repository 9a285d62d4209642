"""Threads: conversations that span episodes, with each message recorded once."""

from intentlog.registry import Command, Feature

FEATURE = Feature(
    operations=["rules:AppendMessage", "rules:AddMessageContext", "rules:AddMessageData"],
    node_types=["model:MessageData"],
    storage=["sql:STORAGE"],
    tables=["tables:TABLES"],
    erasure_steps=["jobs:ERASE_MESSAGES"],
    checks=["check:MessageCheck"],
    routes=["api:router"],
    namespaces=["client:SyncThreads"],
    commands=[Command("threads", "cli:app", "List, finish, erase or copy conversation threads.")],
)
