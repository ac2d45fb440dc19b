"""Finds the holds that a forward move would go against.

Readers and rollbacks go by exact digests (`verify.holds`). For a forward move a hold also covers its change: the parts
in which the held bundle differs from what the scope was served after the undo.
"""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Literal, NamedTuple

from catalogctl.fetch.history import served_at
from catalogctl.fetch.product_reader import ProductReader
from catalogctl.fetch.reader import Reader
from catalogctl.model.bundle import Bundle, PromptSettings
from catalogctl.model.counts_and_lists import some_of
from catalogctl.model.digests import short
from catalogctl.model.errors import BrokenHistory, Held, VerificationError
from catalogctl.model.names import CANARY, PRODUCTION, split_scope
from catalogctl.model.record import Hold, Record, ScopeHolds, ScopeMap, state_of
from catalogctl.model.refs import LabelRef
from catalogctl.release.move_plan import only_ended_a_break_glass
from catalogctl.verify.chain import ancestor_in_round, previous_record
from catalogctl.verify.holds import Holds, lifted_by
from catalogctl.verify.what_is_served import ViewOptions

_MAX_ENTRIES_SEARCHED = 16


class HoldMatch(NamedTuple):
    """A hold, and how much of what it holds a bundle has."""

    scope: str
    hold: Hold
    has: Literal["the bundle", "all of the change", "some of the change"]
    # The names of those parts, for people.
    parts: tuple[str, ...] = ()

    @property
    def blocks(self) -> bool:
        return self.has != "some of the change"


def lifted_by_break_glass(product: ProductReader, label: str, scope: str) -> ScopeHolds:
    """Returns the holds that break-glasses have lifted since the scope's last promotion. Release 0.1 left no note."""
    lifted: set[tuple[str, Hold]] = set()
    with suppress(VerificationError):
        for entry in islice(product.entries_of(product.head(label).record, scope), _MAX_ENTRIES_SEARCHED):
            record = product.summary(entry.last_change)
            if record.header.action == "promote":
                break
            lifted.update((scope, hold) for hold in lifted_by(record, scope))
    return frozenset(lifted)


def following_tenants(
    product: ProductReader, label: str, holds: Holds, moving: Mapping[str, str], now: datetime
) -> dict[str, str]:
    """Returns the digest that each tenant with a hold would get from its cell, if `moving` gives the cell one."""
    tenants = [scope for scope in holds.by_scope if scope not in moving and split_scope(scope)[0] in moving]
    if not tenants:
        return {}
    views = product.view(PRODUCTION if label == CANARY else label, ViewOptions(scopes=tenants), now=now).scopes
    # A tenant whose break-glass has expired has an entry, and may follow its cell all the same. It gets no canary.
    return {
        tenant: moving[split_scope(tenant)[0]]
        for tenant, view in views.items()
        if not (view.has_own_entry if label == CANARY else view.is_served_its_own)
    }


def matching_holds(reader: Reader, product_name: str, holds: Holds, wanted: Mapping[str, str]) -> list[HoldMatch]:
    """Compares the digest that each scope of `wanted` would get with what is held out of that scope."""
    product = reader.product(product_name)
    matches: list[HoldMatch] = []
    to_compare: dict[Hold, list[str]] = {}
    for scope, digest in wanted.items():
        for hold in holds.on(scope):
            if hold.bundle == digest:
                matches.append(HoldMatch(scope, hold, "the bundle"))
            elif (scope, hold) not in holds.change_lifted:
                to_compare.setdefault(hold, []).append(scope)

    def compare(hold: Hold, scopes: list[str]) -> list[HoldMatch]:
        try:
            return _compare(product, hold, {scope: wanted[scope] for scope in scopes})
        except VerificationError as error:
            # Old bundles may have been cleared away, and that must not stop every later release.
            reader.warn(f"The change in the held bundle {short(hold.bundle)} was not compared: {error.message}.")
            return []

    found = reader.store.gather(partial(compare, hold, scopes) for hold, scopes in to_compare.items())
    return sorted([*matches, *(match for some in found for match in some)])


def held_error(ref: LabelRef, matches: Collection[HoldMatch], advice: str | None = None) -> Held:
    first = min(matches, key=lambda match: (match.has != "the bundle", match.scope))
    hold = first.hold
    scopes = some_of(sorted({match.scope for match in matches if match.hold == hold}), 9)
    message = f"{short(hold.bundle)} is held out of {scopes}, since record {hold.seq} of {hold.label} took it out"
    if first.has != "the bundle":
        message += f", and this bundle has the same change ({some_of(first.parts)})"
    if others := sorted({match.scope for match in matches} - {each.scope for each in matches if each.hold == hold}):
        message += f"; other holds keep it out of {some_of(others, 9)}"
    advice = advice or "Fix that change. If it is safe now, promote it with --lift-hold --reason TEXT."
    hint = f"Nothing was changed. See why with `catalogctl log {ref.product}:{hold.label}`. {advice}"
    return Held(message, place=str(ref), hint=hint)


