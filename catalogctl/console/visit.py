"""What one request works with."""

from typing import Annotated

import msgspec

from catalogctl.cli.invocation import Invocation
from catalogctl.cli.workspace import Workspace
from catalogctl.model.bundle import Bundle
from catalogctl.model.names import dns_label
from catalogctl.model.refs import DigestRef
from catalogctl.reader.resolve import resolve
from catalogctl.signing.signer import Signer

Digest = Annotated[str, msgspec.Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]


class Question(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of every request's body that is about a product."""

    product: str

    def __post_init__(self) -> None:
        dns_label(self.product, "product")


class Visit(Workspace):
    """A command's workspace, anew: policy, catalog and labels are read again. Store, fleet and key are the launch's."""

    def __init__(self, launch: Workspace, signer: Signer | None) -> None:
        self._options = dict(launch._options)
        self._invocation = Invocation(["console"])
        self._progress = None
        self.warn = self._invocation.warn
        self.warnings = self._invocation.warnings
        self.dry_run = True
        self.store, self.fleet, self.signer = launch.store, launch.fleet, signer
        self.endpoint: str | None = self._options.get("endpoint")
        self.named_products: list[str] = list(self._options.get("products") or ())

    def give_reason(self, reason: str) -> None:
        self._options["reason"] = reason

    def published(self, product: str, digest: str) -> Bundle:
        return resolve(self.reader, DigestRef(product, digest)).bundle

    @property
    def lint_exceptions(self) -> dict[str, str]:
        return dict(self.catalog.settings.exceptions) if self.catalog else {}
