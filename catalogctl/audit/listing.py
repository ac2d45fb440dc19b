"""Lists what is published, for `catalogctl list`."""

from collections.abc import Iterable
from functools import partial

from catalogctl.audit.verify import VerifyResult, verify_all
from catalogctl.fetch.reader import Reader
from catalogctl.model.digests import is_digest
from catalogctl.model.errors import NotFound
from catalogctl.model.tags import content_tag
from catalogctl.model.value import Value


class Listing(Value):
    product: str
    # This has every scope of every label, verified.
    scopes: list[VerifyResult]
    # These are the digests of all bundles that have a tag, on a label or not. They are not verified.
    bundles: list[str]


def list_published(reader: Reader, products: Iterable[str]) -> list[Listing]:
    listings = reader.store.gather(partial(_listing, reader, product) for product in products)
    return [listing for listing in listings if listing.scopes or listing.bundles]


def _listing(reader: Reader, product: str) -> Listing:
    prefix = content_tag("bundle", "")
    tags = reader.store.repository(product).tags()
    bundles = [f"sha256:{tag.removeprefix(prefix)}" for tag in tags if tag.startswith(prefix)]
    try:
        scopes = verify_all(reader, [product])
    except NotFound:
        scopes = []
    return Listing(product, scopes, list(filter(is_digest, bundles)))
