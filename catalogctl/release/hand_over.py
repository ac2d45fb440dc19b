"""Hands a definition to operators and back, and works out what that means for a bundle from the working tree."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

from catalogctl.fetch.reader import Reader
from catalogctl.fetch.resolve import signed_bundle
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import Conflict, InvalidInput, NotFound, Tampered, Untrusted, UsageError
from catalogctl.model.names import OWNERS, PRODUCTION, are_scopes, definition_scope
from catalogctl.model.record import Change, RecordAction
from catalogctl.model.refs import LabelRef
from catalogctl.model.tags import door_tag, record_tag
from catalogctl.model.value import Value, replace
from catalogctl.release.move_plan import MovePlan, ScopeResult, tags_to_keep
from catalogctl.release.write_context import WriteContext
from catalogctl.release.write_moves import write_moves
from catalogctl.source.draft import Draft
from catalogctl.verify.edit_bounds import DefinitionName, forbidden_change
from catalogctl.verify.ownership import OwnedDefinition, owned_definition, owned_definitions, past_editors
from catalogctl.verify.policy import OPERATOR

Owner = Literal["code", "operator"]


class OwnershipChange(Value):
    owner: Owner
    changed: bool
    # The record of `owners` that last changed the definition. None if none has, or in a dry run of a change.
    version: int | None


def own(
    context: WriteContext,
    product: str,
    kind: str,
    id: str,
    by: Owner,
    drafts: Sequence[Draft],
    *,
    discard: bool = False,
) -> OwnershipChange:
    """Gives a definition to operators or to code. `drafts` are the product's bundles in the checkout, if any."""
    reader, scope = context.reader, definition_scope(kind, id)
    if not are_scopes(scope):
        raise UsageError(f"{kind}/{id} cannot be owned", hint="Write KIND/ID, with an id of at most 128 characters.")
    action: RecordAction = "own" if by == "operator" else "return"
    context.signer_for(product, OWNERS, action)
    has_owners(reader, product)  # This raises if the chain has been hidden.
    head = reader.head(product, OWNERS)
    is_owned, entry = head.state.bundle(scope) is not None, head.state.entries.get(scope)
    changes, kept = {}, {}
    if by == "operator" and not is_owned:
        _check_there_is_an_operator(reader, product)
        bundle = _published_with(reader, product, kind, id, drafts)
        changes, kept = {scope: Change(bundle.digest)}, tags_to_keep(bundle, ())
    elif by == "code" and is_owned:
        if not discard:
            _check_nothing_is_lost(product, reader.product(product).run(owned_definition, kind, id), drafts)
        changes = {scope: Change()}
    elif not entry:
        _published_with(reader, product, kind, id, drafts)
    seq = entry.seq if entry and not changes else None
    plan = MovePlan(
        ref=LabelRef(product, OWNERS),
        action=action,
        start=head,
        time=reader.clock(),
        results=(ScopeResult(ref=LabelRef(product, OWNERS, scope), action=action, changed=bool(changes), seq=seq),),
        changes=changes,
        watched=frozenset([scope]),
        kept=kept,
    )
    [result] = write_moves(context, [plan])
    return OwnershipChange(by, result.changed, result.seq)


def may_have_owners(reader: Reader, product_name: str) -> bool:
    """Looks for any trace of the chain `owners`, in one round trip. Most products have none."""
    product = reader.product(product_name)
    tags = (OWNERS, door_tag(OWNERS, 1), record_tag(OWNERS, 1))
    reader.lag.catch_up()
    looks = (partial(product.repository.has_manifest, tag) for tag in tags)
    return product.seen(OWNERS) is not None or any(reader.store.gather(looks))


def has_owners(reader: Reader, product: str) -> bool:
    """Returns whether operators have ever owned anything. Raises if they have, and their records cannot be found."""
    if not may_have_owners(reader, product):
        return False
    # A first hand-over that was killed leaves only its door.
    if reader.head(product, OWNERS).record is None and reader.product(product).rounds(OWNERS).record_at(1):
        raise Tampered(
            f"it has records, but the tag {door_tag(OWNERS, 1)} is missing, so the operators' versions cannot be found",
            place=str(LabelRef(product, OWNERS)),
            hint="Someone or something deleted tags. Restore them from a copy.",
        )
    return True


