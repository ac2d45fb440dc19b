"""The checks of prompts, alone and in their bundles."""

from collections.abc import Callable, Iterable

from catalogctl.lint.finding import Finding
from catalogctl.lint.variables import check_variables
from catalogctl.source.source_file import SourceFile

PROMPT_CHECKS: list[Callable[[SourceFile], Iterable[Finding]]] = [check_variables]
BUNDLE_CHECKS: list[Callable[[SourceFile], Iterable[Finding]]] = []
