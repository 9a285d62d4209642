"""The feed does not move with a workspace."""

from intentlog.registry import Table

TABLES = [
    Table(name, stays="A trigger adds imported episodes to the new deployment's feed.")
    for name in ("feed_pending", "feed_entries")
]
