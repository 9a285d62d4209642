"""Relay rows from an outbox table in the user's own Postgres.

Safety rests on two rules. A row is sent only when no earlier row of its target is waiting. And it
stops waiting only once its transaction key is used up, so that any copy still in flight does
nothing. Leases and clocks only save repeated work.
"""

from intentlog.registry import Command, Feature

FEATURE = Feature(
    builds_on=["threads", "transactions"],
    commands=[Command("relay", "cli:app", "Write the rows of an outbox table in your Postgres.")],
)
