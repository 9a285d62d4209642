"""A seal's signatures. ASTP fixes the seal key, but not what it signs, so the statement is ours.

It also covers what no root binds, and what a third party needs: who the author is, which episode
came before, when this one closed, and when it was signed.
"""

from datetime import datetime
from typing import Literal, NamedTuple
from uuid import UUID

import msgspec
from msgspec.structs import replace

from intentlog.protocol.fields import Count, Hex, Instant, Name, SignatureHex
from intentlog.protocol.generic import encoding as field
from intentlog.protocol.trust import keys


class Signer(NamedTuple):
    material: bytes
    key_version: int

    def __repr__(self) -> str:
        return f"Signer(key_version={self.key_version})"


class Sealed(NamedTuple):
    """What is signed, of all that a proof shows anyway."""

    episode_id: UUID
    agent: str
    root: bytes
    root_version: int
    leaf_count: int
    closed_at: datetime


class SealSignature(msgspec.Struct, frozen=True):
    workspace: Name
    predecessor_id: UUID | None
    predecessor_root: Hex | None
    signed_at: Instant  # By the signer's clock, and no store's.
    key_version: Count
    derivation_version: Count
    scheme: Literal["ed25519"]
    public_key: Hex  # The deployment's. This is the one to trust.
    seal_public_key: Hex  # The seal key of §16.2.2, which that one vouches for by signing it.
    signature: SignatureHex
    seal_signature: SignatureHex


def sign_seal(
    signer: Signer,
    sealed: Sealed,
    spine_root: bytes,
    workspace: str,
    now: datetime,
    predecessor_id: UUID | None = None,
    predecessor_root: bytes | None = None,
) -> SealSignature:
    of_workspace = keys.workspace_key(signer.material, workspace)
    of_seal = keys.seal_key(keys.node_key(of_workspace, sealed.episode_id, "episode"), spine_root)
    identity = keys.identity_key(signer.material)
    blank = SealSignature(
        workspace=workspace,
        predecessor_id=predecessor_id,
        predecessor_root=predecessor_root.hex() if predecessor_root else None,
        signed_at=field.as_hashed(now),
        key_version=signer.key_version,
        derivation_version=keys.DERIVATION_VERSION,
        scheme="ed25519",
        public_key=keys.public_key(identity),
        seal_public_key=keys.public_key(of_seal),
        signature="",
        seal_signature="",
    )
    digest = statement(sealed, blank)
    return replace(
        blank, signature=keys.sign(identity, digest), seal_signature=keys.sign(of_seal, digest)
    )


def statement(sealed: Sealed, signed: SealSignature) -> bytes:
    before = signed.predecessor_root
    return field.hash_fields(
        b"INTENTLOG_SEAL:v1:",
        field.uuid(sealed.episode_id),
        field.string(sealed.agent),
        field.digest(sealed.root),
        field.uint(sealed.root_version),
        field.uint(sealed.leaf_count),
        field.timestamp(sealed.closed_at),
        field.string(signed.workspace),
        field.uuid(signed.predecessor_id),
        field.digest(bytes.fromhex(before) if before else None),
        field.timestamp(signed.signed_at),
        field.uint(signed.key_version),
        field.uint(signed.derivation_version),
        field.digest(bytes.fromhex(signed.public_key)),
        field.digest(bytes.fromhex(signed.seal_public_key)),
    )


def signature_fault(sealed: Sealed, signed: SealSignature) -> str | None:
    digest = statement(sealed, signed)
    for whose, key, signature in (
        ("deployment's", signed.public_key, signed.signature),
        ("seal key's", signed.seal_public_key, signed.seal_signature),
    ):
        if not keys.signed_by(key, digest, signature):
            return (
                f"the {whose} signature does not verify under the key {key}: the signature was "
                "changed, or the root, or something else that it covers"
            )
    return None
