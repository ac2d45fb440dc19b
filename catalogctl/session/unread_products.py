"""Lets a command over many products go on without those that the registry denies, and says which they were.

Docker Hub and Quay answer for a product that was never pushed as they do for one that the account may not read.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from catalogctl.model.counts_and_lists import some_of
from catalogctl.model.errors import Denied, DeniedOrMissing, InvalidInput, VerificationError
from catalogctl.model.names import PRODUCTION
from catalogctl.model.value import Value
from catalogctl.session.json_documents import CommandFailure, JsonDocument
from catalogctl.session.session import Session
from catalogctl.source.draft import Draft

T = TypeVar("T")


class UnreadProductDocument(JsonDocument):
    product: str
    # This says whether this machine has read a label of it from this registry before.
    seen_before: bool
    error: CommandFailure | None


class UnreadProducts(Value):
    documents: list[UnreadProductDocument]
    # This is for a command that vouches for all products. It is set if one was named, seen before or released.
    error: Denied | None = None

    @property
    def names(self) -> list[str]:
        return [document.product for document in self.documents]


def read_products(
    session: Session, named: Sequence[str] | None, read: Callable[[list[str]], T]
) -> tuple[T, UnreadProducts]:
    """Calls `read` with the named products, or with all. If some are denied, it is called again with the rest.

    Raises Denied if none can be read, since the login is then the likely cause.
    """
    products = session.products(named)
    try:
        return read(products), UnreadProducts([])
    except Denied as error:
        denied = _denials(session, products)
        if len(denied) in (0, len(products)):
            if isinstance(error, DeniedOrMissing) and not any(map(session.memory.labels, products)):
                error.hint = f"Before the first `catalogctl push`, Docker Hub and Quay give this answer. {error.hint}"
            raise
    unread = _report(session, denied, named=bool(named))
    return read([product for product in products if product not in denied]), unread


def assume_new_products(session: Session, products: Iterable[str]) -> dict[str, Denied]:
    """Lets a command that only reads take each product that the registry may just lack for empty.

    Returns the denials of the other products.
    """
    denied = _denials(session, sorted(set(products)))
    for product, error in list(denied.items()):
        if isinstance(error, DeniedOrMissing) and not session.memory.labels(product):
            from catalogctl.store.registry import RegistryRepository  # A directory does without this slow import.

            repository = session.store.repository(product)
            assert isinstance(repository, RegistryRepository)
            repository.assume_empty()
            del denied[product]
            session.warn(f"{product} is taken for new: the registry lacks it, or this account may not read it.")
    return denied


def drafts_for_dry_run(session: Session, drafts: Sequence[Draft], *, named: bool) -> tuple[list[Draft], UnreadProducts]:
    """Returns the drafts whose push can be foreseen. Raises Denied if there is none, or if a named one is not."""
    denied = assume_new_products(session, (draft.bundle.product for draft in drafts))
    readable = [draft for draft in drafts if draft.bundle.product not in denied]
    if denied and (named or not readable):
        raise next(iter(denied.values()))
    return readable, _report(session, denied, named=False)


def _denials(session: Session, products: Sequence[str]) -> dict[str, Denied]:
    store = session.store

    def denial(product: str) -> Denied | None:
        try:
            store.repository(product).get_manifest(PRODUCTION)
        except Denied as error:
            return error
        except VerificationError:  # The command reports what is wrong with the content.
            pass
        return None

    errors = store.gather(partial(denial, product) for product in products)
    return {product: error for product, error in zip(products, errors, strict=True) if error}


def _released(session: Session, denied: dict[str, Denied]) -> dict[str, str]:
    """Returns the products that should be in the registry by the checkout's word, each with the reason."""
    if not denied or session.catalog is None:
        return {}
    from catalogctl.source.releases_yaml import RELEASES_FILE, released_products

    try:
        return dict.fromkeys(released_products(session.catalog), f"{RELEASES_FILE} names it")
    except InvalidInput:
        return dict.fromkeys(denied, f"{RELEASES_FILE} cannot be read and may name it")


def _report(session: Session, denied: dict[str, Denied], *, named: bool) -> UnreadProducts:
    documents, released = [], _released(session, denied)
    for product, error in denied.items():
        seen_before = bool(session.memory.labels(product))
        documents.append(UnreadProductDocument(product, seen_before, CommandFailure.of(error)))
        if seen_before:
            meaning = "It was read here before, so it has been deleted or this account has lost its access."
        elif product in released:
            meaning = f"{released[product]}, so push it if it is new, or else check this account's access."
        else:
            meaning = "It has not been pushed yet, or this account may not read it."
        session.warn(f"{product} was not read: {error.message}. {meaning}")
    required = [each.product for each in documents if named or each.seen_before or each.product in released]
    if not required:
        return UnreadProducts(documents)
    hint = f"{denied[required[0]].hint} To go on without it, name only the other products."
    return UnreadProducts(
        documents, Denied(f"access to {some_of(required)} is denied", place=session.store.location, hint=hint)
    )
