"""The text of a Word file, with its tables, headers, footers and notes."""

import io
import zipfile

from intentlog.features.collections.sync.extracted import Extracted, Unreadable
from intentlog.protocol.limits import MIB

_XML_BYTES_MAX = 32 * MIB
_UNPACKED_BYTES_MAX = 128 * MIB
_OLE = b"\xd0\xcf\x11\xe0"  # How both an encrypted file and a .doc start.


def extract(data: bytes) -> Extracted:
    from docx2python import docx2python

    if data.startswith(_OLE):
        raise Unreadable("it needs a password, or is a .doc; save it as a plain .docx")
    _check_size(data)
    with docx2python(io.BytesIO(data), duplicate_merged_cells=False) as document:
        return Extracted("\n".join(filter(str.strip, document.text.splitlines())))


def _check_size(data: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        xml = sum(one.file_size for one in members if one.filename.endswith((".xml", ".rels")))
        if xml > _XML_BYTES_MAX or sum(one.file_size for one in members) > _UNPACKED_BYTES_MAX:
            raise Unreadable("it is too large once unpacked; split it")
        for member in members:
            # Read whole, a member that understates its size is unpacked in full before it fails.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise Unreadable("it is packed in a way that Word does not use")
            member.file_size += 1
            with archive.open(member) as unpacked:
                if len(unpacked.read(member.file_size)) == member.file_size:
                    raise Unreadable("it unpacks to more than it states")
