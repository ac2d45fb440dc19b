"""Generates, reads and writes ECDSA P-256 keys, in the file formats of cosign."""

import base64
import binascii
import hashlib
import os
import re
from pathlib import Path
from typing import Literal

import msgspec
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from catalogctl.model.errors import Conflict, Denied, InvalidInput, UsageError
from catalogctl.model.statement import PublicKey
from catalogctl.model.value import Value
from catalogctl.util.files import disk_errors, write_atomically

_ENCRYPTED_TITLE = "ENCRYPTED SIGSTORE PRIVATE KEY"
_ENCRYPTED_PEM = re.compile(rb"-----BEGIN ENCRYPTED (?:SIGSTORE|COSIGN) PRIVATE KEY-----([^-]*)-----END")
_MAKE_ONE = "Make a pair with `catalogctl keygen NAME`."


class _ScryptParams(msgspec.Struct):
    # The three costs that cosign accepts; any other could exhaust memory.
    N: Literal[32768, 65536, 131072] = 65536
    r: Literal[8] = 8
    p: Literal[1] = 1


class _Kdf(msgspec.Struct):
    name: Literal["scrypt"]
    params: _ScryptParams
    salt: bytes

    def derive(self, password: bytes) -> bytes:
        cost = self.params
        return hashlib.scrypt(password, salt=self.salt, n=cost.N, r=cost.r, p=cost.p, maxmem=2**28, dklen=32)


class _Cipher(msgspec.Struct):
    name: Literal["nacl/secretbox"]
    nonce: bytes


class _EncryptedKey(msgspec.Struct):
    kdf: _Kdf
    cipher: _Cipher
    ciphertext: bytes


def generate_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def public_key_of(key: object, place: str | None = None) -> PublicKey:
    """Converts a key of the cryptography library. Raises InvalidInput unless it is a P-256 public key."""
    if not isinstance(key, ec.EllipticCurvePublicKey) or not isinstance(key.curve, ec.SECP256R1):
        raise InvalidInput("the key is not an ECDSA P-256 key", path=place, hint=_MAKE_ONE)
    return PublicKey(key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo))


def load_public_key(pem: bytes, place: str) -> PublicKey:
    if b"PRIVATE KEY-----" in pem:
        raise InvalidInput("this is a private key", path=place, hint="Name its public half, the .pub file.")
    try:
        key = serialization.load_pem_public_key(pem)
    except (ValueError, UnsupportedAlgorithm):
        raise InvalidInput("this is not a public key in PEM form, in UTF-8", path=place, hint=_MAKE_ONE) from None
    return public_key_of(key, place)


def public_pem(key: PublicKey) -> str:
    return _pem("PUBLIC KEY", key.der)


def encrypted_pem(key: ec.EllipticCurvePrivateKey, password: bytes) -> str:
    """Returns the key in cosign's encrypted form."""
    from nacl.secret import SecretBox

    kdf = _Kdf("scrypt", _ScryptParams(), os.urandom(32))
    der = key.private_bytes(serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    box = SecretBox(kdf.derive(password)).encrypt(der)
    stored = _EncryptedKey(kdf, _Cipher("nacl/secretbox", box.nonce), box.ciphertext)
    return _pem(_ENCRYPTED_TITLE, msgspec.json.encode(stored))


def load_private_key(pem: bytes, password: bytes, place: str) -> ec.EllipticCurvePrivateKey:
    """Reads a key in cosign's encrypted form, or in plain or encrypted PEM."""
    if b"PUBLIC KEY-----" in pem and b"PRIVATE KEY-----" not in pem:
        raise InvalidInput("this is a public key", path=place, hint="Name its private half, the .key file.")
    try:
        if match := _ENCRYPTED_PEM.search(pem):
            key = serialization.load_der_private_key(_decrypted(match[1], password, place), None)
        elif b"ENCRYPTED" in pem:
            try:
                key = serialization.load_pem_private_key(pem, password)
            except (ValueError, TypeError):
                raise _wrong_password(place) from None
        else:
            key = serialization.load_pem_private_key(pem, None)
    except (ValueError, UnsupportedAlgorithm, binascii.Error, msgspec.MsgspecError):
        raise InvalidInput("this is not a private key in PEM form, in UTF-8", path=place, hint=_MAKE_ONE) from None
    public_key_of(key.public_key(), place)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return key


def _decrypted(body: bytes, password: bytes, place: str) -> bytes:
    from nacl.exceptions import CryptoError
    from nacl.secret import SecretBox

    stored = msgspec.json.decode(base64.b64decode(body), type=_EncryptedKey)
    try:
        return SecretBox(stored.kdf.derive(password)).decrypt(stored.ciphertext, stored.cipher.nonce)
    except CryptoError:
        raise _wrong_password(place) from None


def _wrong_password(place: str) -> Denied:
    return Denied("the password does not open this key", place=place, hint="Set COSIGN_PASSWORD to its password.")


def _pem(title: str, body: bytes) -> str:
    text = base64.b64encode(body).decode()
    lines = [text[start : start + 64] for start in range(0, len(text), 64)]
    return "\n".join([f"-----BEGIN {title}-----", *lines, f"-----END {title}-----", ""])


class KeyFiles(Value):
    private: Path
    public: Path


def key_files(folder: Path, name: str) -> KeyFiles:
    """Returns the paths for a new pair. Raises Conflict if either exists, so that no key is overwritten."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._@+-]{0,99}", name):
        raise UsageError(
            f"{name!r} cannot name a key", hint="Use letters, digits and . _ @ + -; name a folder with -o."
        )
    files = KeyFiles(folder / f"{name}.key", folder / f"{name}.pub")
    for path in (files.private, files.public):
        if os.path.lexists(path):
            raise Conflict("this key exists", place=str(path), hint="Choose another name, or move that pair away.")
    return files


def write_key_pair(files: KeyFiles, password: str) -> None:
    """Writes a new pair. The private half is encrypted, readable only by its owner, and ignored by git."""
    key = generate_key()
    with disk_errors(files.private):
        ignore_in_git(files.private.parent, ["*.key"])
        write_atomically(files.private, encrypted_pem(key, os.fsencode(password)).encode(), mode=0o600)
        write_atomically(files.public, public_pem(public_key_of(key.public_key())).encode())


def ignore_in_git(folder: Path, patterns: list[str]) -> None:
    path = folder / ".gitignore"
    present = path.read_bytes() if path.exists() else b""
    missing = [pattern.encode() for pattern in patterns if pattern.encode() not in present.splitlines()]
    if missing:
        separator = b"\n" if present and not present.endswith(b"\n") else b""
        write_atomically(Path(os.path.realpath(path)), present + separator + b"\n".join(missing) + b"\n")
