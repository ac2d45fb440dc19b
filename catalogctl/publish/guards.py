"""What every kind of move checks or keeps."""

from collections.abc import Collection, Sequence

from catalogctl.fetch.label import Label
from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import short
from catalogctl.model.errors import Conflict, Held
from catalogctl.model.names import split_scope
from catalogctl.model.record import Holds
from catalogctl.model.refs import digest_prefix
from catalogctl.model.tags import content_tag, evidence_tag
from catalogctl.verify.facts import Evidence

EXPECT_NOTHING = "none"


def watched_scopes(label: Label, scopes: Collection[str], expect: str | None) -> frozenset[str]:
    """The scopes that must not change under the move, once each has what is expected. A tenant may have its cell's."""
    if expect is None:
        return frozenset(scopes)
    prefix = None if expect == EXPECT_NOTHING else digest_prefix(expect)
    sources = {scope: scope if label.state.bundle(scope) or not prefix else split_scope(scope)[0] for scope in scopes}
    for scope, source in sorted(sources.items()):
        has = label.state.bundle(source)
        if not (has and has.startswith(prefix) if prefix else has is None):
            raise Conflict(
                f"it has {has or 'nothing'}, and {prefix or 'nothing'} was expected",
                place=str(label.ref(scope)),
                hint=f"Nothing was changed. See `catalogctl log {label.chain.ref}`.",
            )
    return frozenset({*scopes, *sources.values()})


def held_error(label: Label, holds: Holds) -> Held:
    scopes = sorted({scope for scope, _ in holds})
    hold = min(holds)[1]
    return Held(
        f"{short(hold.bundle)} is held out of {', '.join(scopes[:8])}{' and more' * (len(scopes) > 8)}, "
        f"since record {hold.seq} of {hold.label} took it out",
        place=str(label.chain.ref),
        hint=f"Nothing was changed. See why with `catalogctl log {label.chain.ref.product}:{hold.label}`. "
        "If it is safe now, promote it with --lift-hold --reason TEXT.",
    )


def kept_tags(bundle: Bundle, evidence: Sequence[Evidence]) -> dict[str, str]:
    """The tag that each of these should have. Other tools copy and attach without them."""
    tags = {evidence_tag(item.attached_to, item.digest): item.digest for item in evidence}
    return {content_tag("bundle", bundle.digest): bundle.digest, **tags}
