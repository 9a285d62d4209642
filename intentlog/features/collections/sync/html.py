"""The text of an HTML page: a line for each block, and a table's row on one line."""

import re
import warnings
from typing import Any

from intentlog.features.collections.sync.extracted import Extracted, Unreadable
from intentlog.protocol import charsets

_BLOCK = re.compile(
    "address|article|aside|blockquote|br|caption|d[dlt]|details|div|fieldset|figcaption|figure"
    "|footer|form|h[1-6r]|header|legend|li|main|nav|[ou]l|option|p|pre|section|summary|table"
    "|title|tr"
)
_TAGS_MAX = 500_000  # Each takes about a kilobyte in memory.


def extract(data: bytes) -> Extracted:
    from bs4 import BeautifulSoup, UnusualUsageWarning
    from bs4.element import CData, NavigableString, Tag

    if data.count(b"<") > _TAGS_MAX:
        raise Unreadable(f"it has over {_TAGS_MAX:,} tags; split it")
    with warnings.catch_warnings(action="ignore", category=UnusualUsageWarning):
        page = BeautifulSoup(_decode(data), "html.parser")
    parts = ["\n"]
    # A stack, since a page that never closes its tags nests too deep for recursion.
    pending: list[tuple[Any, bool]] = [(page, False)]
    while pending:
        node, in_pre = pending.pop()
        if node is None:  # The edge of a block.
            parts[-1] = parts[-1].rstrip(" ")
            if not parts[-1].endswith("\n"):
                parts[-1] += "\n"
        elif isinstance(node, Tag):
            edge = [None] if _BLOCK.fullmatch(node.name) else []
            before = " " if node.name in ("td", "th") else ""
            if node.name == "img" and node.get("alt"):
                before = f" {node['alt']} "
            inside = [*edge, NavigableString(before), *node.contents, *edge]
            pending += [(one, in_pre or node.name == "pre") for one in reversed(inside)]
        elif type(node) in (NavigableString, CData):  # Scripts and comments have other types.
            text = str(node) if in_pre else re.sub(r"\s+", " ", node)
            if not in_pre and parts[-1].endswith(("\n", " ")):
                text = text.lstrip()
            if text.strip(" ") or (text and in_pre):
                parts.append(text)
            elif text:
                parts[-1] += text
    return Extracted("".join(parts).strip())


def _decode(data: bytes) -> str:
    from bs4.dammit import EncodingDetector

    declared = EncodingDetector.find_declared_encoding(data, is_html=True)
    if not declared or declared.startswith("utf") or data.startswith(b"\xef\xbb\xbf"):
        return charsets.decode_file(data)
    if declared in ("iso-8859-1", "latin1", "us-ascii"):  # As the HTML standard has it.
        declared = "windows-1252"
    text = charsets.decode(data, f"text/html; charset={declared}") or ""
    if "\ufffd" in text:
        raise Unreadable(f"it is not in {declared:.40}, which it declares; save it as UTF-8")
    return charsets.decode_file(text.encode())
