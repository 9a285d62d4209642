"""How the table of checkpoints moves with a workspace."""

from intentlog.registry import Table

TABLES = [Table("thread_checkpoints")]
