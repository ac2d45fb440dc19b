"""Reports the secrets in a file as findings, and remembers their values so that no output shows one."""

from collections.abc import Container, Iterator

from catalogctl.lint.finding import Finding, exception_hint
from catalogctl.lint.scanned_text import LineCounter, ScannedText, texts_of
from catalogctl.lint.secrets.scan import TextSpan, find_up_to, masked
from catalogctl.lint.secrets.secret import Secret
from catalogctl.model.errors import InvalidInput
from catalogctl.source.source_file import SourceFile

# The fingerprint of a value that could be guessed is slow on purpose.
_MAX_SLOW_FINGERPRINTS = 30
_MAX_SECRETS_A_FILE = 2_000
_INDEXED_LENGTH = 4
_REMOVE = "Remove it and revoke it."


class SecretCheck:
    """Scans the files of one lint run for secrets. `exceptions` are the fingerprints that are allowed."""

    def __init__(self, exceptions: Container[str]) -> None:
        self._exceptions = exceptions
        self._slow: set[bytes] = set()
        # The lengths of the secrets found so far, by their first characters.
        self._lengths: dict[str, set[int]] = {}
        self._values: set[str] = set()
        self._complete = True
        # The places of each file's secrets. None means that some are unknown, so no line of the file may be shown.
        self.spans: dict[str, list[TextSpan] | None] = {}

    def check(self, text: ScannedText) -> Iterator[Finding]:
        """Scans the text with its comments, the strings that escapes or folding could disguise, and the path."""
        self._complete = True
        written = self._scan(text.content)
        seen = {secret.identity for _, _, secret in written}
        decoded = [hit for hit in self._scan_decoded(text) if hit[2].identity not in seen]
        named = [(1, 0, secret) for _, _, secret in self._scan(text.path)]
        if written or decoded:
            self.spans[text.path] = None if decoded else [(secret.start, secret.end) for _, _, secret in written]
        if not self._complete:
            self.spans[text.path] = None
            message = f"the scan stopped at the limit of {_MAX_SECRETS_A_FILE:,} possible secrets a file"
            yield Finding("secret", "error", text.path, 1, message, "Remove them, or split the file.")
        if text.packed:
            message = "the file is compressed, so the secret scan cannot see all that is in it"
            yield Finding("unscanned", "warning", text.path, 1, message, "Check it yourself, or add it unpacked.")
        for subject, hits in (("this looks like", written + decoded), ("the file's name holds", named)):
            for line, column, secret in hits:
                fingerprint = self._fingerprint(secret)
                if fingerprint is None:
                    hint = f"{_REMOVE} This run found too many passwords to fingerprint each; fix some, and lint again."
                elif fingerprint in self._exceptions:
                    continue
                else:
                    hint = f"{_REMOVE} If it is no secret, {exception_hint(fingerprint)}"
                message = f"{subject} {secret.kind}"
                yield Finding("secret", "error", text.path, line, message, hint, fingerprint=fingerprint, column=column)

    def known_in(self, text: str) -> list[TextSpan]:
        """Returns where `text` holds a secret that `check` has found, even if nothing here calls it one."""
        if not self._values:
            return []
        return [
            (start, start + length)
            for start in range(len(text))
            for length in self._lengths.get(text[start : start + _INDEXED_LENGTH], ())
            if text[start : start + length] in self._values
        ]

    def mask(self, text: str) -> str:
        return masked(text, self.known_in(text))

    def _fingerprint(self, secret: Secret) -> str | None:
        """Returns the secret's fingerprint, or None once the run has made too many of the slow kind."""
        if secret.guessable and secret.identity not in self._slow:
            if len(self._slow) >= _MAX_SLOW_FINGERPRINTS:
                return None
            if secret.fingerprint not in self._exceptions:
                self._slow.add(secret.identity)
        return secret.fingerprint

    def _scan_decoded(self, text: ScannedText) -> list[tuple[int, int, Secret]]:
        strings, source_lines = [], []
        for key, string, line in text.rewritten:
            # The key is scanned too, since it may be what marks the string as a password.
            strings.append(string if key is None or "\n" in string.strip() else f"{key}: {string}")
            source_lines += [line] * (strings[-1].count("\n") + 1)
        return [(source_lines[line - 1], 0, secret) for line, _, secret in self._scan("\n".join(strings))]

    def _scan(self, text: str) -> list[tuple[int, int, Secret]]:
        """Returns the line, column and description of each secret in `text`, and remembers its value."""
        secrets, complete = find_up_to(text, _MAX_SECRETS_A_FILE)
        self._complete &= complete
        lines = LineCounter(text)
        for secret in secrets:
            value = text[secret.start : secret.end]
            self._values.add(value)
            self._lengths.setdefault(value[:_INDEXED_LENGTH], set()).add(len(value))
        return [(*lines.at(secret.start), secret) for secret in secrets]


def refuse_secrets(source: SourceFile, exceptions: Container[str]) -> None:
    """Raises `InvalidInput` if `source` or a file that it references holds a secret, before a command prints it."""
    secrets = SecretCheck(exceptions)
    texts = (text for each in source.closure() for text in texts_of(each))
    for text in texts:
        for finding in secrets.check(text):
            if finding.severity == "error":
                raise InvalidInput(finding.message, path=secrets.mask(text.path), line=finding.line, hint=finding.hint)
