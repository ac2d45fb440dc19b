"""Runs lint: selects the files at the given paths, and runs every check on them and on all that they reference."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from catalogctl.lint.checks import prompts, providers, references, root_files, toolsets
from catalogctl.lint.checks.engine import check_engine_args
from catalogctl.lint.checks.hidden_text import check_hidden_escapes, check_hidden_text
from catalogctl.lint.checks.json_schemas import check_json_schemas
from catalogctl.lint.checks.secret_references import check_secret_refs
from catalogctl.lint.checks.template_tags import check_template_tags
from catalogctl.lint.excerpts import with_excerpts
from catalogctl.lint.finding import Finding
from catalogctl.lint.scanned_text import ScannedText, texts_of
from catalogctl.lint.secret_findings import SecretCheck
from catalogctl.model.errors import InvalidInput, NotFound, UsageError
from catalogctl.model.limits import MAX_BUNDLE_BYTES, MAX_FILE_BYTES
from catalogctl.model.member import Member
from catalogctl.source.catalog import SETTINGS_FILE, Catalog, CatalogSettings, settings_of
from catalogctl.source.file_kinds import KINDS
from catalogctl.source.file_tree import read_file
from catalogctl.source.find_sources import check_kind, loose_file
from catalogctl.source.source_file import SourceFile, SourceProblem

# The checks of each kind of file. They also get files that are invalid, so that one run finds all there is to find.
_CHECKS: dict[str, list[Callable[[SourceFile], Iterable[Finding]]]] = {
    "prompt": [
        check_json_schemas,
        check_hidden_escapes,
        prompts.check_variables,
        check_template_tags,
        prompts.check_defaults,
        prompts.check_line_lengths,
        prompts.check_unbundled_header,
    ],
    "schema": [check_json_schemas],
    "model": [references.check_pinned],
    "toolset": [
        toolsets.check_tool_names,
        toolsets.check_classified,
        check_json_schemas,
        toolsets.check_amounts,
        toolsets.check_approvals,
        toolsets.check_builtin_roles,
        providers.check_toolset,
    ],
    "serving": [references.check_pinned, providers.check_sampling, providers.check_options, check_engine_args],
    "bundle": [
        references.check_pinned,
        references.check_weight_uri,
        toolsets.check_allowlist,
        references.check_named_tools,
        toolsets.check_example_calls,
        references.check_chat_templates,
        prompts.check_headers,
        providers.check_bundle,
    ],
}
_MAX_FINDINGS_PER_CHECK = 100


def lint(catalog: Catalog | None, paths: Sequence[Path | str] = (), kind: str | None = None) -> list[Finding]:
    """Returns the findings in catalog.yaml, in the files at or below `paths`, and in all that they reference.

    With no `paths`, it lints the whole catalog. `kind` selects among a folder's files, and says what a file outside the
    catalog is.
    """
    check_kind(kind)
    run = _LintRun(catalog)
    at_root = [*run.sources, *root_files.read_policy_and_releases(catalog, run.settings.trust)] if catalog else []
    if catalog and not paths:
        paths = [catalog.root]
    for path in map(Path, paths):
        relative = _relative_path(catalog, path)
        if catalog is None or relative is None:
            run.sources.append(_loose_file(catalog, path, kind))
            continue
        picked = [catalog.loader.load(entry) for entry in catalog.loader.under(relative) if kind in (None, entry.kind)]
        picked += [source for source in at_root if relative in (".", source.path) and kind is None]
        if not picked and kind and path.is_file():
            picked.append(_loose_file(catalog, path, kind))
        run.sources += picked
        run.unpublished += _ignored_files(catalog, relative, {source.path for source in picked})
        if not picked and _is_passed_over(catalog, relative):
            run.unpublished.append(relative)
        elif not picked:
            hint = "Lint reads the files at the top and the folder of each kind. For any other file, add --kind."
            run.findings.append(Finding("stray-file", "warning", relative, 1, "no source of the catalog is here", hint))
            run.unpublished.append(relative)
    return run.finish()


def lint_drafts(catalog: Catalog, bundle_ids: Iterable[str]) -> list[Finding]:
    """Returns the findings in catalog.yaml and in every file that these bundles reference."""
    run = _LintRun(catalog)
    run.sources += map(catalog.bundle_file, bundle_ids)
    return run.finish()


def _relative_path(catalog: Catalog | None, path: Path) -> str | None:
    """Returns `path` relative to the catalog, or None for a file that is in no catalog."""
    if not os.path.lexists(path):
        raise NotFound("there is no such file or folder", place=str(path), hint="Check the path.")
    relative = catalog.relative(path) if catalog else None
    if relative is None and (path.is_dir() or Catalog.find(path.parent)):
        message = f"this is outside the catalog {catalog.root}" if catalog else "this folder is not in a catalog"
        raise UsageError(message, place=str(path), hint="Name its catalog with -C, or name loose files one by one.")
    return relative


def _loose_file(catalog: Catalog | None, path: Path, kind: str | None) -> SourceFile:
    """Loads a file from outside the kinds' folders, and looks its references up in `catalog`."""
    if catalog and Path.cwd() != catalog.root:
        path = path.parent.resolve() / path.name
    try:
        return loose_file(catalog, path, kind)
    except InvalidInput as error:
        source = SourceFile(kind or "", "", str(path), problems=[SourceProblem("syntax", error)])
        with suppress(InvalidInput):
            source.text = ScannedText.of(source.path, read_file(path, source.path)).content
        return source


def _is_passed_over(catalog: Catalog, relative: str) -> bool:
    return any(entry.path == relative for kind in KINDS for entry in catalog.loader.passed_over(kind))


