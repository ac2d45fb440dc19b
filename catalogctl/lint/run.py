"""Picks the files to lint, and runs every check on each."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from catalogctl.lint import top_files
from catalogctl.lint.finding import Finding
from catalogctl.lint.json_schemas import check_json_schemas
from catalogctl.lint.leaks import Leaks
from catalogctl.lint.pinning import check_pinned, check_weight_uri
from catalogctl.lint.tools import check_allowlist, check_amounts, check_tool_names
from catalogctl.lint.variables import check_variables
from catalogctl.model.errors import NotFound, UsageError
from catalogctl.source.catalog import Catalog
from catalogctl.source.settings import Settings, settings_of
from catalogctl.source.source_file import SourceFile

# A check also gets files that are invalid, so that one run finds all there is to find.
Check = Callable[[SourceFile], Iterable[Finding]]

_CHECKS: dict[str, list[Check]] = {
    "prompt": [check_variables, check_json_schemas],
    "schema": [check_json_schemas],
    "model": [check_pinned],
    "toolset": [check_tool_names, check_json_schemas, check_amounts],
    "serving": [check_pinned],
    "bundle": [check_pinned, check_weight_uri, check_allowlist],
}
_MAX_FINDINGS_PER_CHECK = 100


def lint(catalog: Catalog, paths: Sequence[Path | str] = ()) -> list[Finding]:
    """The findings in catalog.yaml, in the files at or below `paths` (by default all), and in all that they take in."""
    settings_file, settings = _settings(catalog)
    others = top_files.read_others(catalog, settings.trust)
    sources, findings = [settings_file], []
    for path in map(Path, paths or [catalog.root]):
        relative = _relative(catalog, path)
        picked = [catalog.loader.load(entry) for entry in catalog.loader.under(relative)]
        picked += [source for source in (settings_file, *others) if relative in (".", source.path)]
        sources += picked
        if not picked:
            hint = "Lint reads catalog.yaml, the trust policy, releases.yaml and the folder of each kind."
            findings.append(Finding("stray-file", "warning", relative, 1, "no source of the catalog is here", hint))
    return _check(catalog, settings, sources, findings)


def lint_drafts(catalog: Catalog, bundle_ids: Iterable[str]) -> list[Finding]:
    """The findings in catalog.yaml and in every file that these bundles take in."""
    settings_file, settings = _settings(catalog)
    return _check(catalog, settings, [settings_file, *map(catalog.bundle_file, bundle_ids)], [])


def _settings(catalog: Catalog) -> tuple[SourceFile, Settings]:
    source = top_files.read_settings(catalog)
    return source, Settings() if source.problems else settings_of(source.document)


def _relative(catalog: Catalog, path: Path) -> str:
    if not os.path.lexists(path):
        raise NotFound("there is no such file or folder", place=str(path), hint="Check the path.")
    relative = catalog.relative(path)
    if relative is None:
        raise UsageError(
            f"this is outside the catalog {catalog.root}", place=str(path), hint="Name its catalog with -C."
        )
    return relative


def _check(catalog: Catalog, settings: Settings, sources: list[SourceFile], findings: list[Finding]) -> list[Finding]:
    leaks = Leaks(settings.exceptions)
    checks = _CHECKS | {
        "catalog": [partial(top_files.check_settings, catalog)],
        "trust": [partial(top_files.check_policy, catalog)],
    }
    for source in dict.fromkeys(each for picked in sources for each in picked.closure()):
        for check in (_reading_problems, leaks.check, *checks.get(source.kind, ())):
            findings += _capped(check(source))
    unique = set(map(leaks.masked, findings))
    return sorted(unique, key=lambda each: (each.path, each.line, each.rule, each.message, each.hint or ""))


def _reading_problems(source: SourceFile) -> Iterator[Finding]:
    return (Finding.of(rule, error) for rule, error in source.problems)


def _capped(findings: Iterable[Finding]) -> list[Finding]:
    kept = list(islice(findings, _MAX_FINDINGS_PER_CHECK + 1))
    if len(kept) > _MAX_FINDINGS_PER_CHECK:
        # An error, because one may be among those that are left out.
        message = f"more findings follow; a check lists {_MAX_FINDINGS_PER_CHECK} a file"
        kept[-1] = replace(kept[-1], severity="error", message=message, hint="Fix the ones above.", fingerprint=None)
    return kept
