"""How the tables of calls move with a workspace."""

from intentlog.registry import Table

TABLES = [Table("calls"), Table("erased_traces")]
