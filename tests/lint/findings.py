"""Lints a few files, and picks out the findings of one rule."""

from catalogctl.lint.run import lint
from catalogctl.source.catalog import Catalog
from tests.support.catalog_files import write


def found(folder, files, rule):
    findings = lint(Catalog(write(folder, {"catalog.yaml": "{}", **files})))
    return [each for each in findings if each.rule == rule]


def places(findings):
    return [(each.severity, each.path, each.line) for each in findings]
