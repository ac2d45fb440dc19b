"""Holds what the console was started with, and what one request works with."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

import msgspec

from catalogctl.fetch.resolve import resolve
from catalogctl.model.bundle import Bundle
from catalogctl.model.names import dns_label
from catalogctl.model.refs import DigestRef
from catalogctl.release.write_context import WriteContext
from catalogctl.server.console.canary_history import ProductCanaries
from catalogctl.server.console.drafts import Drafts
from catalogctl.session.session import Session
from catalogctl.session.workers import Workers
from catalogctl.signing.signer import Signer

Digest = Annotated[str, msgspec.Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]


class ProductRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of every request's body that is about a product."""

    product: str

    def __post_init__(self) -> None:
        dns_label(self.product, "product")


class ConsoleConfig(NamedTuple):
    session: Session
    # A console without a signer is read-only.
    signer: Signer | None
    endpoint: str | None
    products: list[str]
    workers: Workers
    # This has the canaries that are being watched, by product.
    canaries: dict[str, ProductCanaries]


class RequestContext:
    """Gives one request its own session, which reads the policy, the catalog and the labels again."""

    def __init__(self, config: ConsoleConfig, cookies: Mapping[str, str] | None = None) -> None:
        self.config, self.cookies = config, cookies or {}
        self.session = config.session.for_request(config.signer)

    def dry_run_context(self, reason: str, *, undo: bool = False) -> WriteContext:
        return self.session.write_context(dry_run=True, reason=reason, workers=self.config.workers, undo=undo)

    def published(self, product: str, digest: str) -> Bundle:
        return resolve(self.session.reader, DigestRef(product, digest)).bundle

    def drafts(self, product: str) -> Drafts:
        return Drafts(self.session.store.location, product, lambda: self.lint_exceptions)

    @property
    def lint_exceptions(self) -> dict[str, str]:
        catalog = self.session.catalog
        return dict(catalog.settings.exceptions) if catalog else {}
