"""The pytest plugin's TCP proxy, which the project's own tests also use."""

from intentlog.testing.proxy import MODES, Proxy

__all__ = ["MODES", "Proxy"]
