"""The commands beyond the record's own, and what those add to `show` and `gates`."""

from intentlog.cli.state import app as state
from intentlog.cli.state.held import Behind, behind_gate
from intentlog.cli.state.lines import segment_lines

__all__ = ["Behind", "behind_gate", "segment_lines", "state"]
