"""Shared state in Redis. Its tables are in `postgres.state`."""
