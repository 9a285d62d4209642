"""The queries of an export and of an import."""
