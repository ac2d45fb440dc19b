"""Runs every check on each file that is picked, and on all that it takes in."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from catalogctl.lint import agents, picking, prompts, providers, top_files
from catalogctl.lint.excerpts import presentable
from catalogctl.lint.finding import Finding
from catalogctl.lint.hidden_text import check_hidden_escapes, check_hidden_text
from catalogctl.lint.json_schemas import check_json_schemas
from catalogctl.lint.leaks import Leaks
from catalogctl.lint.pinning import check_pinned, check_weight_uri
from catalogctl.lint.reading import reading_findings, referrers
from catalogctl.lint.secret_refs import check_secret_refs
from catalogctl.lint.texts import Text, texts_of
from catalogctl.lint.tools import check_allowlist, check_amounts, check_classified, check_tool_names
from catalogctl.model.errors import InvalidInput
from catalogctl.model.limits import MAX_BUNDLE_BYTES, MAX_FILE_BYTES
from catalogctl.model.member import Member
from catalogctl.source.catalog import Catalog
from catalogctl.source.kinds import KINDS
from catalogctl.source.settings import Settings, settings_of
from catalogctl.source.source_file import SourceFile

# A check also gets files that are invalid, so that one run finds all there is to find.
Check = Callable[[SourceFile], Iterable[Finding]]

_CHECKS: dict[str, list[Check]] = {
    "prompt": [check_json_schemas, check_hidden_escapes, *prompts.PROMPT_CHECKS],
    "schema": [check_json_schemas],
    "model": [check_pinned],
    "toolset": [check_tool_names, check_classified, check_json_schemas, check_amounts, *providers.TOOLSET_CHECKS],
    "serving": [check_pinned, *providers.SERVING_CHECKS],
    "bundle": [
        check_pinned,
        check_weight_uri,
        check_allowlist,
        *agents.BUNDLE_CHECKS,
        *prompts.BUNDLE_CHECKS,
        *providers.BUNDLE_CHECKS,
    ],
}
_MAX_FINDINGS_PER_CHECK = 100


def lint(catalog: Catalog | None, paths: Sequence[Path | str] = (), kind: str | None = None) -> list[Finding]:
    """The findings in catalog.yaml, in the files at or below `paths` (by default all), and in all that they take in.

    `kind` picks among a folder's files, and says what a loose file is.
    """
    picking.check_kind(kind)
    run = _Run(catalog)
    tops = [*run.sources, *top_files.read_others(catalog, run.settings.trust)] if catalog else []
    for path in map(Path, paths or ([catalog.root] if catalog else [])):
        relative = picking.place_in(catalog, path)
        if catalog is None or relative is None:
            run.sources.append(picking.loose_file(catalog, path, kind))
            continue
        picked = [catalog.loader.load(entry) for entry in catalog.loader.under(relative) if kind in (None, entry.kind)]
        picked += [source for source in tops if relative in (".", source.path) and kind is None]
        if not picked and kind and path.is_file():
            picked.append(picking.loose_file(catalog, path, kind))
        run.sources += picked
        run.unserved += picking.passed_over(catalog, relative)
        if not picked:
            hint = "Lint reads the files at the top and the folder of each kind. For any other file, add --kind."
            run.findings.append(Finding("stray-file", "warning", relative, 1, "no source of the catalog is here", hint))
            run.unserved.append(relative)
    return run.finish()


def lint_drafts(catalog: Catalog, bundle_ids: Iterable[str]) -> list[Finding]:
    """The findings in catalog.yaml and in every file that these bundles take in."""
    run = _Run(catalog)
    run.sources += map(catalog.bundle_file, bundle_ids)
    return run.finish()


class _Run:
    def __init__(self, catalog: Catalog | None) -> None:
        self.sources: list[SourceFile] = []
        # The paths of files that nothing reads or publishes, but that Git may hold.
        self.unserved: list[str] = []
        self.findings: list[Finding] = []
        self.settings = Settings()
        self._catalog = catalog
        self._checks = dict(_CHECKS)
        self._texts: dict[str, Text] = {}
        if catalog:
            self.sources.append(source := top_files.read_settings(catalog))
            self.settings = Settings() if source.problems else settings_of(source.document)
            self._checks["catalog"] = [partial(top_files.check_settings, catalog)]
            self._checks["trust"] = [partial(top_files.check_policy, catalog)]
            self._checks["releases"] = [partial(top_files.check_releases, catalog, self.settings)]
        self._leaks = Leaks(self.settings.exceptions)

    def finish(self) -> list[Finding]:
        referrer_of = referrers(self.sources)
        refused = {each for source in filter(_is_too_large, referrer_of) for each in source.closure()}
        for source in referrer_of:
            texts = list(texts_of(source))
            if source.text is None and source.problems:
                texts += self._read(source.path)
            self._add(reading_findings(source, referrer_of, scanned=any(text.path == source.path for text in texts)))
            for text in texts:
                if self._is_new(text):
                    self._add(self._leaks.check(text))
                    self._add(check_hidden_text(text))
            if source.kind in KINDS:
                self._add(check_secret_refs(source, texts))
            for check in () if source in refused else self._checks.get(source.kind, ()):
                self._add(check(source))
        for text in (text for path in self.unserved if path not in self._texts for text in self._read(path)):
            self._texts[text.path] = text
            self.findings += [replace(each, severity="warning") for each in _capped(self._leaks.check(text))]
        ordered = sorted(dict.fromkeys(self.findings), key=lambda each: (each.path, each.line, each.rule, each.message))
        return list(presentable(ordered, self._texts, self._leaks))

    def _is_new(self, text: Text) -> bool:
        """A partial may come several times, and also as a source of its own, which knows its escapes."""
        known = self._texts.get(text.path)
        if known is None or (text.rewritten and not known.rewritten):
            self._texts[text.path] = text
        return self._texts[text.path] is text

    def _add(self, findings: Iterable[Finding]) -> None:
        self.findings += _capped(each for each in findings if each.fingerprint not in self.settings.exceptions)

    def _read(self, path: str) -> Iterator[Text]:
        with suppress(InvalidInput):
            if self._catalog and len(data := self._catalog.loader.tree.read(path)) <= MAX_FILE_BYTES:
                yield Text.of(path, data)


def _is_too_large(source: SourceFile) -> bool:
    """Such a file has been refused. Checking it and its members further would hold one more copy of them all."""
    members = {each.value for each in source.targets.values() if isinstance(each.value, Member) and source.problems}
    return sum(len(member.content) for member in members) > MAX_BUNDLE_BYTES


def _capped(findings: Iterable[Finding]) -> list[Finding]:
    """Errors are counted apart from warnings, so that a flood of warnings neither hides an error nor becomes one."""
    kept: dict[str, list[Finding]] = {"error": [], "warning": []}
    for finding in findings:
        if len(alike := kept[finding.severity]) < _MAX_FINDINGS_PER_CHECK:
            alike.append(finding)
        elif len(alike) == _MAX_FINDINGS_PER_CHECK:
            message = f"more findings follow; a check lists {_MAX_FINDINGS_PER_CHECK} a file"
            alike.append(replace(finding, message=message, hint="Fix the ones above.", fingerprint=None))
            if finding.severity == "error":
                break
    return kept["error"] + kept["warning"]
