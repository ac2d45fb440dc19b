"""Turns the scanner's hits into findings, and keeps their values out of all other findings."""

from collections.abc import Container, Iterator
from dataclasses import replace

from catalogctl.lint.finding import Finding
from catalogctl.lint.secrets.scan import find_secrets
from catalogctl.lint.secrets.secret import Secret
from catalogctl.source.source_file import SourceFile


class Leaks:
    def __init__(self, exceptions: Container[str]) -> None:
        self._exceptions = exceptions
        self._values: set[str] = set()

    def check(self, source: SourceFile) -> Iterator[Finding]:
        """Scans the text with its comments, then the strings that escapes or folding could hide a secret in."""
        written = list(self._scan(source.text or ""))
        reported = [(line, secret) for line, secret in written if secret.fingerprint not in self._exceptions]
        fingerprints, lines = {secret.fingerprint for _, secret in written}, {line for line, _ in reported}

        decoded: list[str] = []
        source_lines = []
        for key, text, line in source.document.rewritten:
            # With its key, which may be what marks a string as a password.
            decoded.append(text if key is None or "\n" in text else f"{key}: {text}")
            source_lines += [line] * (decoded[-1].count("\n") + 1)
        for number, secret in self._scan("\n".join(decoded)):
            line = source_lines[number - 1]
            if line not in lines and not (secret.fingerprint in fingerprints or secret.fingerprint in self._exceptions):
                reported.append((line, secret))

        for line, secret in reported:
            hint = (
                "Remove it and revoke it. If it is no secret, add the fingerprint "
                f"{secret.fingerprint} with a reason under lint.exceptions in catalog.yaml."
            )
            yield Finding(
                "secret", "error", source.path, line, f"this looks like {secret.kind}", hint, secret.fingerprint
            )

    def masked(self, finding: Finding) -> Finding:
        """`finding` without any value that `check` has seen."""
        if finding.rule == "secret":
            return finding
        return replace(finding, message=self._mask(finding.message), hint=finding.hint and self._mask(finding.hint))

    def _mask(self, text: str) -> str:
        for value in sorted((value for value in self._values if value in text), key=len, reverse=True):
            text = text.replace(value, "[secret]")
        return text

    def _scan(self, text: str) -> Iterator[tuple[int, Secret]]:
        line, position = 1, 0
        for secret in find_secrets(text) if text else ():
            line, position = line + text.count("\n", position, secret.start), secret.start
            if secret.fingerprint not in self._exceptions:
                self._values.add(text[secret.start : secret.end])
            yield line, secret
