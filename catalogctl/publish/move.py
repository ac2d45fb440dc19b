"""A move as planned, who makes it, and how it came out."""

import random
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

from catalogctl.fetch.chain import Head
from catalogctl.fetch.reader import Reader
from catalogctl.model.errors import CatalogError, Untrusted
from catalogctl.model.record import Action, Change, Holds
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import Value, field
from catalogctl.signing.signer import Signer
from catalogctl.verify.facts import Check
from catalogctl.verify.policy import Party, Policy


class Mover(Value):
    reader: Reader
    # Only a dry run may have none.
    signer: Signer | None
    dry_run: bool = False
    reason: str | None = None
    # The Git commit. It is asked for last, so that finding it can overlap the first reads.
    commit: Callable[[], str | None] = lambda: None
    # If the newest record fails verification: the digest of the one to build on, or "none".
    repair: str | None = None
    jitter: random.Random = field(default_factory=random.Random)
    # Asks the running workers about planned moves. It raises to stop them all, or warns through the reader.
    check_workers: Callable[[Reader, Sequence["Move"]], None] | None = None

    def party(self, product: str, *roles: str) -> Party:
        return party_in_role(self.reader.policy, self.signer, product, *roles) if self.signer else Party()


class Moved(Value):
    """One scope's outcome. `seq` is the record that the scope's entry dates from; a dry run has none for a change."""

    ref: LabelRef
    action: Action
    bundle_digest: str | None
    previous_digest: str | None
    changed: bool
    seq: int | None = None
    note: str | None = None
    # Why a scope that should have moved could not. The other scopes moved all the same.
    problem: CatalogError | None = None
    checks: tuple[Check, ...] = ()


class Move(Value):
    """All that is fixed before the first round."""

    ref: LabelRef
    action: Action
    start: Head
    # When its gates were checked, and so the time that its record must give.
    time: datetime
    outcomes: tuple[Moved, ...]
    changes: Mapping[str, Change] = field(default_factory=dict)
    lifts: Holds = frozenset()
    # The scopes whose change by someone else is a conflict.
    watched: frozenset[str] = frozenset()
    # Whether it writes a record although it changes no scope.
    renews: bool = False
    # Manifests that the record relies on, by the tag that keeps each from garbage collection.
    kept: Mapping[str, str] = field(default_factory=dict)
    # In place of the mover's.
    reason: str | None = None


def party_in_role(policy: Policy, signer: Signer, product: str, *roles: str) -> Party:
    """Readers would refuse what anyone else signs, so a writer does not begin."""
    party = policy.party(signer.principal)
    if party.retired_at is None and any(party.names & policy.members(product, role) for role in roles):
        return party
    wanted = " or ".join(roles)
    if not party.names:
        cause = f"{signer.principal} is not a signer in the policy"
    elif party.retired_at is not None:
        cause = f"this key of {party} is retired"
    else:
        cause = f"{party} does not have the role {wanted} for {product}"
    members = sorted(name for role in roles for name in policy.members(product, role))
    hint = f"Sign as {' or '.join(members)}, or add" if members else "Add"
    raise Untrusted(cause, place=policy.origin, hint=f"{hint} this signer to the role {wanted}.")
