"""Tells other machines' writers that a registry lags, through a tag. CI runners keep no state folder.

The notice is not signed. All that it can do is make a writer wait MIN_SETTLE_SECONDS where it would not have.
"""

from contextlib import suppress
from datetime import datetime

from catalogctl.model.errors import CatalogError, Unreachable, UsageError, VerificationError
from catalogctl.model.manifest import EMPTY_BLOB, EMPTY_TYPE, build_manifest, describe, media_type, parse_manifest
from catalogctl.model.tags import LAG_NOTICE_TAG
from catalogctl.model.times import format_instant, parse_instant
from catalogctl.store.lag import REMEMBER_LAG_SECONDS
from catalogctl.store.store import Repository

_SEEN_AT = "catalog.corp/lag-seen"


def has_lag_notice(repository: Repository, now: datetime) -> bool:
    """Returns whether a writer has seen this repository lag lately, or may have: a failed read stops no move."""
    try:
        notice = repository.get_manifest(LAG_NOTICE_TAG)
        annotations = parse_manifest(notice).annotations if notice else None
        seen_at = parse_instant((annotations or {}).get(_SEEN_AT, ""))
    except (VerificationError, UsageError):
        return False
    except Unreachable:
        return True
    return abs((now - seen_at).total_seconds()) < REMEMBER_LAG_SECONDS


def put_lag_notice(repository: Repository, now: datetime) -> None:
    annotations = {_SEEN_AT: format_instant(now)}
    notice = build_manifest(media_type("round"), [describe(EMPTY_BLOB, EMPTY_TYPE)], annotations=annotations)
    # The move does not depend on the notice, which an immutable tag would refuse.
    with suppress(CatalogError):
        repository.put_manifest(notice, LAG_NOTICE_TAG)
