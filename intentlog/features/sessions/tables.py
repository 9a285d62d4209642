"""How the table of sessions' items moves with a workspace."""

from intentlog.registry import Table

TABLES = [Table("session_items")]
