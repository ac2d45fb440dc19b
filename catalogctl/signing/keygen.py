"""Writes a new key pair. The private half is encrypted, readable only by its owner, and ignored by git."""

import os
import re
from pathlib import Path

from catalogctl.model.errors import Conflict, UsageError
from catalogctl.model.value import Value
from catalogctl.signing.keys import encrypted_pem, generate_key, public_key_of, public_pem
from catalogctl.util.files import disk_errors, write_atomically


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
