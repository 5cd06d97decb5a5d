"""The home's secret key, and the pseudonyms, tokens and cipher derived from it."""

import os
import secrets
import struct
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from schemas.errors import UserError

PSEUDONYM_BYTES = 10
_SECRET_BYTES = 32
_NONCE_BYTES = 12


class Keyring:
    def __init__(self, secret: bytes) -> None:
        # The `person` strings separate the derived keys and are part of the storage format.
        self._patient_hasher = blake2b(key=secret, person=b"patient", digest_size=PSEUDONYM_BYTES)
        self._incident_hasher = blake2b(key=secret, person=b"incident", digest_size=8)
        self._token_hasher = blake2b(key=secret, person=b"token", digest_size=10)
        self._cipher = AESGCM(blake2b(key=secret, person=b"cipher", digest_size=32).digest())
        self.fingerprint = blake2b(key=secret, person=b"fingerprint", digest_size=8).hexdigest()

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read the key at `path`, first creating it with owner-only permissions if it is absent."""
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as temporary_file:
                print(secrets.token_hex(_SECRET_BYTES), file=temporary_file, flush=True)
                os.fsync(temporary_file.fileno())
                # Unlike a rename, a link never replaces a key that another process just created.
                with suppress(FileExistsError):
                    os.link(temporary_file.name, path)
        with suppress(ValueError):
            if len(secret := bytes.fromhex(path.read_text())) == _SECRET_BYTES:
                return cls(secret)
        raise UserError(f"{path} is not a key of 64 hex digits. Restore the original key file.")

    def derive_pseudonym(self, identity_key: str) -> str:
        return _compute_digest(self._patient_hasher, identity_key.encode()).hex()

    def derive_incident_key(self, incident_id: str) -> bytes:
        return _compute_digest(self._incident_hasher, incident_id.encode())

    def derive_token(self, content: bytes) -> str:
        return _compute_digest(self._token_hasher, content).hex()

    def encrypt_bytes(self, plaintext: bytes) -> bytes:
        return self.encrypt_batch([plaintext])[0]

    def encrypt_batch(self, plaintexts: Sequence[bytes]) -> list[bytes]:
        """Encrypt each of `plaintexts` with its own random nonce, using one system call."""
        random_bytes, encrypt = os.urandom(_NONCE_BYTES * len(plaintexts)), self._cipher.encrypt
        nonces = struct.iter_unpack(f"{_NONCE_BYTES}s", random_bytes)
        return [
            nonce + encrypt(nonce, plaintext, None)
            for (nonce,), plaintext in zip(nonces, plaintexts, strict=True)
        ]

    def decrypt_bytes(self, ciphertext: bytes) -> bytes:
        return self._cipher.decrypt(ciphertext[:_NONCE_BYTES], ciphertext[_NONCE_BYTES:], None)


def _compute_digest(keyed_hasher: blake2b, content: bytes) -> bytes:
    hasher = keyed_hasher.copy()
    hasher.update(content)
    return hasher.digest()
