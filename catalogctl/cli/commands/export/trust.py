from typing import Annotated

import typer

from catalogctl.cli.commands.export import ExportOutput, OutputFile, exported
from catalogctl.cli.options import Products, StoreSession
from catalogctl.cli.report import Report
from catalogctl.release.key_rotation import with_key_retired
from catalogctl.signing.keys import load_public_key
from catalogctl.signing.signer import read_key_material
from catalogctl.source.yaml_text import yaml_text


def command(
    session: StoreSession,
    retire: Annotated[
        str | None, typer.Option(metavar="PUB", help="Move this key to `retired`, at each label's newest record.")
    ] = None,
    products: Products = None,
    output: OutputFile = None,
) -> Report[ExportOutput]:
    """Keys and the trusted root are written in, so it is all that a server, an on-call or an auditor needs.

    Example:
      catalogctl export trust -o policy.yaml
      catalogctl export trust --retire keys/release-2025.pub
    """
    document = session.policy.document
    if retire:
        key = load_public_key(*read_key_material(retire))
        named = [
            *(session.products(products) if products else ()),
            *(session.catalog.products() if session.catalog else ()),
        ]
        document = with_key_retired(session.reader, key, named)
    return exported(yaml_text(document), output)
