"""Relay rows from an outbox table in the user's own Postgres."""

from intentlog.registry import Feature

FEATURE = Feature()
