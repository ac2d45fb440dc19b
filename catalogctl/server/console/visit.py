"""What one request works with."""

from typing import Annotated, NamedTuple

import msgspec

from catalogctl.cli.workspace import Workspace
from catalogctl.fetch.resolve import resolve
from catalogctl.model.bundle import Bundle
from catalogctl.model.names import dns_label
from catalogctl.model.refs import DigestRef
from catalogctl.signing.signer import Signer

Digest = Annotated[str, msgspec.Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]


class Question(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of every request's body that is about a product."""

    product: str

    def __post_init__(self) -> None:
        dns_label(self.product, "product")


class Launch(NamedTuple):
    """What the console was started with."""

    workspace: Workspace
    signer: Signer | None
    endpoint: str | None
    products: list[str]


class Visit:
    """Policy, catalog and labels are read again, when first needed. Store, fleet and key are the launch's."""

    def __init__(self, launch: Launch, reason: str) -> None:
        self.launch = launch
        self.workspace = launch.workspace.anew(launch.signer, reason)

    def published(self, product: str, digest: str) -> Bundle:
        return resolve(self.workspace.reader, DigestRef(product, digest)).bundle

    @property
    def lint_exceptions(self) -> dict[str, str]:
        catalog = self.workspace.catalog
        return dict(catalog.settings.exceptions) if catalog else {}