def owned_by_operators(reader: Reader, product: str) -> dict[DefinitionName, OwnedDefinition]:
    return reader.product(product).run(owned_definitions) if has_owners(reader, product) else {}


def with_operator_versions(reader: Reader, drafts: Sequence[Draft]) -> list[Draft]:
    """Returns each draft as `push` publishes it. Raises Conflict if the working tree changed what operators own."""
    products = sorted({draft.bundle.product for draft in drafts})
    found = dict(
        zip(products, reader.store.gather(partial(has_owners, reader, name) for name in products), strict=True)
    )
    return [_merged(reader, draft) if found[draft.bundle.product] else draft for draft in drafts]


def served_bundles(reader: Reader, product: str) -> Iterator[Bundle]:
    """Yields what the product's labels serve, production's first."""
    for label in sorted(reader.policy.labels, key=lambda name: name != PRODUCTION):
        scopes = reader.product(product).view(label).scopes.values()
        yield from {scope.digest: scope.bundle for scope in scopes if scope.bundle}.values()


def _merged(reader: Reader, draft: Draft) -> Draft:
    bundle, product = draft.bundle, reader.product(draft.bundle.product)
    owned = product.run(owned_definitions)
    present = [(item, member) for item in owned.values() if (member := bundle.member(item.kind, item.id))]
    for item, member in present:
        if not item.has_had(member):
            name = f"{item.kind}/{item.id}"
            raise Conflict(
                f"operators own {name} (version {item.seq}), and the working tree has changed it too",
                place=draft.path,
                hint="If you are an operator, push it with your own key. If not, undo that change, or take the "
                "definition back: set your change aside, run "
                f"`catalogctl pull --owned`, then `catalogctl own {product.name} {name} --by code`, and make it again.",
            )
    editors = product.run(past_editors, bundle).union(*(item.editors for item, _ in present))
    if not present:
        return replace(draft, editors=editors)
    kept = [item for item, member in present if member.version != item.versions[-1].version]
    take_back = f"Take the definition back with `catalogctl own {product.name} KIND/ID --by code`."
    try:
        merged = bundle.with_members(item.versions[-1] for item in kept)
    except InvalidInput as error:
        message = f"an operator's version no longer fits: {error.message}"
        raise Conflict(message, place=draft.path, hint=take_back) from None
    if forbidden := forbidden_change(bundle, merged, owned):
        raise Conflict(f"an operator's version would change {forbidden}", place=draft.path, hint=take_back)
    return replace(draft, bundle=merged, kept=tuple(f"{item.kind}/{item.id}" for item in kept), editors=editors)


def _published_with(reader: Reader, product: str, kind: str, id: str, drafts: Sequence[Draft]) -> Bundle:
    """Returns the bundle whose version is handed over: the working tree's if that is published, else a label's."""
    for draft in drafts:
        if draft.bundle.member(kind, id):
            with suppress(NotFound, Conflict):
                return signed_bundle(reader.product(product), with_operator_versions(reader, [draft])[0].bundle.digest)
    if found := next((bundle for bundle in served_bundles(reader, product) if bundle.member(kind, id)), None):
        return found
    hint = "See `catalogctl status` for its definitions, or push first."
    raise NotFound(f"no published bundle of {product} has {kind}/{id}", hint=hint)


def _check_there_is_an_operator(reader: Reader, product: str) -> None:
    if not reader.policy.members(product, OPERATOR):
        raise Untrusted(
            f"the policy has no operator for {product}, so nobody could change the definition after that",
            hint=f"Nothing was changed. List a signer under the role `{OPERATOR}` in the policy first.",
        )


def _check_nothing_is_lost(product: str, owned: OwnedDefinition, drafts: Sequence[Draft]) -> None:
    newest = owned.versions[-1].version
    in_git = [member.version for draft in drafts if (member := draft.bundle.member(owned.kind, owned.id))]
    if newest != owned.versions[0].version and newest not in in_git:
        raise Conflict(
            f"the operators' version of {owned.kind}/{owned.id} is not in the working tree, so a push would drop it",
            hint=f"In the catalog, run `catalogctl pull --owned {product}` and commit first; or add --discard.",
        )
