"""Masks secrets in an eval result before it is stored."""

import re
from functools import cache

from catalogctl.lint.secrets.credential_names import is_credential_name
from catalogctl.lint.secrets.scan import MASK, mask_secrets

_CREDENTIAL_NAME = re.compile(r"(?i)(?:^|[^a-z])(?:auth|authorization|cookie|pfx|pwd)$|access_?key_?id$")
# Anything shorter would also match ordinary words.
_MIN_SECRET_LENGTH = 8
_MAX_TRIED_IN_TURN = 200


class Masker:
    """Masks and counts secrets. Call `learn` with each credential first, and `text` then masks it anywhere."""

    def __init__(self) -> None:
        self.count = 0
        self.names_credential = cache(_names_credential)
        # The learnt secrets are kept by their first characters.
        self._known: dict[str, set[str]] = {}
        self._masked = cache(self._mask)

    def learn(self, value: str) -> None:
        # The last word is the token of `Bearer TOKEN`.
        for part in (value, *value.split()[-1:]):
            if len(part) >= _MIN_SECRET_LENGTH:
                self._known.setdefault(part[:_MIN_SECRET_LENGTH], set()).add(part)

    def whole(self, value: str) -> str:
        return self._counted(value, value and MASK)

    def text(self, value: str) -> str:
        return self._counted(value, self._masked(value))

    def _mask(self, value: str) -> str:
        # With a credential in every case, trying each on every text would take quadratic time.
        many = len(self._known) > _MAX_TRIED_IN_TURN
        starts = {value[at : at + _MIN_SECRET_LENGTH] for at in range(len(value))} if many else self._known
        echoed = [known for start in starts for known in self._known.get(start, ()) if known in value]
        for secret in sorted(echoed, key=lambda known: (-len(known), known)):
            value = value.replace(secret, MASK)
        return mask_secrets(value)

    def _counted(self, before: str, after: str) -> str:
        self.count += before != after
        return after


def _names_credential(name: str) -> bool:
    return is_credential_name(name) or bool(_CREDENTIAL_NAME.search(name))
