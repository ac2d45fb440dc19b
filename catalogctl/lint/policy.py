"""Checks the trust policy with the reader's own loader, but goes on past a wrong name or a missing key."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from catalogctl.model.document import Document, KeyPath
from catalogctl.model.errors import InvalidInput
from catalogctl.model.statement import PublicKey
from catalogctl.reader.policy_file import _Loader
from catalogctl.signing.keys import load_public_key


def policy_problems(document: Document, folder: Path) -> Iterator[InvalidInput]:
    loader = _Collecting(document, folder)
    for step in (loader.check_names, loader.policy):
        try:
            step()
        except InvalidInput as error:
            yield error
    yield from loader.problems


class _Collecting(_Loader):
    def __init__(self, document: Document, folder: Path) -> None:
        super().__init__(document, folder)
        self.problems: list[InvalidInput] = []
        self._stand_ins: dict[str, PublicKey] = {}

    def _key(self, written: str, at: KeyPath) -> PublicKey:
        try:
            return super()._key(written, at)
        except InvalidInput as error:
            self.problems.append(error)
        # One for each name, so that a file which is both retired and in use is still noticed.
        key = ec.generate_private_key(ec.SECP256R1()).public_key()
        pem = key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        return self._stand_ins.setdefault(written, load_public_key(pem, written))

    def _require(self, name: str, known: dict[str, Any], what: str, at: KeyPath) -> None:
        try:
            super()._require(name, known, what, at)
        except InvalidInput as error:
            self.problems.append(error)
