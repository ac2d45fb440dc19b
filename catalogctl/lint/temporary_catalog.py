"""Lints a bundle that no catalog holds, such as an operator's edit, by writing it to a temporary catalog."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from catalogctl.lint.run import lint_drafts
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import InvalidInput
from catalogctl.source.catalog import SETTINGS_FILE, Catalog
from catalogctl.source.write_bundle import bundle_files


@contextmanager
def catalog_of(files: Mapping[str, bytes], exceptions: Mapping[str, str]) -> Iterator[Catalog]:
    """Yields a temporary catalog of these files. `exceptions` maps fingerprints to reasons, as in catalog.yaml."""
    listed = [{"fingerprint": fingerprint, "reason": reason} for fingerprint, reason in exceptions.items()]
    with TemporaryDirectory(prefix="catalogctl-") as folder:
        for name, data in {**files, SETTINGS_FILE: json.dumps({"lint": {"exceptions": listed}}).encode()}.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(data)
        yield Catalog(Path(folder))


def require_clean(bundle: Bundle, exceptions: Mapping[str, str]) -> None:
    """Raises `InvalidInput` for the first error that lint finds in the bundle."""
    with catalog_of(bundle_files(bundle), exceptions) as catalog:
        findings = lint_drafts(catalog, [bundle.product])
    for finding in findings:
        if finding.severity == "error":
            message = f"with the operators' versions, {finding.message}"
            raise InvalidInput(message, path=finding.path, line=finding.line, hint=finding.hint)
