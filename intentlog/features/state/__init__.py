"""Shared state: a versioned tree of values, in which every change is a segment of an episode."""

from intentlog.registry import Command, Feature

FEATURE = Feature(
    builds_on=["gates"],
    jobs=["jobs.holds:JOB"],
    erasure_steps=["jobs.erasure:TABLES", "jobs.erasure:HELD_COMMITS", "jobs.erasure:DRAFTS"],
    retention_filters=["jobs.retention:StateRetention"],
    checks=["check:StateCheck"],
    staleness_checks=["readers.staleness:CHECK"],
    operations=[
        "rules.operations:MakeCommit",
        "rules.operations:Govern",
        "rules.operations:Ingest",
        "rules.operations:Review",
        "rules.operations:Release",
    ],
    errors=["model.errors", "model.receipts"],
    expiry_checks=["rules.retention:check_expiry"],
    storage=["sql.storage:STORAGE"],
    tables=["tables:TABLES"],
    import_checks=["check.imported:check_imported"],
    redis_ttls=[("draft", 7 * 86_400), ("drafts", 7 * 86_400)],
    console_pages=["index.js", "state.css"],
    routes=["api:router"],
    namespaces=["client.sync:SyncState"],
    commands=[Command("state", "cli.app:app", "Read and change the state that agents share.")],
    command_hooks={
        "show": ["cli.formatting:segment_lines"],
        "gates": ["cli.held_commits:describe_gate"],
    },
    mcp_tools=["mcp.toolset:TOOLSET"],
)
