"""Turns the scanner's hits into findings, and keeps their values out of all other findings."""

from collections.abc import Container, Iterator
from dataclasses import replace

from catalogctl.lint.finding import Finding
from catalogctl.lint.secrets.scan import find_secrets
from catalogctl.lint.secrets.secret import Secret
from catalogctl.source.source_file import SourceFile

_Hit = tuple[int, Secret]


class Leaks:
    def __init__(self, exceptions: Container[str]) -> None:
        self._exceptions = exceptions
        self._values: set[str] = set()

    def check(self, source: SourceFile) -> Iterator[Finding]:
        """Scans the text with its comments, then the strings in which escapes or folding could hide a secret."""
        written, decoded = self._scan(source.text or ""), self._scan_decoded(source)
        seen = set()
        for line, secret in written:
            seen.add(secret.fingerprint)
            if secret.fingerprint not in self._exceptions:
                yield _finding(source, line, secret)
        for line, secret in decoded:
            if secret.fingerprint not in seen and secret.fingerprint not in self._exceptions:
                yield _finding(source, line, secret)

    def masked(self, finding: Finding) -> Finding:
        """`finding` without any value that `check` has seen."""
        if finding.rule == "secret":
            return finding
        return replace(finding, message=self._mask(finding.message), hint=finding.hint and self._mask(finding.hint))

    def _mask(self, text: str) -> str:
        for value in sorted((value for value in self._values if value in text), key=len, reverse=True):
            text = text.replace(value, "[secret]")
        return text

    def _scan_decoded(self, source: SourceFile) -> list[_Hit]:
        strings, source_lines = [], []
        for key, text, line in source.document.rewritten:
            # With its key, which may be what marks a string as a password.
            strings.append(text if key is None or "\n" in text.strip() else f"{key}: {text}")
            source_lines += [line] * (strings[-1].count("\n") + 1)
        return [(source_lines[line - 1], secret) for line, secret in self._scan("\n".join(strings))]

    def _scan(self, text: str) -> list[_Hit]:
        hits, line, position = [], 1, 0
        for secret in find_secrets(text) if text else ():
            line, position = line + text.count("\n", position, secret.start), secret.start
            self._values.add(text[secret.start : secret.end])
            hits.append((line, secret))
        return hits


def _finding(source: SourceFile, line: int, secret: Secret) -> Finding:
    hint = (
        "Remove it and revoke it. If it is no secret, add "
        f'{{fingerprint: "{secret.fingerprint}", reason: WHY}} to lint.exceptions in catalog.yaml.'
    )
    return Finding("secret", "error", source.path, line, f"this looks like {secret.kind}", hint, secret.fingerprint)
