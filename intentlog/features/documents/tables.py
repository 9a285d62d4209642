"""How the tables of documents move with a workspace."""

from intentlog.registry import Table

TABLES = [Table("documents", ids={"document_id": "document_id"}), Table("document_versions")]
