import os
from pathlib import Path
from typing import Annotated

import typer

from catalogctl.cli.options import CatalogSession, DryRun
from catalogctl.cli.report import Report
from catalogctl.cli.terminal import OK, Terminal
from catalogctl.session.json_documents import JsonDocument
from catalogctl.signing.keys import key_files, write_key_pair


class KeygenOutput(JsonDocument):
    name: str
    private_key: str
    public_key: str
    has_password: bool
    dry_run: bool


def command(
    session: CatalogSession,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The files are NAME.key and NAME.pub.")],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="Where; else the catalog's keys/, or here.")
    ] = None,
    dry_run: DryRun = False,
) -> Report[KeygenOutput]:
    """Only you can read the private key, and Git ignores it. Its password is COSIGN_PASSWORD, or empty.

    Example:
      COSIGN_PASSWORD=... catalogctl keygen security-lead
    """
    catalog = session.catalog
    folder = output or (Path(os.path.relpath(catalog.root / "keys")) if catalog else Path())
    files, password = key_files(folder, name), os.environ.get("COSIGN_PASSWORD", "")
    if not dry_run:
        write_key_pair(files, password)

    def show(out: Terminal) -> None:
        protection = "with a password" if password else "with an empty password"
        out.line(OK, f" {'Would write' if dry_run else 'Wrote'} {files.private} ({protection}) and {files.public}")
        public = os.path.relpath(files.public, catalog.root) if catalog else files.public
        out.line("Add it to `signers` in the policy, and to a role: ", (f"{name}: {{key: {public}}}", "cyan"))

    return Report(KeygenOutput(name, str(files.private), str(files.public), bool(password), dry_run), show)
