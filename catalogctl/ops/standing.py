"""What has happened to a scope since releases.yaml was written. A file that stood still must not undo it."""

from itertools import islice, takewhile

from catalogctl.fetch.label import Label
from catalogctl.model.digests import short
from catalogctl.model.errors import Conflict
from catalogctl.model.times import format_instant
from catalogctl.publish.promote import Wish


def canary_is_over(canary: Label, production: Label, scope: str, wish: Wish, wanted_beside: str | None) -> str | None:
    """Why the wished canary should not start, if so. `wanted_beside` is the file's production bundle for the scope."""
    running = production.state.entries.get(scope)
    if running and running.bundle == wish.digest:
        return "production has this bundle, so its canary is over"
    if running is None or canary.state.bundle(scope) != wish.digest:
        return None
    change = canary.verdict(scope).change
    terms = change.canary if change else None
    if terms is None or terms.baseline == running.seq:
        return None
    since = takewhile(lambda entry: entry.seq > terms.baseline, production.entries_of(scope))
    if any(entry.bundle == wish.digest for entry in since):
        return "this canary is over: its bundle went to production, which has moved on"
    if wish.canary and wish.canary.percent == terms.percent and (wanted_beside or "") != running.bundle:
        return "this canary ended when production changed; to start it again, list production's bundle too"
    return None


def undoes_break_glass(label: Label, scope: str, digest: str) -> Conflict | None:
    """A break-glass holds nothing out, so the file would put back the very bundle that the on-call replaced."""
    entry = label.state.entries.get(scope)
    if entry is None or entry.changed_in is None or entry.bundle in (None, digest):
        return None
    content = label.chain.content
    change = content.record(entry.changed_in).changes.get(scope)
    if not (change and change.expires and change.expires > label.now):
        return None
    for earlier in islice(label.entries_of(scope), 1, None):
        assert earlier.changed_in
        if content.record(earlier.changed_in).header.action != "break-glass":
            if earlier.bundle != digest:
                return None
            return Conflict(
                f"a break-glass replaced {short(digest)} there, and lasts until {format_instant(change.expires)}",
                place=str(label.chain.ref),
                hint="Name the bundle that should stay in releases.yaml. To undo the break-glass, use "
                "`catalogctl promote` or `catalogctl rollback`.",
            )
    return None
