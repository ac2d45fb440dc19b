"""Checks the arguments that a serving config passes to a self-hosted engine."""

from collections.abc import Iterator

from catalogctl.lint.finding import Finding
from catalogctl.model.engine_args import refused_arguments
from catalogctl.source.source_file import SourceFile

_ARGS = ("spec", "engine", "args")


def check_engine_args(serving: SourceFile) -> Iterator[Finding]:
    args = serving.document.get(*_ARGS)
    for refused in refused_arguments([str(word) for word in args] if isinstance(args, list) else ()):
        error = serving.error((*_ARGS, refused.position), f"in engine.args, {refused.cause}", refused.hint)
        yield Finding.of("schema", error)
