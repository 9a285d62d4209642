"""Model calls and tool calls, in one shape for every runtime, with what each model was shown."""

from intentlog.registry import Command, Feature

FEATURE = Feature(
    builds_on=["threads"],
    operations=["rules:RecordModelCall", "rules:RecordToolCall"],
    node_types=["model:ModelCallNode", "model:ToolCallNode"],
    storage=["sql:STORAGE"],
    tables=["tables:TABLES"],
    erasure_steps=["jobs:ERASE_CALLS"],
    checks=["check:CallCheck"],
    routes=["api:router"],
    namespaces=["client:SyncCalls"],
    commands=[Command("calls", "cli:calls", "List model and tool calls, with token totals.")],
)
