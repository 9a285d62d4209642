"""Real PostgreSQL, Redis and MinIO on loopback, for `dev`, `demo` and tests.

stack       owns a folder, and starts and stops the three servers together
server      what the three share; postgres, redis and minio add what differs
process     a child that does not outlive its owner
programs    picks the executables: from the cache, or failing that from the system
cache       installs them once, by running `download`
"""

from intentlog.local.ports import free_port
from intentlog.local.server import Server
from intentlog.local.stack import LocalStack

__all__ = ["LocalStack", "Server", "free_port"]
