"""What reading a file for its text comes to."""

from typing import NamedTuple


class Extracted(NamedTuple):
    text: str
    warning: str | None = None  # About a part of the file that the text may lack.


class Unreadable(Exception):
    """The file gives no text. The message says why, as in "it is empty"."""
