"""Describes each lint rule in one sentence, for reports that list their rules."""

RULES = {
    "syntax": "A file cannot be read or parsed, or is past a limit.",
    "schema": "A key or value is unknown, missing or wrong.",
    "missing-reference": "A reference names nothing in the catalog.",
    "pin-mismatch": "A pinned digest is not the digest of what it names.",
    "mutable-reference": "An image or weights are named without a digest.",
    "undeclared-variable": "A prompt uses a variable that it does not declare.",
    "header-setting": "A setting in a prompt's header has no effect.",
    "unknown-helper": "A template calls a helper that only its application defines.",
    "provider": "The provider that will get a tool, schema or setting would refuse it.",
    "secret": "A file holds a credential.",
    "secret-ref": "What is served refers to a secret.",
    "hidden-text": "A file holds characters that a model reads and a reviewer does not see.",
    "unscanned": "A file is compressed, so the secret scan cannot see all of it.",
    "duplicate-id": "Two files of one kind have one id, or releases.yaml names a scope twice.",
    "stray-file": "A file is no source of the catalog.",
}


def summary_of(rule: str) -> str:
    return RULES.get(rule) or f"A finding of the rule {rule}."
