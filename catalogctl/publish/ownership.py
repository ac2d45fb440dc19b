"""Handing a definition to operators and back, and what that means for a bundle from the working tree."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal

from catalogctl.fetch.owners import Owned, Owners
from catalogctl.fetch.reader import Reader
from catalogctl.fetch.resolve import resolve
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import Conflict, InvalidInput, NotFound, UsageError
from catalogctl.model.names import OWNERS, PRODUCTION, definition_scope, is_scope
from catalogctl.model.record import Action, Change
from catalogctl.model.refs import DigestRef, LabelRef
from catalogctl.model.tags import content_tag
from catalogctl.model.value import Value, replace
from catalogctl.publish.commit import carry_out
from catalogctl.publish.move import Move, Moved, Mover
from catalogctl.source.draft import Draft
from catalogctl.verify.bounds import beyond_an_edit
from catalogctl.verify.records import roles_for

Owner = Literal["code", "operator"]


class Handed(Value):
    owner: Owner
    changed: bool
    # The record of `owners` that last changed the definition. None if none has, or in a dry run of a change.
    version: int | None


def own(
    mover: Mover, product: str, kind: str, id: str, by: Owner, drafts: Sequence[Draft], *, discard: bool = False
) -> Handed:
    """`drafts` are the product's bundles in the checkout, if there is one."""
    reader, scope = mover.reader, definition_scope(kind, id)
    if not is_scope(scope):
        raise UsageError(f"{kind}/{id} cannot be owned", hint="Write KIND/ID, with an id of at most 128 characters.")
    action: Action = "own" if by == "operator" else "return"
    mover.party(product, *roles_for(OWNERS, action))
    owners = reader.owners(product)
    owned, entry = owners.head.state.bundle(scope), owners.head.state.entries.get(scope)
    changes, kept = {}, {}
    if by == "operator" and not owned:
        digest = _published_with(reader, product, kind, id, drafts).digest
        changes, kept = {scope: Change(digest)}, {content_tag("bundle", digest): digest}
    elif by == "code" and owned:
        if not discard:
            _check_nothing_is_lost(product, owners.owned(kind, id), drafts)
        changes = {scope: Change()}
    elif not entry:
        _published_with(reader, product, kind, id, drafts)
    outcome = Moved(
        LabelRef(product, OWNERS, scope),
        action,
        None,
        None,
        bool(changes),
        entry.seq if entry and not changes else None,
    )
    move = Move(
        owners.chain.ref,
        action,
        owners.head,
        reader.clock(),
        (outcome,),
        changes,
        watched=frozenset([scope]),
        kept=kept,
    )
    [moved] = carry_out(mover, [move])
    return Handed(by, moved.changed, moved.seq)


def has_owners(reader: Reader, product: str) -> bool:
    """One request, for the many products in which no operator has ever owned anything."""
    chain = reader.chain(product, OWNERS)
    return chain.known is not None or chain.rounds.has_door(1)


def as_pushed(reader: Reader, drafts: Sequence[Draft]) -> list[Draft]:
    """Each with the operators' versions of what they own. Raises Conflict if the working tree changed that too."""
    products = sorted({draft.bundle.product for draft in drafts})
    read = reader.store.gather(partial(_owners_of, reader, name) for name in products)
    found = dict(zip(products, read, strict=True))
    return [_keeping(draft, owners) if (owners := found[draft.bundle.product]) else draft for draft in drafts]


def labelled_bundles(reader: Reader, product: str) -> Iterator[Bundle]:
    """What the product's labels hold and may serve, production's first."""
    for name in sorted(reader.policy.labels, key=lambda name: name != PRODUCTION):
        label = reader.label(product, name)
        verdicts = label.verdicts(label.state.live_scopes).values()
        yield from {verdict.entry.bundle: verdict.bundle for verdict in verdicts if not verdict.error}.values()


def _owners_of(reader: Reader, product: str) -> Owners | None:
    return reader.owners(product) if has_owners(reader, product) else None


def _keeping(draft: Draft, owners: Owners) -> Draft:
    bundle, product = draft.bundle, draft.bundle.product
    present = [(item, member) for item in owners.current.values() if (member := bundle.member(item.kind, item.id))]
    for item, member in present:
        if not item.has_had(member):
            name = f"{item.kind}/{item.id}"
            raise Conflict(
                f"operators own {name} (version {item.seq}), and the working tree has changed it too",
                place=draft.path,
                hint=f"Nothing was pushed. Undo that change, or take the definition back: set your change aside, run "
                f"`catalogctl pull --owned`, then `catalogctl own {product} {name} --by code`, and make it again.",
            )
    editors = owners.past_editors(bundle).union(*(item.editors for item, _ in present))
    if not present:
        return replace(draft, editors=editors)
    kept = [item for item, member in present if member.version != item.versions[-1].version]
    take_back = f"Take the definition back with `catalogctl own {product} KIND/ID --by code`."
    try:
        merged = bundle.with_members(item.versions[-1] for item in kept)
    except InvalidInput as error:
        raise Conflict(
            f"an operator's version no longer fits: {error.message}", place=draft.path, hint=take_back
        ) from None
    if beyond := beyond_an_edit(bundle, merged, owners.current):
        raise Conflict(f"an operator's version would change {beyond}", place=draft.path, hint=take_back)
    return replace(draft, bundle=merged, kept=tuple(f"{item.kind}/{item.id}" for item in kept), editors=editors)


def _published_with(reader: Reader, product: str, kind: str, id: str, drafts: Sequence[Draft]) -> Bundle:
    """The version that is handed over: the working tree's if that is published, else a label's."""
    for draft in drafts:
        if draft.bundle.member(kind, id):
            try:
                return resolve(reader, DigestRef(product, as_pushed(reader, [draft])[0].bundle.digest)).bundle
            except (NotFound, Conflict):
                continue
    if found := next((bundle for bundle in labelled_bundles(reader, product) if bundle.member(kind, id)), None):
        return found
    raise NotFound(
        f"no published bundle of {product} has {kind}/{id}",
        hint="See `catalogctl status` for its definitions, or push first.",
    )


def _check_nothing_is_lost(product: str, owned: Owned, drafts: Sequence[Draft]) -> None:
    newest = owned.versions[-1].version
    in_git = [member.version for draft in drafts if (member := draft.bundle.member(owned.kind, owned.id))]
    if newest != owned.versions[0].version and newest not in in_git:
        raise Conflict(
            f"the operators' version of {owned.kind}/{owned.id} is not in the working tree, so a push would drop it",
            hint=f"In the catalog, run `catalogctl pull --owned {product}` and commit first; or add --discard.",
        )
