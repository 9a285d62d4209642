"""The text of a PDF file."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from intentlog.features.collections.sync.extracted import Extracted, Unreadable
from intentlog.features.documents.content import DOCUMENT_BYTES_MAX
from intentlog.protocol.limits import MIB

# Of the pages' drawing instructions, unpacked. Parsing takes about a second for each MiB.
_PAGE_BYTES_MAX = 8 * MIB
_PAGES_BYTES_MAX = 64 * MIB


def extract(data: bytes) -> Extracted:
    from pypdf import PdfReader

    with _complaints() as complaints:
        reader = PdfReader(io.BytesIO(data))
        if reader.is_encrypted and not reader.decrypt(""):
            raise Unreadable("it needs a password")
        unpacked = 0
        for page in reader.pages:
            size = 0 if (contents := page.get_contents()) is None else len(contents.get_data())
            if size > _PAGE_BYTES_MAX or (unpacked := unpacked + size) > _PAGES_BYTES_MAX:
                raise Unreadable("its pages are too large once unpacked; split it")
        texts, chars = list[str](), 0
        for page in reader.pages:
            texts.append(page.extract_text().strip())
            if (chars := chars + len(texts[-1])) > DOCUMENT_BYTES_MAX:
                raise Unreadable(f"its text is over {DOCUMENT_BYTES_MAX // MIB} MiB; split it")
    warnings = [f"some text may be missing ({complaints[0]:.200})"] if complaints else []
    if blank := [str(number) for number, text in enumerate(texts, 1) if not text]:
        warnings.append(f"these pages have no text, and may be scans: {', '.join(blank):.200}")
    return Extracted("\n\n".join(filter(None, texts)), "; ".join(warnings) or None)


@contextmanager
def _complaints() -> Iterator[list[str]]:
    """pypdf reads past damage, and only logs it, without the file's name. Keep the first."""
    first = list[str]()

    class Keep(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if not first:
                first.append(record.getMessage())

    logger, handler = logging.getLogger("pypdf"), Keep(logging.WARNING)
    logger.addHandler(handler)
    propagate, logger.propagate = logger.propagate, False
    try:
        yield first
    finally:
        logger.removeHandler(handler)
        logger.propagate = propagate
