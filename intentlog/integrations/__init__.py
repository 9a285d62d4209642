"""Adapters for agent runtimes. Each needs its own extra, and uses only the public client."""
