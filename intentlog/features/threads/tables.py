"""How the table of threads' messages moves with a workspace."""

from intentlog.registry import Table

TABLES = [Table("thread_messages")]