class _Part(NamedTuple):
    """One thing that can differ between bundles. A member is known by its content, so renaming it changes nothing."""

    kind: str
    content: bytes | str | None


def _parts(bundle: Bundle) -> dict[_Part, str]:
    """Returns the parts of a bundle, each with its name."""
    parts = {_Part(member.kind, member.version): f"{member.kind} {member.id}".strip() for member in bundle.members}
    parts[_Part("weights", bundle.weight_digest)] = "weights"
    parts[_Part("image", (bundle.serving_image or "").rpartition("@")[2])] = "serving image"
    return parts


def _change_in(candidate: Bundle, held: Bundle, restored: Bundle) -> dict[str, bool]:
    """Says of each part in which `held` differs from `restored`, by name, whether `candidate` has it unchanged."""
    of_restored, of_candidate = _parts(restored), _parts(candidate)
    change = {name: part in of_candidate for part, name in _parts(held).items() if part not in of_restored}
    # To take a member away is a change too, unless another of its kind came in its place.
    replaced = {member.kind for member in held.members if not restored.member(member.kind, member.id)}
    for member in restored.members:
        if member.kind not in replaced and not held.member(member.kind, member.id):
            change[f"no {member.kind} {member.id}"] = not candidate.member(member.kind, member.id)
    for prompt in held.spec.prompts:
        if not _has_same_settings(prompt.id, restored, held):
            has_prompt = candidate.member("prompt", prompt.id) is not None
            change[f"settings of prompt {prompt.id}"] = has_prompt and _has_same_settings(prompt.id, candidate, held)
    return change


def brings_back(product: ProductReader, candidate: Bundle, hold: Hold, restored: str | None) -> bool:
    """Returns whether a bundle is the held one, or has all in which that differs from the bundle `restored`."""
    if candidate.digest == hold.bundle:
        return True
    change = _change_in(candidate, product.bundle(hold.bundle), product.bundle(restored)) if restored else {}
    return bool(change) and all(change.values())


def served_after_undo(product: ProductReader, hold: Hold, scope: str) -> str | None:
    """Returns what the scope was served once the hold was made, or None if that only ended a break-glass."""
    undo = _record_in_round(product, hold.label, hold.seq)
    return None if only_ended_a_break_glass(undo.header) else _served_after(product, undo, scope)


def _has_same_settings(prompt: str, one: Bundle, other: Bundle) -> bool:
    """Returns whether two bundles give a further prompt the same tools, serving config and model.

    An edit of that serving config or model is a part of its own, and a new name for it is no change.
    """
    ours, theirs = (bundle.spec.prompt_settings.get(prompt, PromptSettings()) for bundle in (one, other))
    pairs = ((ours.serving_config, theirs.serving_config), (ours.model, theirs.model))
    return ours.tools == theirs.tools and all(
        a.id == b.id or a.digest == b.digest if a and b else a == b for a, b in pairs
    )


def _compare(product: ProductReader, hold: Hold, wanted: Mapping[str, str]) -> list[HoldMatch]:
    product.downloads.prefetch([hold.bundle])
    undo = _record_in_round(product, hold.label, hold.seq)
    if only_ended_a_break_glass(undo.header):
        return []
    restored = product.repository.gather(partial(_served_after, product, undo, scope) for scope in wanted)
    changes: dict[tuple[str, str], dict[str, bool]] = {}
    matches = []
    for (scope, digest), after in zip(wanted.items(), restored, strict=True):
        if after is None:
            continue
        if (digest, after) not in changes:
            bundles = product.repository.gather(partial(product.bundle, each) for each in (digest, hold.bundle, after))
            changes[digest, after] = _change_in(*bundles)
        change = changes[digest, after]
        if kept := tuple(name for name, has_it in change.items() if has_it):
            has_all = len(kept) == len(change)
            matches.append(HoldMatch(scope, hold, "all of the change" if has_all else "some of the change", kept))
    return matches


def _served_after(product: ProductReader, undo: Record, scope: str) -> str | None:
    """Returns what a scope was served once this rollback or abort had been written."""
    if restored := undo.state.bundle(scope):
        return restored
    record = undo
    if undo.header.label == CANARY:
        canary = state_of(product.run(previous_record, undo)).entries.get(scope)
        change = product.summary(canary.promotion).changes.get(scope) if canary else None
        if not (change and change.canary):
            return None
        record = _record_in_round(product, PRODUCTION, change.canary.baseline)
    return served_at(product, record, [scope], undo.time)[scope]


def _record_in_round(product: ProductReader, label: str, seq: int) -> Record:
    head = product.head(label).record
    pointer = product.run(ancestor_in_round, head, seq) if head else None
    if pointer is None:
        raise BrokenHistory(f"the history of {label} has no record {seq}")
    return product.record(pointer.digest)


def raw_holds(maps: Iterable[ScopeMap]) -> ScopeHolds:
    """Returns every hold that these maps list, lifted elsewhere or not."""
    return frozenset().union(*(each.holds for each in maps))
