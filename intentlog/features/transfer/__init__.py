"""Export a whole workspace, and import it into another deployment."""

from intentlog.registry import Command, Feature

FEATURE = Feature(
    tables=["tables:TABLES"],
    commands=[Command("imports", "cli:app", "List imports of workspaces, or abort one.")],
    command_hooks={"export": ["cli:write_export"], "import": ["cli:load_export"]},
)
