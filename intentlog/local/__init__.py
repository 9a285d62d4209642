"""Real PostgreSQL, Redis and MinIO on loopback, for `dev`, `demo` and tests.

stack       owns a folder, and starts and stops the three servers together
server      what the three share; postgres, redis and minio add what differs
process     a child that does not outlive its owner, thanks to a `watchdog`
programs    picks the executables: from the cache, or failing that from the system
cache       installs them once, by running `download`
"""

import lazy_loader

# Each name in `__init__.pyi` is imported on first use, so `files` and `watchdog` need no extra.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
