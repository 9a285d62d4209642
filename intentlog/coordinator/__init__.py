"""The write path: from a queue entry to a committed, indexed and sealed record."""
