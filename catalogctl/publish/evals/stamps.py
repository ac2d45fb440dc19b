"""How a result names the bundle that was evaluated."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from catalogctl.model.bundle import Bundle

STAMP_KEY = "catalog_bundle_digest"

_DIGEST = re.compile(r"(?:([a-z0-9-]{1,63})@)?sha256:([0-9a-f]{7,64})(?![0-9a-f])|^([0-9a-f]{64})$")
_BUNDLE_KEY = re.compile(r"bundle|catalog|^digest$", re.IGNORECASE)


class Mention(NamedTuple):
    # It may be cut short.
    digest: str
    product: str | None
    # Whether its place says that it is a bundle's. Elsewhere a digest may be a dataset's or a document's.
    of_a_bundle: bool


def mentions_in(value: Any, of_a_bundle: bool = False) -> Iterator[Mention]:
    if isinstance(value, str):
        text = value.strip().lower()
        if "sha256:" in text or len(text) == 64:
            for product, prefixed, bare in _DIGEST.findall(text):
                yield Mention(f"sha256:{prefixed or bare}", product or None, of_a_bundle)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from mentions_in(item, bool(_BUNDLE_KEY.search(key)))
    elif isinstance(value, list):
        for item in value:
            yield from mentions_in(item, of_a_bundle)


class Stamps:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        # A self-hosted model goes by its weights' digest, and a harness may record every part's.
        self._own = {bundle.digest, *(member.digest for member in bundle.members), *bundle.outside_digests.values()}

    def names_it(self, mentions: Iterable[Mention]) -> bool:
        return any(mention.digest == self._bundle.digest for mention in mentions)

    def other_bundles(self, mentions: Iterable[Mention]) -> list[str]:
        dataset = self._bundle.spec.eval_dataset or ""
        return sorted(
            mention.digest
            for mention in mentions
            if (mention.of_a_bundle or mention.product == self._bundle.product)
            and not any(own.startswith(mention.digest) for own in self._own)
            and mention.digest not in dataset
        )
