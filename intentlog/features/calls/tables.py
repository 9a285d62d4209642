"""How the table of calls moves with a workspace."""

from intentlog.registry import Table

TABLES = [Table("calls")]
