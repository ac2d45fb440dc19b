"""Says what each scope is served and which moves are refused, from the rules in docs/reference/labels.md.

It imports nothing of the product, and keeps every entry and hold in plain lists. A bundle is a name with one
character for each of its parts: "a1" and "b1" have different prompts and the same tools.
"""

import copy
from collections import defaultdict
from dataclasses import dataclass, field

STAGING, CANARY, PRODUCTION = LABELS = ("staging", "canary", "production")
# These two stand in place of a bundle: for a tenant that follows its cell, and for a scope whose requests fail.
ITS_CELL = "its cell"
FAILS = "fails"
# The exit codes that fit each reason for a refusal.
EXIT_CODES = {
    None: {0},
    "revoked": {1},
    "no entry": {3},
    "no production entry": {3},
    "nothing to go back to": {3},
    # This is a success where an earlier run took the bundle out.
    "nowhere": {0, 3},
    "held": {4},
    "change held": {4},
    "held for a tenant": {4},
    "break-glass runs": {4},
    "nothing to pin": {1, 4},
    "cannot be restored": {1, 3},
}


class Refused(Exception):
    """The move changes nothing. The argument says why."""


@dataclass(eq=False)
class Entry:
    bundle: str | None
    action: str | None
    step: int
    expires: int | None = None
    # For a canary: the production entry that it runs beside.
    beside: "Entry | None" = None


@dataclass(eq=False)
class Hold:
    label: str
    scope: str
    bundle: str
    change: set
    # The labels in which the bundle, and in which its change, has been promoted again.
    lifted_in: set = field(default_factory=set)
    change_lifted_in: set = field(default_factory=set)


def cell_of(scope):
    return scope.partition("/")[0]


def is_tenant(scope):
    return "/" in scope


def parts(bundle):
    return set(enumerate(bundle))


def heeded_by(label):
    """Returns the labels whose holds, and whose lifts, count in this one."""
    return {STAGING} if label == STAGING else set(LABELS)


def diverting(label):
    """Returns the labels whose holds move a tenant off its cell's bundle. Staging leaves production alone."""
    return {STAGING} if label == STAGING else {CANARY, PRODUCTION}


def serving(label):
    """Returns the label whose requests a move of this one affects."""
    return PRODUCTION if label == CANARY else label


