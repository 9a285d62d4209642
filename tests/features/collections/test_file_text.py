"""What sync reads from each kind of file, and which files of a folder it reads."""

import io
import os
import sys
import zipfile

import pytest
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from intentlog.features.collections.sync.extracted import Unreadable
from intentlog.features.collections.sync.folder import scan
from intentlog.features.collections.sync.text import read_text
from intentlog.protocol.limits import MIB

OFFICE = "http://schemas.openxmlformats.org"


def docx(body, footer=""):
    kind, package = (f"{OFFICE}/{p}/2006/relationships" for p in ("officeDocument", "package"))

    def links(**targets):
        each = (
            f'<Relationship Id="{k}" Type="{kind}/{k}" Target="{v}"/>' for k, v in targets.items()
        )
        return f'<Relationships xmlns="{package}">{"".join(each)}</Relationships>'

    w = f'xmlns:w="{OFFICE}/wordprocessingml/2006/main" xmlns:r="{kind}"'
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as parts:
        parts.writestr("_rels/.rels", links(officeDocument="word/document.xml"))
        parts.writestr("word/_rels/document.xml.rels", links(footer="footer1.xml"))
        parts.writestr("word/footer1.xml", f"<w:ftr {w}>{footer}</w:ftr>")
        parts.writestr("word/document.xml", f"<w:document {w}><w:body>{body}</w:body></w:document>")
    return file.getvalue()


def paragraph(text):
    return f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>"


def pdf(*pages, password=None):
    def names(**values):
        return DictionaryObject({NameObject(f"/{k}"): v for k, v in values.items()})

    writer, file = PdfWriter(), io.BytesIO()
    font = names(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, stream = writer.add_blank_page(200, 200), DecodedStreamObject()
        stream.set_data(f"BT /F 12 Tf ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = names(Font=names(F=font))
        page.replace_contents(stream.flate_encode())
    if password:
        writer.encrypt(password)
    writer.write(file)
    return file.getvalue()


def understated(archive):
    """Say in the directory that the last member has 10 bytes."""
    at = archive.rindex(b"PK\x01\x02") + 24
    return archive[:at] + (10).to_bytes(4, "little") + archive[at + 4 :]


@pytest.fixture
def read(tmp_path):
    def read(name, data):
        (tmp_path / name).write_bytes(data)
        return read_text(str(tmp_path / name))

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_text_reads_the_same_however_it_was_saved(read, encoding):
    assert read("a.MD", "Café\r\nleave\r".encode(encoding)).text == "Café\nleave\n"
    page = "<meta charset=utf-8><p>Café\r\nleave"
    assert read("a.html", page.encode(encoding)).text == "Café leave"


def test_html_gives_what_a_reader_sees(read):
    page = """<!doctype html><meta charset="ISO-8859-1"><title>Pay</title><style>p {}</style>
        <script>run()</script><!-- note --><h1>Caf\xe9 \x805</h1>un<b>paid</b> &amp;
        <i>late</i> <img alt="A chart"><ul><li>one<li>two</ul>
        <table><tr><td>a<td>b<tr><td>c</table><pre>if x:\r\n  y</pre>"""
    expected = "Pay\nCafé €5\nunpaid & late A chart\none\ntwo\na b\nc\nif x:\n  y"
    assert read("a.html", page.encode("latin-1")).text == expected
    assert read("a.html", b"<p>x" * 2000).text.count("x") == 2000


def test_word_gives_its_tables_and_footers(read):
    table = f"<w:tbl><w:tr><w:tc>{paragraph('Cell')}</w:tc></w:tr></w:tbl>"
    assert read("a.docx", docx(paragraph("Café") + table, paragraph("End"))).text == (
        "Café\nCell\nEnd"
    )


def test_a_pdf_names_its_pages_without_text(read):
    assert read("a.pdf", pdf("One", "Two")) == ("One\n\nTwo", None)
    assert read("a.pdf", pdf("One", "")).warning.endswith("may be scans: 2")


@pytest.mark.parametrize(
    ("name", "make", "why"),
    [
        ("a.txt", lambda: "Café au lait".encode("cp1252"), "byte 4 is not UTF-8"),
        ("a.txt", lambda: b"text\0\0", "NUL"),
        ("a.txt", lambda: b"x" * (8 * MIB + 1), "over 8 MiB"),
        ("a.html", lambda: b"<script>app()</script>", "no text"),
        ("a.html", lambda: b"<b>" * 600_000, "tags"),
        ("a.html", lambda: b"<meta charset=shift_jis>\x81", "not in shift_jis"),
        ("a.pdf", lambda: pdf(""), "no text"),
        ("a.pdf", lambda: pdf("One")[:200], "read as .pdf"),
        ("a.pdf", lambda: pdf("One", password="p"), "password"),
        ("a.pdf", lambda: pdf("x" * 9 * MIB), "once unpacked"),
        ("a.docx", lambda: b"text", "read as .docx"),
        ("a.docx", lambda: docx(" " * 33 * MIB), "once unpacked"),
        ("a.docx", lambda: understated(docx(" " * MIB)), "Bad CRC"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(read, name, make, why):
    with pytest.raises(Unreadable, match=why):
        read(name, make())


def test_without_the_extra_a_pdf_names_it(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdf", None)
    with pytest.raises(Unreadable, match=r"intentlog\[documents\]"):
        read("a.pdf", b"")


def test_a_scan_names_all_that_it_leaves_out(tmp_path):
    for name in ("a/cafe\u0301.md", ".git/b.md", "~$c.docx", "d.png", os.fsdecode(b"\xff.md")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "link.md").symlink_to(".git/b.md")
    (tmp_path / "up").symlink_to("..")
    os.mkfifo(tmp_path / "pipe.md")
    files, skips = scan(tmp_path, "p/")
    assert [file.id for file in files] == ["p/a/caf\xe9.md"]
    left_out = [".git", "d.png", "link.md", "pipe.md", "up", "~$c.docx", "\udcff.md"]
    assert [skip.id for skip in skips] == [f"p/{name}" for name in left_out]
    with pytest.raises(Unreadable):
        read_text(str(tmp_path / "link.md"), listed=True)
