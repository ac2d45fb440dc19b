from functools import partial
from typing import Annotated

import typer

from catalogctl.cli.commands.export import ExportOutput, OutputFile, exported
from catalogctl.cli.options import Products, StoreSession
from catalogctl.cli.print_result import Report
from catalogctl.cluster.allowed_bundles import read_desired
from catalogctl.cluster.custom_resources import resources, to_apply
from catalogctl.cluster.manifests import manifests_text
from catalogctl.model.errors import NotFound
from catalogctl.model.names import PRODUCTION, dns_label
from catalogctl.session.unread_products import assume_new_products


def resources_command(
    session: StoreSession,
    namespace: Annotated[str | None, typer.Option(metavar="NAME", help="Else kubectl chooses.")] = None,
    products: Products = None,
    cells: Annotated[
        list[str] | None, typer.Option("--cell", metavar="CELL", help="Only this cell. May be repeated.")
    ] = None,
    label: Annotated[str, typer.Option(metavar="NAME", help="The label to show.")] = PRODUCTION,
    output: OutputFile = None,
) -> Report[ExportOutput]:
    """For a cluster with no controller. If a scope fails verification, it prints nothing.

    Example:
      catalogctl export resources --product support-agent --cell us-east --namespace serve-support
    """
    namespace = namespace and dns_label(namespace, "namespace")
    session.require_undamaged_policy()
    names = session.products(products)
    assume_new_products(session, names)
    reader, label = session.reader, dns_label(label, "label")
    desired = reader.store.gather(partial(read_desired, reader, product, label) for product in names)
    chosen = [wanted for by_cell in desired for cell, wanted in by_cell.items() if not cells or cell in cells]
    for wanted in chosen:
        if wanted.failures:
            raise next(iter(wanted.failures.values()))
    missing = sorted(set(products or ()) - {wanted.placement.product for wanted in chosen})
    missing += sorted(set(cells or ()) - {wanted.placement.cell for wanted in chosen})
    if missing or not chosen:
        raise NotFound(
            f"{label} has no bundle" + (f" for {', '.join(missing)}" if missing else ""),
            hint="See `catalogctl list` for what is there, or promote a bundle first.",
        )
    made = resources(chosen, session.policy, session.store.location)
    return exported(manifests_text(to_apply(resource, namespace) for resource in made), output)
