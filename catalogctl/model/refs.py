"""Parses the references that people type: a digest, a label or a bundle's id."""

import re

from catalogctl.model.errors import UsageError
from catalogctl.model.names import dns_label, is_id, scope_of, split_scope
from catalogctl.model.value import Value

_DIGEST_PREFIX = re.compile(r"(?:sha256:)?([0-9a-f]{4,64})")


class DigestRef(Value):
    """A bundle by digest. `digest` is whole, or a prefix that must match only one bundle."""

    product: str
    digest: str

    def __str__(self) -> str:
        return f"{self.product}@{self.digest}"


class LabelRef(Value):
    """One scope of a label, or all of them if `scope` is None."""

    product: str
    label: str
    scope: str | None = None

    def __str__(self) -> str:
        return f"{self.product}/{self.scope}:{self.label}" if self.scope else f"{self.product}:{self.label}"


class DraftRef(Value):
    """A bundle's id in the working tree."""

    id: str

    def __str__(self) -> str:
        return self.id


Ref = DigestRef | LabelRef | DraftRef


def parse_ref(text: str) -> Ref:
    if "@" in text:
        product, _, digest = text.partition("@")
        return DigestRef(dns_label(product, "product"), digest_prefix(digest))
    if ":" in text:
        path, _, label = text.rpartition(":")
        if path == "sha256":
            raise UsageError(f"the digest {text} names no product", hint=f"Write PRODUCT@{text}.")
        product, slash, scope = path.partition("/")
        return LabelRef(
            dns_label(product, "product"), dns_label(label, "label"), scope_of(*split_scope(scope)) if slash else None
        )
    if not is_id(text):
        raise UsageError(
            f"{text!r} is not a reference",
            hint="Write PRODUCT@sha256:..., PRODUCT/CELL[/TENANT]:LABEL, PRODUCT:LABEL or a bundle id.",
        )
    return DraftRef(text)


def digest_prefix(text: str) -> str:
    """Returns a digest or the start of one, with `sha256:` in front."""
    match = _DIGEST_PREFIX.fullmatch(text)
    if not match:
        raise UsageError(f"{text!r} is not a digest", hint="Write sha256: and 4 to 64 lower-case hex digits.")
    return f"sha256:{match[1]}"