class ReferenceModel:
    def __init__(self, scopes):
        """Cells must come before their tenants."""
        self.scopes = scopes
        self.history = defaultdict(lambda: [Entry(None, None, 0)])
        self.holds = []
        self.revoked = set()
        self.hour = 0
        self.step = 0

    def entry(self, label, scope):
        return self.history[label, scope][-1]

    def has_expired(self, entry):
        return entry.expires is not None and entry.expires <= self.hour

    def has_a_running_break_glass(self):
        return any(
            entry.expires and entry.expires > self.hour for entries in self.history.values() for entry in entries
        )

    def holds_on(self, scope, labels):
        return [
            hold for hold in self.holds if hold.scope == scope and hold.label in labels and not labels & hold.lifted_in
        ]

    def held(self, scope, labels):
        return {hold.bundle for hold in self.holds_on(scope, labels)}

    # What readers get.

    def own(self, label, scope):
        """Returns what the scope's own entry gives: a bundle, ITS_CELL, FAILS, or None for a cell with no entry."""
        entry = self.entry(label, scope)
        if entry.bundle is None:
            return ITS_CELL if is_tenant(scope) else None
        if not self.has_expired(entry):
            return entry.bundle
        ways = self.ways_back(label, scope, {entry.bundle})
        return next((way for way in ways if way != ITS_CELL or self.passes(self.through_cell(label, scope))), FAILS)

    def passes(self, bundle):
        return bundle not in {None, FAILS, *self.revoked}

    def given(self, label, scope):
        """Returns the bundle that the label gives the scope, even if it is revoked."""
        own = self.own(label, scope)
        return self.through_cell(label, scope) if own == ITS_CELL else own

    def served(self, label, scope):
        bundle = self.given(label, scope)
        return FAILS if bundle in self.revoked else bundle

    def through_cell(self, label, tenant):
        cell = cell_of(tenant)
        labels = diverting(label)
        bundle, held = self.own(label, cell), self.held(tenant, labels)
        if (self.entry(label, cell).bundle if bundle == FAILS else bundle) not in held:
            return bundle
        earlier = [each for each in self.promoted(label, cell) if each not in held]
        best = [each for each in earlier if each not in self.held(cell, labels)]
        return [*best, *earlier, bundle][0]

    def promoted(self, label, scope):
        """Returns what the scope has had, newest first, without break-glass and revoked bundles."""
        found, entries = [], self.history[label, scope]
        for entry in reversed(entries):
            if entry.bundle is None and is_tenant(scope) and entry is not entries[-1]:
                found.append(ITS_CELL)
            elif self.passes(entry.bundle) and entry.expires is None:
                found.append(entry.bundle)
        return found

    def ways_back(self, label, scope, leaving):
        """Returns where a rollback or an expired break-glass may lead. What only another label holds comes last."""
        earlier = [each for each in self.promoted(label, scope) if each not in leaving | self.held(scope, {label})]
        if ITS_CELL in earlier:
            earlier = earlier[: earlier.index(ITS_CELL) + 1]
        return sorted(earlier, key=lambda each: each in self.held(scope, heeded_by(label)))

    def running_canary(self, scope):
        entry = self.entry(CANARY, scope)
        return entry.bundle if entry.beside is self.entry(PRODUCTION, scope) else None

    def canary(self, scope):
        """Returns the bundle that a sticky key inside the canary gets in place of production's, if any."""
        owner = scope if self.entry(PRODUCTION, scope).bundle else cell_of(scope)
        bundle = self.running_canary(owner)
        held = self.held(scope, set(LABELS)) | self.held(owner, set(LABELS))
        return (
            bundle
            if self.passes(self.served(PRODUCTION, scope)) and self.passes(bundle) and bundle not in held
            else None
        )

    def previous(self, label, scope):
        present = self.entry(label, scope).bundle
        if present is None:
            return None
        earlier = [entry for entry in reversed(self.history[label, scope]) if entry.bundle != present]
        for entry in earlier if self.served(label, scope) == FAILS else earlier[:1]:
            if entry.bundle is None:
                break
            is_held = entry.bundle in self.held(scope, heeded_by(label))
            if self.passes(entry.bundle) and not is_held and not self.has_expired(entry):
                return entry.bundle
        return None

    def admitted(self, label, cell):
        scopes = [scope for scope in self.scopes if cell_of(scope) == cell]
        found = {self.served(label, scope) for scope in scopes} | {self.previous(label, scope) for scope in scopes}
        if label == PRODUCTION:
            found |= {self.canary(scope) for scope in scopes}
        return found - {None, FAILS}

    def situations(self):
        """Yields the names of the uncommon states that production is in."""
        for scope in self.scopes:
            own, cell = self.own(PRODUCTION, scope), cell_of(scope)
            if self.has_expired(self.entry(PRODUCTION, scope)):
                yield "a break-glass has expired"
            if own == ITS_CELL and self.given(PRODUCTION, scope) != self.given(PRODUCTION, cell):
                yield "a tenant is held from its cell's bundle"
            if self.given(PRODUCTION, scope) in self.revoked:
                yield "a scope's bundle is revoked"
            if self.canary(scope):
                yield "a canary runs"
            elif self.running_canary(cell if own == ITS_CELL else scope) in self.held(scope, set(LABELS)):
                yield "a canary is withheld"
        if any(hold.lifted_in or hold.change_lifted_in for hold in self.holds):
            yield "a hold has been lifted"

    # Forward moves.

    def write(self, label, scope, bundle, action, **more):
        self.history[label, scope].append(Entry(bundle, action, self.step, **more))

    def break_glass_of(self, label, scope):
        """Returns the bundle that a running break-glass serves to the scope, if any."""
        owner = cell_of(scope) if self.own(label, scope) == ITS_CELL else scope
        entry = self.entry(label, owner)
        is_running = entry.expires and not self.has_expired(entry)
        return entry.bundle if is_running and self.served(label, scope) == entry.bundle else None

    def holds_against(self, label, scope, bundle):
        """Returns the holds that keep a forward move of the bundle out of the scope."""
        labels = heeded_by(label)
        # A bundle that the scope has for good brings no change back.
        is_new = self.given(serving(label), scope) != bundle or self.break_glass_of(serving(label), scope)
        return [
            hold
            for hold in self.holds_on(scope, labels)
            if hold.bundle == bundle
            or (is_new and hold.change and hold.change <= parts(bundle) and not labels & hold.change_lifted_in)
        ]

    def promote(self, label, scope, bundle, *, lift=False, keep=False, hours=None):
        """With `hours` it is a break-glass."""
        entry, production = self.entry(label, scope), self.entry(PRODUCTION, scope)
        if label == CANARY and production.bundle is None:
            raise Refused("no production entry")
        present = self.running_canary(scope) if label == CANARY else entry.bundle
        if bundle == present and entry.expires is None and self.passes(bundle):
            return
        against = self.holds_against(label, scope, bundle)
        if against and not lift:
            raise Refused("held" if bundle in {hold.bundle for hold in against} else "change held")
        if self.break_glass_of(serving(label), scope) not in (None, bundle) and not lift:
            raise Refused("break-glass runs")
        tenants = [each for each in self.scopes if is_tenant(each) and cell_of(each) == scope]
        followers = [each for each in tenants if self.entry(serving(label), each).bundle is None]
        blocked = [each for each in followers if self.holds_against(label, each, bundle)]
        if blocked and not keep and (label == CANARY or not lift):
            raise Refused("held for a tenant")
        for tenant in blocked:
            pin = self.served(serving(label), tenant) if keep else bundle
            if keep and (not self.passes(pin) or (not lift and self.holds_against(label, tenant, pin))):
                raise Refused("nothing to pin")
            self.put(serving(label), tenant, pin, hours)
            if not (keep or hours):
                self.write(label, tenant, None, "retire")
        if bundle in self.revoked:
            raise Refused("revoked")
        self.put(label, scope, bundle, hours)

    def put(self, label, scope, bundle, hours):
        if hours:
            self.write(label, scope, bundle, "break-glass", expires=self.hour + hours)
            return
        for hold in self.holds_against(label, scope, bundle):
            (hold.lifted_in if hold.bundle == bundle else hold.change_lifted_in).add(label)
        for hold in self.holds_on(scope, {label}):
            if hold.bundle == bundle:
                hold.lifted_in.add(label)
        self.write(label, scope, bundle, "promote", beside=self.entry(PRODUCTION, scope))

    def retire(self, label, scope):
        entry = self.entry(label, scope)
        if entry.action is None:
            raise Refused("no entry")
        if entry.bundle is None:
            return
        if is_tenant(scope) and label != CANARY:
            after = self.through_cell(label, scope)
            if after not in (None, FAILS, entry.bundle) and self.holds_against(label, scope, after):
                raise Refused("held")
        self.write(label, scope, None, "retire")

    def renew(self, label):
        if not any(self.entry(label, scope).action for scope in self.scopes):
            raise Refused("no entry")

    # Undos.

    def undo(self, label, scope, target, action):
        """Moves the scope to `target`, and holds what it had."""
        entry, own = self.entry(label, scope), self.own(label, scope)
        self.write(label, scope, None if target == ITS_CELL else target, action)
        # After a break-glass has expired, what is served is undone, and the break-glass only ends.
        undone = own if own not in (target, ITS_CELL, FAILS) else entry.bundle
        holds = [Hold(label, scope, bundle, set()) for bundle in {entry.bundle, undone} - {None}]
        self.holds += holds
        after = self.given_on_record(serving(label), scope)
        for hold in holds:
            if hold.bundle == undone and after:
                hold.change = parts(undone) - parts(after)

    def given_on_record(self, label, scope):
        """A writer works a hold's change out later from the history, which does not say what was revoked then."""
        history_only = copy.copy(self)
        history_only.revoked = set()
        bundle = history_only.given(label, scope)
        declared = self.entry(label, scope).bundle or self.entry(label, cell_of(scope)).bundle
        return declared if bundle == FAILS else bundle

    def way_back(self, label, scope, leaving):
        for way in self.ways_back(label, scope, leaving):
            if way != ITS_CELL or self.may_follow_cell(label, scope, leaving):
                return way
        return None

    def may_follow_cell(self, label, tenant, leaving):
        """Returns whether the cell has something for the tenant that will not be held once it has left `leaving`."""
        cell = cell_of(tenant)
        if self.entry(label, tenant).bundle is None or not self.passes(self.served(label, cell)):
            return False
        labels = diverting(label)
        return bool({self.served(label, cell), *self.promoted(label, cell)} - leaving - self.held(tenant, labels))

    def leaving(self, label, scope):
        return {self.entry(label, scope).bundle, self.own(label, scope)} - {ITS_CELL}

    def rollback(self, label, scope, to=None):
        entry = self.entry(label, scope)
        if entry.action is None:
            raise Refused("no entry")
        if to == entry.bundle if to else entry.action == "rollback":
            return
        if to in self.held(scope, {label}):
            raise Refused("held")
        if to and to not in self.promoted(label, scope):
            raise Refused("cannot be restored")
        target = to or self.way_back(label, scope, self.leaving(label, scope))
        if target is None:
            raise Refused("nothing to go back to")
        self.undo(label, scope, target, "rollback")

    def rollback_label(self, label):
        entries = {scope: self.entry(label, scope) for scope in self.scopes if self.entry(label, scope).bundle}
        stuck = []
        for scope, entry in entries.items():
            if entry.action == "rollback":
                continue
            ways, cell = self.ways_back(label, scope, self.leaving(label, scope)), cell_of(scope)
            # A tenant stays if its entry had no part in the latest release, or is what its cell has gone back to.
            if cell in entries and (
                entry.step < entries[cell].step or self.served(label, cell) in self.leaving(label, scope)
            ):
                target = next((way for way in ways if way != ITS_CELL), None)
            else:
                target = self.way_back(label, scope, self.leaving(label, scope))
            if target:
                self.undo(label, scope, target, "rollback")
            else:
                stuck.append(scope)
        if len(stuck) == len(entries):
            raise Refused("nothing to go back to")

    def rollback_from(self, bundle):
        """Returns whether a production scope is left with the bundle."""
        is_found = False
        for scope in self.scopes:
            if self.running_canary(scope) == bundle:
                is_found = True
                self.abort(scope)
        for label in (PRODUCTION, STAGING):
            for scope in self.scopes:
                entry = self.entry(label, scope)
                is_found = is_found or bundle in (entry.bundle, self.given(label, scope))
                must_move = bundle in self.leaving(label, scope) and entry.action != "rollback"
                if must_move and (target := self.way_back(label, scope, {entry.bundle, bundle})):
                    self.undo(label, scope, target, "rollback")
        if not is_found:
            raise Refused("nowhere")
        return any(
            bundle in (self.entry(PRODUCTION, scope).bundle, self.given(PRODUCTION, scope)) for scope in self.scopes
        )

    def abort(self, scope):
        if self.entry(CANARY, scope).action is None:
            raise Refused("no entry")
        if bundle := self.running_canary(scope):
            self.write(CANARY, scope, None, "abort")
            after = self.given_on_record(PRODUCTION, scope)
            self.holds.append(Hold(CANARY, scope, bundle, parts(bundle) - parts(after)))
