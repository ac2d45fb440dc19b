from typing import Annotated

import typer

from catalogctl.cli.options import DryRun, StoreSession, label_ref
from catalogctl.cli.print_result import Report
from catalogctl.cli.terminal import OK, UNCHANGED, Terminal
from catalogctl.model.names import POLICY_LABEL, POLICY_REPOSITORY, is_dns_label
from catalogctl.session.json_documents import JsonDocument


class ForgottenDocument(JsonDocument):
    ref: str
    seq: int
    digest: str


class ForgetOutput(JsonDocument):
    forgotten: list[ForgottenDocument]
    dry_run: bool


def forget_command(
    session: StoreSession,
    ref: Annotated[str, typer.Argument(metavar="REF", help="A label, a whole product, or catalog-policy.")],
    dry_run: DryRun = False,
) -> Report[ForgetOutput]:
    """Readers refuse a label that has gone back in time. Forget one only if you know why it did, such as a registry
    that was restored from a backup.

    Example:
      catalogctl forget support-agent:production
      catalogctl forget catalog-policy
    """
    if ref == POLICY_REPOSITORY:
        # A running worker may have a policy that its state folder lacks.
        product, labels = ref, [POLICY_LABEL]
    elif is_dns_label(ref):
        product, labels = ref, session.memory.labels(ref)
    else:
        parsed = label_ref(ref)
        product, labels = parsed.product, [parsed.label]
    forgotten = []
    for label in labels:
        pointer = session.memory.recall(product, label) if dry_run else session.memory.forget(product, label)
        if pointer:
            forgotten.append(ForgottenDocument(f"{product}:{label}", pointer.seq, pointer.digest))

    def show(out: Terminal) -> None:
        for item in forgotten:
            out.line(OK, f" {'Would forget' if dry_run else 'Forgot'} record {item.seq} of ", (item.ref, "bold"))
        if not forgotten:
            out.line(UNCHANGED, f" Nothing is remembered of {ref}.")

    return Report(ForgetOutput(forgotten, dry_run), show)
