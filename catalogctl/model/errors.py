"""Every failure that a caller can tell apart, with the exit code of each."""

from typing import ClassVar


class CatalogError(Exception):
    """A failure with its cause (`message`), its `place` and the next step (`hint`)."""

    exit_code: ClassVar[int] = 1
    code: ClassVar[str] = "refused"

    def __init__(self, message: str, *, place: str | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.place = place
        self.hint = hint

    def __str__(self) -> str:
        cause = f"{self.place}: {self.message}" if self.place else self.message
        return f"{cause}. {self.hint}" if self.hint else cause


class InvalidInput(CatalogError):
    """A file or value that cannot be used as it is."""

    code = "invalid"

    def __init__(
        self, message: str, *, path: str | None = None, line: int | None = None, hint: str | None = None
    ) -> None:
        super().__init__(message, place=f"{path}:{line}" if path and line else path, hint=hint)
        self.path = path
        self.line = line


class VerificationError(CatalogError):
    """Stored data that a reader must not use."""

    code = "unverified"


class Tampered(VerificationError):
    """Bytes that do not match their digest or size, or that are missing although signed data names them."""

    code = "tampered"


class Malformed(VerificationError):
    """Stored data that breaks its format or a limit."""

    code = "malformed"


class NewerFormat(VerificationError):
    code = "newer-format"


class Untrusted(VerificationError):
    """No valid signature by a signer who has the role."""

    code = "untrusted"


class WrongName(VerificationError):
    """Genuine data about another domain, product, label, round, scope or subject."""

    code = "wrong-name"


class BrokenHistory(VerificationError):
    """A record that does not follow from the one before it."""

    code = "broken-history"


class Rewound(VerificationError):
    """A label that is behind, or has forked from, what this reader knows."""

    code = "rewound"


class Revoked(VerificationError):
    code = "revoked"


class Expired(VerificationError):
    code = "expired"


class GateClosed(VerificationError):
    code = "gate-closed"


class UsageError(CatalogError):
    exit_code = 2
    code = "usage"


class NotFound(CatalogError):
    exit_code = 3
    code = "not-found"


class Conflict(CatalogError):
    exit_code = 4
    code = "conflict"


class Held(Conflict):
    code = "held"


class Unreachable(CatalogError):
    """A registry, directory or signer that did not answer, or could not do what was asked."""

    exit_code = 5
    code = "unreachable"


class Denied(Unreachable):
    code = "denied"


class TagRefused(Denied):
    """The store will not overwrite a tag that exists."""

    code = "tag-refused"
