"""Options that several commands take. `Workspace` reads them by their parameter names."""

from pathlib import Path
from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document, on failure too.")]
Directory = Annotated[
    Path | None, typer.Option("-C", "--catalog", metavar="DIR", help="Look for the catalog from here.")
]
Registry = Annotated[
    str | None,
    typer.Option(metavar="PLACE", envvar="CATALOG_REGISTRY", help="A directory or HOST/PREFIX; else the catalog's."),
]
Trust = Annotated[
    Path | None, typer.Option(metavar="FILE", envvar="CATALOG_TRUST", help="The trust policy; else the catalog's.")
]
Key = Annotated[
    str | None,
    typer.Option(
        "--key", metavar="KEY", envvar="CATALOG_KEY", help="A file, env://NAME or a KMS URI; else the catalog's."
    ),
]
Keyless = Annotated[bool, typer.Option("--keyless", help="Sign through Sigstore, with CI's identity or a token.")]
IdentityToken = Annotated[
    str | None, typer.Option(metavar="PLACE", help="For --keyless: a file or env://NAME with an OIDC token.")
]
SigstoreConfig = Annotated[
    Path | None,
    typer.Option(metavar="FILE", envvar="CATALOG_SIGSTORE_CONFIG", help="For --keyless: a private instance."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Check and show the plan, and write nothing.")]
Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why. It is signed into the history.")]
Expect = Annotated[
    str | None, typer.Option(metavar="DIGEST", help="Exit 4 unless each scope holds this bundle now, or 'none'.")
]
Repair = Annotated[
    str | None,
    typer.Option(metavar="DIGEST", help="If the newest record fails verification, build on this one, or 'none'."),
]
Cells = Annotated[list[str] | None, typer.Option("--cell", metavar="CELL", help="A cell to move. May be repeated.")]
AllCells = Annotated[bool, typer.Option("--all-cells", help="The bundle's `cells`, else the catalog's.")]
Tenant = Annotated[str | None, typer.Option(metavar="NAME", help="Move only this tenant, in those cells.")]
Percent = Annotated[float | None, typer.Option(metavar="N", help="The share of sticky keys that get a canary.")]
Products = Annotated[
    list[str] | None, typer.Option("--product", metavar="NAME", help="Only this product. May be repeated.")
]
Workers = Annotated[
    list[str] | None,
    typer.Option("--worker", metavar="URL", help="A worker to ask; else those of CATALOG_WORKERS. May be repeated."),
]
InCluster = Annotated[
    bool, typer.Option("--cluster", help="Ask the pods of the cluster that kubectl would use, or that this pod is in.")
]
Kubeconfig = Annotated[Path | None, typer.Option(metavar="FILE", help="Ask the pods of this file's cluster.")]
KubeContext = Annotated[str | None, typer.Option(metavar="NAME", help="Ask the pods of this context's cluster.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print only the digest, for a script.")]