def _ignored_files(catalog: Catalog, relative: str, picked: set[str]) -> Iterator[str]:
    """Yields the files in the kinds' folders that are not read as sources, such as hidden files and backups."""
    for name, kind in KINDS.items():
        if relative.partition("/")[0] not in (".", kind.folder) or (catalog.root / kind.folder).is_symlink():
            continue
        listed = picked if name == "config" else {entry.path for entry in catalog.loader.entries(name)}
        for folder, folders, files in os.walk(catalog.root / (kind.folder if relative == "." else relative)):
            folders[:] = [each for each in folders if not each.startswith(".")]
            prefix = Path(folder).relative_to(catalog.root).as_posix()
            paths = (f"{prefix}/{file}" for file in files)
            yield from (path for path in paths if path not in listed)


class _LintRun:
    """Collects the files of one run, and then checks them."""

    def __init__(self, catalog: Catalog | None) -> None:
        self.sources: list[SourceFile] = []
        # The paths of files that nothing reads or publishes, but that Git may hold.
        self.unpublished: list[str] = []
        self.findings: list[Finding] = []
        self.settings = CatalogSettings()
        self._catalog = catalog
        self._checks = dict(_CHECKS)
        self._texts: dict[str, ScannedText] = {}
        if catalog:
            source = root_files.read_root_file(catalog, "catalog", SETTINGS_FILE)
            self.sources.append(source)
            self.settings = CatalogSettings() if source.problems else settings_of(source.document)
            self._checks["catalog"] = [partial(root_files.check_settings, catalog)]
            self._checks["trust"] = [partial(root_files.check_policy, catalog)]
            self._checks["releases"] = [partial(root_files.check_releases, catalog, self.settings)]
        self._secrets = SecretCheck(self.settings.exceptions)

    def finish(self) -> list[Finding]:
        """Checks the collected files, and returns the findings in the order of their paths and lines."""
        chains = references.reference_chains(self.sources)
        too_large = {each for source in filter(_is_too_large, chains) for each in source.closure()}
        for source, chain in chains.items():
            texts = list(texts_of(source))
            if source.text is None and source.problems:
                texts += self._read(source.path)
            self._add(_load_findings(source, chain, scanned=any(text.path == source.path for text in texts)))
            for text in texts:
                if self._is_new(text):
                    self._add(self._secrets.check(text))
                    self._add(check_hidden_text(text))
            if source.kind in KINDS:
                self._add(check_secret_refs(source, texts))
            if source not in too_large:
                for check in self._checks.get(source.kind, ()):
                    self._add(check(source))
        for path in self.unpublished:
            if path not in self._texts:
                for text in self._read(path):
                    self._texts[path] = text
                    self.findings += [replace(each, severity="warning") for each in _capped(self._secrets.check(text))]
        ordered = sorted(dict.fromkeys(self.findings), key=lambda each: (each.path, each.line, each.rule, each.message))
        return list(with_excerpts(ordered, self._texts, self._secrets))

    def _is_new(self, text: ScannedText) -> bool:
        """Records `text`, and returns whether it still needs a scan.

        A partial is scanned once, however many prompts include it. It is scanned again when it comes as a source file
        of its own, since only then are its escapes known.
        """
        known = self._texts.get(text.path)
        if known is None or (text.rewritten and not known.rewritten):
            self._texts[text.path] = text
        return self._texts[text.path] is text

    def _add(self, findings: Iterable[Finding]) -> None:
        self.findings += _capped(each for each in findings if each.fingerprint not in self.settings.exceptions)

    def _read(self, path: str) -> Iterator[ScannedText]:
        with suppress(InvalidInput):
            if self._catalog and len(data := self._catalog.loader.tree.read(path)) <= MAX_FILE_BYTES:
                yield ScannedText.of(path, data)


def _is_too_large(source: SourceFile) -> bool:
    """Returns whether loading refused the file for its size. Checking it would copy all its members once more."""
    members = {each.value for each in source.targets.values() if isinstance(each.value, Member) and source.problems}
    return sum(len(member.content) for member in members) > MAX_BUNDLE_BYTES


def _capped(findings: Iterable[Finding]) -> list[Finding]:
    """Returns the findings up to a limit. Errors are counted apart, so that a flood of warnings cannot hide one."""
    kept: dict[str, list[Finding]] = {"error": [], "warning": []}
    for finding in findings:
        alike = kept[finding.severity]
        if len(alike) < _MAX_FINDINGS_PER_CHECK:
            alike.append(finding)
        elif len(alike) == _MAX_FINDINGS_PER_CHECK:
            message = f"more findings follow; a check lists {_MAX_FINDINGS_PER_CHECK} a file"
            alike.append(replace(finding, message=message, hint="Fix the ones above.", fingerprint=None))
            if finding.severity == "error":
                break
    return kept["error"] + kept["warning"]


def _load_findings(source: SourceFile, chain: str, scanned: bool) -> Iterator[Finding]:
    """Yields the problems and warnings from loading a file. `scanned` says whether its text was readable."""
    is_referenced = chain != f"{source.kind} {source.id}"
    covered = toolsets.messages_replaced_by_unclassified(source) if source.kind == "toolset" and source.problems else ()
    for rule, error in source.problems:
        finding = Finding.of(rule, error)
        if rule == "missing-reference" and is_referenced:
            yield replace(finding, message=f"{finding.message}, needed by {chain}")
        elif rule == "syntax" and not scanned:
            yield replace(finding, message=f"{finding.message}, so it was not scanned for secrets")
        elif finding.message not in covered:
            yield finding
    for rule, error in source.warnings:
        yield Finding.of(rule, error, "warning")
