"""Tries a directory store, in a scratch folder that it removes afterwards."""

import secrets
import shutil
import time
from functools import partial
from pathlib import Path

from catalogctl.audit.doctor.diagnosis import SCRATCH_NAME, Diagnosis, ProbeResult, failure
from catalogctl.model.errors import CatalogError
from catalogctl.model.manifest import EMPTY_BLOB
from catalogctl.model.tags import round_marker
from catalogctl.store.directory import DirectoryRepository
from catalogctl.util.concurrency import gather

_WRITERS, _WRITES_EACH = 4, 5
_RETENTION = "Clean-up jobs must spare this folder, and backups should take it whole. A label needs its old records."


def examine_directory(root: Path) -> Diagnosis:
    scratch = root / f"{SCRATCH_NAME}_{secrets.token_hex(4)}"
    existed = root.exists()
    results: list[ProbeResult] = []
    try:
        for name, check in {"first-push": _first_push, "parallel-writes": _parallel_writes}.items():
            if results and results[0].status == "failed":
                results.append(ProbeResult(name, "skipped", "it needs first-push"))
                continue
            try:
                results.append(ProbeResult(name, "ok", check(scratch)))
            except CatalogError as error:
                results.append(failure(name, error))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    left = [f"the folder {scratch}, which could not be removed"] if scratch.exists() else []
    if not existed and root.exists():
        left.append(f"the folder {root}, which was not there before")
    return Diagnosis(str(scratch), results, left, _RETENTION)


def _first_push(scratch: Path) -> str:
    writer = DirectoryRepository(scratch)
    writer.put_blob(EMPTY_BLOB)
    for manifest in (round_marker("first"), round_marker("second")):
        writer.put_manifest(manifest, "moved")
        if DirectoryRepository(scratch).get_manifest("moved") != manifest:
            raise CatalogError("a tag does not read back as it was written", hint="Use a local disk or a registry.")
    return "a tag can be written, moved and read back"


def _parallel_writes(scratch: Path) -> str:
    def write(writer: int) -> list[str]:
        repository = DirectoryRepository(scratch)
        tags = [f"writer-{writer}-{number}" for number in range(_WRITES_EACH)]
        for tag in tags:
            repository.put_manifest(round_marker(tag), tag)
        return tags

    started = time.monotonic()
    written = {tag for tags in gather(partial(write, writer) for writer in range(_WRITERS)) for tag in tags}
    rate = len(written) / (time.monotonic() - started)
    if lost := written.difference(DirectoryRepository(scratch).tags()):
        message = f"{len(lost)} of {len(written)} parallel writes were lost, so file locks do not work here"
        raise CatalogError(message, hint="Use a local disk or a registry.")
    return f"{_WRITERS} writers on this machine lost nothing, at {rate:,.0f} writes a second"
