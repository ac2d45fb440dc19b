"""Writing a verified bundle to a folder, as source files that digest the same again."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from catalogctl.fetch.content import Content
from catalogctl.fetch.discovery import discover
from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import hex_of
from catalogctl.model.errors import Conflict
from catalogctl.model.statement import EvalPredicate
from catalogctl.util.files import disk_errors, make_folder, write_atomically
from catalogctl.verify.policy import EVALUATOR


def eval_files(content: Content, bundle: Bundle) -> dict[str, bytes]:
    """The stored result of each eval that an evaluator attested for the bundle, named by its digest."""
    from catalogctl.publish.evals.results import read_eval_result

    found = discover(content, [bundle.digest], lambda found: False)
    trusted = (item for item in found if item.party.names & content.policy.members(bundle.product, EVALUATOR))
    runs = filter(None, (item.readable(EvalPredicate, bundle.digest) for item in trusted))
    return {
        f"evals/{hex_of(run.result)}.{'xml' if run.format == 'junit' else 'json'}": read_eval_result(
            content, run.result
        )
        for run in runs
        if run.domain == content.policy.domain
    }


def check_destination(folder: Path, files: Mapping[str, bytes]) -> None:
    """It must be new, or hold nothing but these same files: anything else would mix with what was verified."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise Conflict("this is not a folder", place=str(folder), hint="Name a new or empty folder with -o.")
    with disk_errors(folder):
        for path in folder.rglob("*"):
            wanted = files.get(path.relative_to(folder).as_posix())
            if path.is_symlink() or not (path.is_dir() or (wanted is not None and path.read_bytes() == wanted)):
                raise Conflict(
                    "the folder holds something that is not part of this bundle",
                    place=str(path),
                    hint="Nothing was written. Name a new or empty folder with -o.",
                )


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """A new folder appears whole or not at all."""
    check_destination(folder, files)
    staging = folder if folder.exists() else folder.with_name(f".{folder.name}.{os.urandom(4).hex()}.tmp")
    with disk_errors(folder):
        make_folder(staging)
        try:
            for name, data in reversed(list(files.items())):
                write_atomically(staging / name, data)
            if staging != folder:
                staging.rename(folder)
        finally:
            if staging != folder:
                shutil.rmtree(staging, ignore_errors=True)
