"""The two things that rfc3161-client cannot do with a receipt's CMS envelope (RFC 5652).

It refuses enclosed certificates that are not in DER's order, which OpenSSL's own authority does
not keep. And it checks a signature only along with a chain up to a root, never under one key.
"""

from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

_CERTIFICATES = _SIGNED_ATTRIBUTES = 0xA0
_SET = b"\x31"

# Object identifiers, as DER spells them.
_CONTENT_TYPE = bytes.fromhex("2a864886f70d010903")
_MESSAGE_DIGEST = bytes.fromhex("2a864886f70d010904")
_TST_INFO = bytes.fromhex("2a864886f70d0109100104")
_RSA_PSS = bytes.fromhex("2a864886f70d01010a")
_HASHES: dict[bytes, hashes.HashAlgorithm] = {
    bytes.fromhex("608648016503040201"): hashes.SHA256(),
    bytes.fromhex("608648016503040202"): hashes.SHA384(),
    bytes.fromhex("608648016503040203"): hashes.SHA512(),
}


class _Element(NamedTuple):
    head: bytes  # The tag and the length.
    body: bytes

    def children(self) -> list["_Element"]:
        found, at, data = [], 0, self.body
        while at < len(data):
            size, start = data[at + 1], at + 2
            if size & 0x80:
                start += size & 0x7F
                size = int.from_bytes(data[at + 2 : start])
            found.append(_Element(data[at:start], data[start : start + size]))
            at = start + size
        return found

    def at(self, *path: int) -> "_Element":
        return self.children()[path[0]].at(*path[1:]) if path else self


def _signed_data(receipt: bytes) -> list[_Element]:
    # The response, its token, the token's content, and the SignedData inside that.
    return _Element(b"", receipt).at(0, 1, 1, 0).children()


def in_der_order(receipt: bytes) -> bytes:
    """Sort the enclosed certificates. No signature covers them, and no length changes."""
    try:
        enclosed = _signed_data(receipt)[3]
        ordered = b"".join(sorted(b"".join(one) for one in enclosed.children()))
    except IndexError:
        return receipt  # A refusal, or damaged. The parser will say which.
    if enclosed.head[0] != _CERTIFICATES:
        return receipt
    return receipt.replace(enclosed.head + enclosed.body, enclosed.head + ordered, 1)


def signed_by(key: object, receipt: bytes) -> bool:
    """Say whether this key signed the time stamp in a receipt that has been parsed."""
    try:
        parts = _signed_data(receipt)
        content = parts[2].at(1, 0).body
        _, _, digested_with, attributes, signed_with, signature, *_ = parts[-1].at(0).children()
        said = {one.at(0).body: one.at(1, 0).body for one in attributes.children()}
        algorithm, scheme = _HASHES.get(digested_with.at(0).body), signed_with.at(0).body
    except (IndexError, ValueError):
        return False
    if algorithm is None or not isinstance(key, rsa.RSAPublicKey | ec.EllipticCurvePublicKey):
        raise ValueError("it is not signed with RSA or ECDSA over SHA-256, SHA-384 or SHA-512")
    digest = hashes.Hash(algorithm)
    digest.update(content)
    expected = (_SIGNED_ATTRIBUTES, _TST_INFO, digest.finalize())
    if (attributes.head[0], said.get(_CONTENT_TYPE), said.get(_MESSAGE_DIGEST)) != expected:
        return False
    message = _SET + attributes.head[1:] + attributes.body
    try:
        if isinstance(key, ec.EllipticCurvePublicKey):
            key.verify(signature.body, message, ec.ECDSA(algorithm))
        elif scheme == _RSA_PSS:
            pss = padding.PSS(padding.MGF1(algorithm), padding.PSS.AUTO)
            key.verify(signature.body, message, pss, algorithm)
        else:
            key.verify(signature.body, message, padding.PKCS1v15(), algorithm)
    except InvalidSignature:
        return False
    return True
