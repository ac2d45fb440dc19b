"""Reading a head as a writer: past a record that fails, only onto the base that the writer names."""

from contextlib import suppress

from catalogctl.fetch.chain import Chain, Found, Head, Wanted
from catalogctl.model.digests import digest_of, is_digest, short
from catalogctl.model.errors import NotFound, Rewound, UsageError, VerificationError
from catalogctl.model.record import Record, state_of
from catalogctl.publish.move import Mover
from catalogctl.verify.records import check_names, check_step

NO_BASE = "none"


class RepairedHead(Head):
    failed: str | None = None


def starting_head(mover: Mover, product: str, label: str, wanted: Wanted = lambda record: ()) -> Head:
    reader = mover.reader
    if mover.repair:
        chain = reader.chain(product, label)
        reader.moved(product, label, writers_head(mover, chain, chain.find(wanted)))
    return reader.head(product, label, wanted)


def writers_head(mover: Mover, chain: Chain, found: Found) -> Head:
    try:
        return chain.verified(found)
    except VerificationError as error:
        if not mover.repair or isinstance(error, Rewound):
            raise
    base = _base(chain, mover.repair, found.seq)
    chain.check_descent(base)
    on = f"record {base.seq} ({short(base.digest)})" if base else "an empty label"
    failed = found.manifest if isinstance(found.manifest, bytes) else None
    mover.reader.warn(f"Record {found.seq} of {chain.ref} fails; building on {on}. {_difference(chain, failed, base)}")
    return RepairedHead(base, found.top, found.settled, failed=digest_of(failed) if failed else None)


def _base(chain: Chain, digest: str, failed_seq: int) -> Record | None:
    """Its signature is not asked for: by naming its digest, the writer vouches for its bytes."""
    if digest == NO_BASE:
        return None
    if not is_digest(digest):
        raise UsageError(
            f"--repair takes a record's whole digest, or {NO_BASE}", hint=f"See `catalogctl log {chain.ref}`."
        )
    manifest = chain.content.find_manifest(digest)
    if manifest is None:
        raise NotFound(f"there is no record {digest}", place=str(chain.ref), hint=f"See `catalogctl log {chain.ref}`.")
    base = chain.content.keep_record(manifest)
    check_names(chain.content.policy, chain.ref.product, chain.label, base)
    check_step(base, chain.previous(base))
    if base.seq > failed_seq:
        raise UsageError(
            f"record {base.seq} is not part of the history, which ends at {failed_seq}", place=str(chain.ref)
        )
    return base


def _difference(chain: Chain, manifest: bytes | None, base: Record | None) -> str:
    failed = None
    with suppress(VerificationError):
        failed = chain.content.keep_record(manifest).state if manifest else None
    if failed is None:
        return "The failed record cannot be read."
    kept = state_of(base)
    differences = [
        f"{scope} has {short(kept.bundle(scope) or 'nothing')} and not {short(failed.bundle(scope) or 'nothing')}"
        for scope in sorted({*kept.entries, *failed.entries})
        if kept.bundle(scope) != failed.bundle(scope)
    ]
    differences += [
        f"{short(hold.bundle)} is not held out of {scope}" for scope, hold in sorted(failed.holds - kept.holds)
    ]
    return f"There, {'; '.join(differences)}." if differences else "Its scopes and holds are the same."
