"""The key hierarchy (§16.2), and Ed25519 over a digest's raw bytes.

    root key material -> workspace key -> node key -> seal key
                      -> identity key

ASTP's three are secret derivations, so no third party can link them to anyone. The identity key is
ours: it is the one whose public half a deployment, or a witness, hands out.
"""

import re

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA3_256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from intentlog.protocol.errors import BadSetup, InvalidRequest

DERIVATION_VERSION = 2
SCHEME = "ed25519"
KEY_BYTES = 32

_FAMILIES = {1: "ariadne", 2: "astp"}


def workspace_key(material: bytes, workspace: str, version: int = DERIVATION_VERSION) -> bytes:
    return _derive(material, workspace.encode(), _info("workspace", version))


def node_key(
    of_workspace: bytes, node_id: object, node_type: str, version: int = DERIVATION_VERSION
) -> bytes:
    if not node_type:
        raise ValueError("a node key needs its node's type (G-16)")
    return _derive(of_workspace, str(node_id).encode(), f"{_info('node', version)}:{node_type}")


def seal_key(of_node: bytes, spine_root: bytes, version: int = DERIVATION_VERSION) -> bytes:
    return _derive(of_node, spine_root, _info("seal", version))


def identity_key(material: bytes) -> bytes:
    return _derive(material, b"", "intentlog.identity.v1")


def public_key(secret: bytes) -> str:
    return Ed25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw().hex()


def public_identity(material: bytes) -> str:
    return public_key(identity_key(material))


def sign(secret: bytes, digest: bytes) -> str:
    return Ed25519PrivateKey.from_private_bytes(secret).sign(digest).hex()


def signed_by(public: str, digest: bytes, signature: str) -> bool:
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public))
        key.verify(bytes.fromhex(signature), digest)
    except (InvalidSignature, ValueError):
        return False
    return True


def parse_material(text: str, name: str) -> bytes:
    """Read secret key material. No message quotes it."""
    if why := _not_hex(text := text.strip()) or (len(text) < 2 * KEY_BYTES and "is too short"):
        raise BadSetup(
            f"{name} {why}. It takes at least {KEY_BYTES} random bytes in hex, such as "
            "`intentlog key new` prints."
        )
    if len(set(text)) < 8:
        raise BadSetup(f"{name} is not random. Make one with `intentlog key new`.")
    return bytes.fromhex(text)


def parse_public_key(text: str) -> str:
    wrong_size = len(text := text.strip()) != 2 * KEY_BYTES and f"has {len(text)} digits"
    if why := _not_hex(text) or wrong_size:
        raise InvalidRequest(
            f"A public key that was given {why}. It is {2 * KEY_BYTES} hex digits, as "
            "`intentlog key show` prints them. Nothing was checked."
        )
    return text.lower()


def _not_hex(text: str) -> str | None:
    if not re.fullmatch("[0-9a-fA-F]*", text):
        return "is not hex"
    return f"has an odd number of digits ({len(text)})" if len(text) % 2 else None


def _info(level: str, version: int) -> str:
    if version not in _FAMILIES:
        raise ValueError(f"there is no key derivation version {version}")
    return f"{_FAMILIES[version]}.{level}.v{version}"


def _derive(secret: bytes, salt: bytes, info: str) -> bytes:
    return HKDF(SHA3_256(), KEY_BYTES, salt, info.encode()).derive(secret)
