"""Decoding content as text, and splitting it into passages for the index."""

import json

import pytest

from intentlog.protocol import charsets
from intentlog.protocol.formats import LEVEL_1, LEVEL_2
from intentlog.protocol.messages.reading import MESSAGE_MEDIA_TYPE
from intentlog.protocol.text import readable
from tests.support.passages import passages, passages_in_layout_1


@pytest.mark.parametrize(
    ("content", "media_type", "text"),
    [
        ("Zürich".encode("latin-1"), "text/plain; charset=ISO-8859-1", "Zürich"),
        ("привет".encode("koi8-u"), 'text/html;Charset="KOI8-U"', "привет"),
        ("領収書".encode("shift_jis"), "application/xml; charset=Shift_JIS", "領収書"),
        ("ภาษา".encode("cp874"), "text/plain; charset=windows-874", "ภาษา"),
        ("ledger".encode("utf-16-be"), "text/csv; charset=utf-16be", "ledger"),
        ("ledger".encode("utf-16"), "text/csv", "ledger"),
        ("ledger".encode("cp037"), "text/plain; charset=IBM037", "ledger"),
        (b"<svg>map</svg>", "image/svg+xml; charset=utf-8", "<svg>map</svg>"),
        # Not what it says it is.
        ("Zürich".encode(), "text/plain; charset=us-ascii", "Zürich"),
        (b"old \xfc town", "text/plain; charset=utf-8", "old \ufffd town"),
        (b"old \xfc town", "text/plain", "old \ufffd town"),
        (b"old \xfc town", "text/plain; charset=martian", "old \ufffd town"),
        (b"+2AA-", "text/plain; charset=utf-7", "?"),
        # Codecs that are not charsets.
        (b"bcher-kva", "text/plain; charset=punycode", "bcher-kva"),
        (b"6869", "text/plain; charset=hex", "6869"),
        # Binary.
        (b"\xfc\xfd", None, None),
        (b"\xfc\xfd", "application/octet-stream; charset=binary", None),
        (b"GIF89a", "image/gif; charset=latin-1", None),
        (b"a\0\0\0b", None, None),
    ],
)
def test_text_is_read_in_its_declared_charset(content, media_type, text):
    assert readable(content, media_type) == text
    assert list(passages(content, media_type)) == ([text] if text else [])


def test_every_known_charset_reads_any_bytes_into_no_more_characters():
    content = bytes(range(256)) * 2
    for name in charsets._CODECS:
        text = readable(content, f"text/plain; charset={name}")
        assert 0 < len(text) <= len(content) and text.encode(), name


def test_long_text_is_split_to_its_end():
    numbers = ",".join(["1e15"] * 3000)
    call = f'{{"name":"sum","input":[{numbers},"finale"]}}'
    assert json.loads(call)["input"][-1] == "finale"
    for text, media_type in (("word " * 300_000 + "finale", None), (call, MESSAGE_MEDIA_TYPE)):
        found = list(passages(text.encode(), media_type))
        assert "finale" in found[-1]
        assert found == passages_in_layout_1(text.encode(), media_type, LEVEL_2)


def test_level_1_makes_no_passage_that_the_first_release_would_not_erase_or_show():
    found = passages_in_layout_1(b"word " * 300_000 + b"finale", None, LEVEL_1)
    assert "finale" not in found[-1] and 1400 < len(found) <= 2001
    assert passages_in_layout_1(b"Z\xfcrich", "text/plain; charset=latin-1", LEVEL_1) == []


def test_escapes_are_read_in_json_and_nowhere_else():
    result = json.dumps({"error": "card\nexpired 退款 🙂", "path": "C:\\new", "odd": "\ud800"})
    assert passages(result.encode(), None) == [
        '{"error": "card\nexpired 退款 🙂", "path": "C:\\new", "odd": "?"}'
    ]
    assert passages(rb"[x] C:\new \u00e9", None) == [r"[x] C:\new \u00e9"]
