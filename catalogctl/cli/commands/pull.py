from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from catalogctl.cli.options import DryRun, StoreSession
from catalogctl.cli.print_result import Report
from catalogctl.cli.terminal import OK, UNCHANGED, Terminal
from catalogctl.model.digests import short
from catalogctl.model.errors import NotFound, UsageError, WrongName
from catalogctl.model.refs import DigestRef
from catalogctl.session.json_documents import JsonDocument
from catalogctl.session.session import Session
from catalogctl.session.unread_products import assume_new_products
from catalogctl.util.concurrency import in_background


class PullOutput(JsonDocument):
    # These two are null for --owned. For a member's digest, the bundle is one that has it and that was verified.
    ref: str | None
    bundle_digest: str | None
    directory: str
    files: list[str]
    removed: list[str]
    dry_run: bool


def pull_command(
    session: StoreSession,
    ref: Annotated[
        str | None, typer.Argument(metavar="REF", help="A scope of a label, a digest or a bundle's id.")
    ] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="DIR", help="A new or empty folder.")] = None,
    owned: Annotated[
        bool, typer.Option("--owned", help="Write the operators' versions into the catalog; REF is a product.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="With --owned: overwrite files that have changes of their own.")
    ] = False,
    evals: Annotated[bool, typer.Option("--evals", help="Also write its attested eval results, to evals/.")] = False,
    dry_run: DryRun = False,
) -> Report[PullOutput]:
    """The folder is a small catalog, whose files have the same digests again. For the digest of a prompt or another
    member, it gets only that member's files.

    Example:
      catalogctl pull support-agent/us-east:production -o released
      catalogctl pull --owned
    """
    if owned and not (output or evals):
        return _pull_owned(session, ref, force=force, dry_run=dry_run)
    if not (ref and output) or owned or force:
        hint = "Write `pull REF -o DIR`, or `pull --owned [PRODUCT]`."
        raise UsageError("pull needs either a reference with -o, or --owned, and cannot mix their options", hint=hint)
    # Each import below runs while a request to the registry is under way.
    session.prefetch_labels([ref])
    from catalogctl.fetch.resolve import resolve
    from catalogctl.publish.pull import check_destination, eval_files, verified_member, write_files

    session.require_undamaged_policy()
    reader, parsed = session.reader, session.ref(ref)
    resolving = in_background(partial(resolve, reader, parsed))
    from catalogctl.source.write_bundle import bundle_files, member_files

    session.show_progress(f"Pulling {ref}")
    try:
        resolution = resolving()
    except (NotFound, WrongName) as error:
        if not isinstance(parsed, DigestRef):
            raise
        bundle, member = verified_member(session.reader.product(parsed.product), parsed.digest, error)
        if evals:
            hint = f"Pull a bundle that has it, such as {bundle.product}@{short(bundle.digest)}."
            raise UsageError(f"an eval is of a bundle, and this is a {member.kind}", place=ref, hint=hint) from None
        files, pulled = member_files(member), f"{bundle.product}@{member.digest}"
    else:
        session.warn(*resolution.notes)
        bundle = resolution.bundle
        files, pulled = bundle_files(bundle), f"{bundle.product}@{bundle.digest}"
    if evals:
        files = eval_files(session.reader.product(bundle.product), bundle) | files
    if dry_run:
        check_destination(output, files)
    else:
        write_files(output, files)

    def show(out: Terminal) -> None:
        out.line(OK, f" Verified {pulled}, and {'would write' if dry_run else 'wrote'} to ", (str(output), "bold"))
        out.table([[name] for name in sorted(files)], indent=4)

    return Report(PullOutput(pulled, bundle.digest, str(output), sorted(files), [], dry_run), show)


def _pull_owned(session: Session, name: str | None, *, force: bool, dry_run: bool) -> Report[PullOutput]:
    from catalogctl.publish.pull_owned import apply_updates, plan_updates
    from catalogctl.release.hand_over import owned_by_operators
    from catalogctl.release.stale_edits import SyncedVersions

    catalog = session.require_catalog()
    products = catalog.products()
    if name:
        products = [name if name in products else session.ref(name, as_written=True).product]
    assume_new_products(session, products)
    found = session.store.gather(partial(owned_by_operators, session.reader, product) for product in products)
    owned = [item for of_product in found for item in of_product.values()]
    updates = plan_updates(catalog, owned, force=force)
    if not dry_run:
        apply_updates(catalog, updates)
        SyncedVersions(catalog.root).note(owned)

    def show(out: Terminal) -> None:
        verb = "would write" if dry_run else "wrote"
        for update in updates:
            replaced = f", in place of {', '.join(update.removed)}" if update.removed else ""
            out.line(OK, " ", (update.definition, "bold"), f": {verb} {', '.join(update.written)}", replaced)
        if not updates:
            out.line(UNCHANGED, " The catalog has every operator's version already.")

    written = [path for item in updates for path in item.written]
    removed = [path for item in updates for path in item.removed]
    return Report(PullOutput(None, None, str(catalog.root), written, removed, dry_run), show)
