"""An operator's edit: a publisher's bundle, with new versions of what operators own and nothing else."""

from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher

from catalogctl.fetch.claims import digests_of
from catalogctl.fetch.discovery import discover
from catalogctl.fetch.owners import Name, Owned
from catalogctl.fetch.reader import Reader
from catalogctl.lint.bundles import require_clean
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import Conflict, NotFound, Untrusted
from catalogctl.model.member import Member
from catalogctl.model.names import OWNERS, definition_scope
from catalogctl.model.record import Change
from catalogctl.model.refs import DigestRef, LabelRef
from catalogctl.model.statement import SIGNATURE
from catalogctl.model.value import Value, replace
from catalogctl.publish.commit import carry_out
from catalogctl.publish.guards import kept_tags
from catalogctl.publish.move import Move, Moved, Mover
from catalogctl.publish.ownership import labelled_bundles
from catalogctl.publish.push import Publisher, Pushed, push
from catalogctl.source.draft import Draft
from catalogctl.source.export import member_files
from catalogctl.verify.bounds import beyond_an_edit
from catalogctl.verify.decision import publisher_signature, revoked_in_base
from catalogctl.verify.facts import Evidence
from catalogctl.verify.policy import OPERATOR, PUBLISHER


class Edited(Value):
    bundle: Bundle
    base: Bundle
    changed: bool


def publish_edit(
    mover: Mover,
    bundle: Bundle,
    versions: Sequence[Member],
    *,
    expect: Mapping[Name, int] | None = None,
    exceptions: Mapping[str, str] | None = None,
    legacy_signatures: bool = False,
) -> Edited:
    """Publishes `bundle` with these versions, and the operators' newest of all else that they own. It moves no label.

    `expect` is the version of each definition that the edit started from. `exceptions` are lint's.
    """
    reader, product = mover.reader, bundle.product
    mover.party(product, OPERATOR)
    owners = reader.owners(product)
    owned = owners.current
    for member in versions:
        name = f"{member.kind}/{member.id}"
        item = owned.get((member.kind, member.id))
        if item is None:
            raise Untrusted(
                f"code owns {name}",
                hint=f"A publisher hands it over with `catalogctl own {product} {name} --by operator`.",
            )
        if not bundle.member(member.kind, member.id):
            raise NotFound(f"the bundle has no {name}", hint="Edit a bundle that has it.")
        if (expect or {}).get((member.kind, member.id), item.seq) != item.seq:
            raise Conflict(
                f"{name} has changed since the edit began", hint=f"Compare with version {item.seq}, and edit again."
            )
    base, signatures = base_of(reader, bundle)
    edited = base.with_members([*(item.versions[-1] for item in owned.values()), *versions])
    if beyond := beyond_an_edit(base, edited, owned):
        raise Untrusted(f"an operator cannot change {beyond}", hint="Make that change in the catalog, and push it.")
    if revoked := revoked_in_base(reader.policy, base, edited):
        raise revoked
    require_clean(edited, exceptions or {})

    def differs(name: Name, other: Member | None) -> bool:
        return (new := edited.member(*name)) is not None and (other is None or new.version != other.version)

    names = [name for name, item in owned.items() if differs(name, item.versions[-1])]
    if edited.digest != base.digest and not names and not _is_recorded(reader, edited, base):
        names = [name for name in owned if differs(name, base.member(*name))]
    uploaded = False
    if edited.digest != base.digest:
        editors = frozenset().union(*(item.editors for item in owned.values()))
        draft = Draft(product, f"edit of {base.digest}", edited, editors=editors)
        publisher = Publisher(
            reader.store,
            mover.signer,
            reader.policy,
            mover.dry_run,
            warn=reader.warn,
            legacy_signatures=legacy_signatures,
            role=OPERATOR,
        )
        uploaded = push(publisher, [draft])[0].changed
    changes = {
        definition_scope(*name): Change(
            edited.digest, digests_of(signatures), owned[name].records[0].record.digest, base=base.digest
        )
        for name in names
    }
    outcomes = tuple(Moved(LabelRef(product, OWNERS, scope), "edit", edited.digest, None, True) for scope in changes)
    watched = frozenset(definition_scope(*name) for name in owned)
    kept = kept_tags(base, signatures)
    carry_out(
        mover,
        [Move(owners.chain.ref, "edit", owners.head, reader.clock(), outcomes, changes, watched=watched, kept=kept)],
    )
    return Edited(edited, base, uploaded or bool(changes))


