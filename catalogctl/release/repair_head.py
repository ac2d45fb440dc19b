"""Reads a head as a writer. If the newest record fails, `--repair` names the one to build on in its place."""

from contextlib import suppress

from catalogctl.fetch.product_reader import Head, ProductReader, UnverifiedHead
from catalogctl.model.digests import is_digest, short
from catalogctl.model.errors import NotFound, Rewound, UsageError, VerificationError
from catalogctl.model.record import Record, state_of
from catalogctl.model.refs import LabelRef
from catalogctl.release.write_context import WriteContext
from catalogctl.verify.chain import check_memory, check_names, check_record, check_step, previous_record

NO_BASE = "none"


class RepairedHead(Head):
    # The digest of the record that failed, if it could be read.
    failed: str | None = None


def starting_head(context: WriteContext, product_name: str, label: str, *, renews: bool = False) -> Head:
    """Returns the head that a move starts from. With `--repair`, later reads of the label give that record too."""
    product = context.reader.product(product_name)
    if not context.repair:
        return product.head(label)
    head = writers_head(context, product, label, product.find_head_again(label))
    if head.record and not renews:
        try:
            product.run(check_record, label, head.record)
        except VerificationError as error:
            # Any move but a renewal is planned on a view, which needs a record that readers accept.
            ref = LabelRef(product_name, label)
            error.hint = f"Run `catalogctl renew {ref} --repair {head.record.digest}`, then this without --repair."
            raise
    product.set_head(label, head)
    return head


def writers_head(context: WriteContext, product: ProductReader, label: str, found: UnverifiedHead) -> Head:
    try:
        return product.verify_head(label, found)
    except VerificationError as error:
        if not context.repair or isinstance(error, Rewound):
            raise
    ref, failed = LabelRef(product.name, label), found.tip
    base = _base(product, ref, context.repair, found.seq)
    if failed.seen:
        product.run(check_memory, label, base, failed.seen)
    difference = _difference(product, failed.digest, base)
    context.reader.warn(f"Record {failed.seq} of {ref} fails; building on {base or 'an empty label'}. {difference}")
    return RepairedHead(base, found.top, found.settled, failed=failed.digest)


def _base(product: ProductReader, ref: LabelRef, digest: str, failed_seq: int) -> Record | None:
    """Its signature is not asked for here: by naming its digest, the writer vouches for its bytes."""
    if digest == NO_BASE:
        return None
    hint = f"See `catalogctl log {ref}`."
    if not is_digest(digest):
        raise UsageError(f"--repair takes a record's whole digest, or {NO_BASE}", hint=hint)
    if product.downloads.find_manifest(digest) is None:
        raise NotFound(f"there is no record {digest}", place=str(ref), hint=hint)
    base = product.record(digest)
    product.run(check_names, ref.label, base)
    check_step(base, product.run(previous_record, base))
    if base.seq > failed_seq:
        raise UsageError(f"record {base.seq} is not part of the history, which ends at {failed_seq}", place=str(ref))
    return base


def _difference(product: ProductReader, digest: str | None, base: Record | None) -> str:
    failed = None
    with suppress(VerificationError):
        failed = product.record(digest).state if digest else None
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
