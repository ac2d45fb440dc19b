"""Writes lint findings as GitHub Actions workflow commands, which become annotations in a pull request."""

from collections.abc import Sequence

from catalogctl.cli.terminal import visible
from catalogctl.lint.finding import Finding


def github_annotations(findings: Sequence[Finding]) -> str:
    return "".join(
        f"::{finding.severity} file={_property(finding.path)},line={finding.line},title={_property(finding.rule)}::"
        f"{'%0A'.join(_data(part) for part in (finding.message, finding.hint) if part)}\n"
        for finding in findings
    )


def _data(text: str) -> str:
    # `visible` leaves no line break. The runner also reads the older form `##[command]`, anywhere in a line.
    return visible(text).replace("%", "%25").replace("##[", "##\\[")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