def push_as_operator(mover: Mover, draft: Draft, exceptions: Mapping[str, str], legacy_signatures: bool) -> Pushed:
    """The working tree's bundle as an edit of a published one: of itself, of a label's, or of the last edit's base."""
    reader, bundle = mover.reader, draft.bundle
    owners = reader.owners(bundle.product)
    held = [owners.chain.content.bundle(entry.bundle) for entry in owners.head.state.entries.values() if entry.bundle]
    in_git = bundle.with_members(item.versions[0] for item in owners.current.values())
    own = [item for item in (bundle, in_git) if owners.chain.content.find_manifest(item.digest)]
    reasons = []
    for candidate in [*own, *labelled_bundles(reader, bundle.product), *held]:
        try:
            base, _ = base_of(reader, candidate)
        except Untrusted:
            continue
        if base.digest in reader.policy.revoked:
            reasons.append(f"the bundle {base.digest}, which is revoked")
            continue
        if beyond := beyond_an_edit(base, bundle, owners.current):
            reasons.append(beyond)
            continue
        # A file that is as an operator or Git once had it is no edit: it may only be behind.
        versions = [m for m in bundle.members if (item := owners.current.get((m.kind, m.id))) and not item.has_had(m)]
        for member in versions:
            _check_none_is_undone(mover, owners.current[member.kind, member.id], member, draft)
        edited = publish_edit(mover, base, versions, exceptions=exceptions, legacy_signatures=legacy_signatures)
        return Pushed(replace(draft, bundle=edited.bundle), edited.changed)
    cause = f"an operator cannot change {reasons[0]}" if reasons else "no publisher has pushed a bundle to edit"
    raise Untrusted(cause, place=draft.path, hint="Push it with a publisher's key.")


def _is_recorded(reader: Reader, edited: Bundle, base: Bundle) -> bool:
    edit = reader.owners(edited.product).edit_of(edited)
    return edit is not None and edit.base.digest == base.digest


def _check_none_is_undone(mover: Mover, owned: Owned, member: Member, draft: Draft) -> None:
    """A file does not say which version it began from. One that has the lines from before an edit began before it."""
    me = mover.party(draft.bundle.product, OPERATOR)
    for signed, before, after in zip(owned.records[1:], owned.versions, owned.versions[1:], strict=False):
        party = signed.signature.party
        if party.aliases & me.aliases:
            continue
        standing = _touched(before, after) & _touched(before, owned.versions[-1])
        if standing - _touched(before, member):
            raise Conflict(
                f"this would undo {party}'s edit of {owned.kind}/{owned.id} (version {signed.record.seq})",
                place=draft.path,
                hint="Nothing was pushed. Set your change aside, run `catalogctl pull --owned`, and make it again. "
                "To undo that edit on purpose, use `catalogctl console`.",
            )


def _touched(old: Member, new: Member) -> set[int]:
    """Where `new` departs from `old`: 2n + 1 is line n, and 2n the gap before it."""

    def lines(member: Member) -> list[bytes]:
        return [line for _, data in sorted(member_files(member).items()) for line in data.splitlines()]

    places: set[int] = set()
    for tag, start, end, _, _ in SequenceMatcher(None, lines(old), lines(new)).get_opcodes():
        if tag != "equal":
            places.update(range(2 * start, 2 * end + 1))
    return places


def base_of(reader: Reader, bundle: Bundle) -> tuple[Bundle, list[Evidence]]:
    """The bundle if a publisher signed it, else the one that it is an edit of; with the publishers' signatures."""
    policy, product = reader.policy, bundle.product

    def signatures(of: Bundle) -> list[Evidence]:
        found = discover(reader.content(product), [of.digest], lambda found: publisher_signature(policy, of, found).ok)
        return [
            e for e in found if e.statement.about(of.digest, SIGNATURE) and not e.refusal(policy, product, PUBLISHER)
        ]

    if found := signatures(bundle):
        return bundle, found
    if (edit := reader.owners(product).edit_of(bundle)) and (found := signatures(edit.base)):
        return edit.base, found
    raise Untrusted(
        "no present publisher has signed the bundle, or the one that it was made from",
        place=str(DigestRef(product, bundle.digest)),
        hint="Run `catalogctl push` with a publisher's key first.",
    )
