"""Checks the trust policy as a reader loads it, and its trusted root as far as a keyless signature would."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from catalogctl.fetch.policy_file import inspect_policy
from catalogctl.model.document import Document
from catalogctl.model.errors import InvalidInput


def policy_problems(document: Document, folder: Path) -> Iterator[InvalidInput]:
    policy, problems = inspect_policy(document, folder)
    yield from problems
    if policy.trusted_root and find_spec("sigstore"):
        from catalogctl.verify.certificates import check_root_is_usable

        try:
            check_root_is_usable(policy.trusted_root, document.path)
        except InvalidInput as error:
            yield InvalidInput(error.message, path=document.path, line=document.line(("trustedRoot",)), hint=error.hint)
