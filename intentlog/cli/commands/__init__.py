"""The core's commands, one to a module, and the list of them that `intentlog --help` shows."""

from intentlog.registry import Command

RECORD_PANEL = "The record"  # Features' commands are listed here too.

PANELS = {
    "Run": [
        Command("demo", "demo:demo", "Record, crash, recover and verify, on a throwaway stack."),
        Command("dev", "dev:dev", "Run a local stack that keeps its data."),
        Command("serve", "serve:serve", "Run the service. It migrates the database if needed."),
        Command("migrate", "migrate:migrate", "Create or upgrade the Postgres schema."),
        Command("upgrade", "upgrade:upgrade", "Raise the format level after a new release."),
        Command("mcp", "mcp:mcp", "Run an MCP server on standard input and output."),
        Command("token", "token:app", "Create, list and revoke workspace tokens."),
        Command("key", "key:app", "Create, show and rotate the key that signs seals."),
        Command("workspace", "workspace:app", "List workspaces, and set their witness policies."),
    ],
    RECORD_PANEL: [
        Command("import", "import_:import_", "Record transcripts, or load a workspace's export."),
        Command("episodes", "episodes:episodes", "List the workspace's episodes, newest first."),
        Command("show", "show:show", "Print an episode, or its ledger, audit chain or readers."),
        Command("search", "search:search", "Find the current segments that best match a query."),
        Command("proof", "proof:proof", "Print the proof of a sealed episode, or of one node."),
        Command("export", "export:export", "Write a workspace, an episode's bundle, or a table."),
        Command("verify", "verify:verify", "Check a proof, bundle, receipt or stored episode."),
        Command("witness", "witness:witness", "Recompute an episode's root, and countersign it."),
        Command("erase", "erase:erase", "Erase the content of a node, episode or workspace."),
    ],
    "Operate": [
        Command("status", "status:status", "Show what is in progress, and what is stuck."),
        Command("sweep", "sweep:sweep", "Recover interrupted work, and remove what is unused."),
        Command("check", "check:check", "Compare all four stores, and report what disagrees."),
        Command("reindex", "reindex:reindex", "Build a new search index, and switch to it."),
        Command("doctor", "doctor:doctor", "Check that each store answers and is set up safely."),
        Command("bench", "bench:bench", "Measure the running service's commit rate and latency."),
        Command("intents", "intents:app", "List intents, follow one, or handle dead letters."),
    ],
}
