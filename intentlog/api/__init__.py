"""The HTTP API: writes, reads, search and proofs, each behind a workspace token."""
