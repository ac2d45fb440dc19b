"""Compiles a prompt's templates with their partials, and checks that they render within the limits."""

import posixpath
import re
from collections.abc import Iterator, Mapping

from catalogctl.model.errors import InvalidInput
from catalogctl.model.parse_yaml_json import decode_text
from catalogctl.source.source_file import SourceFile, SourceProblem
from catalogctl.templates.engine_base import TemplateEngine
from catalogctl.templates.limits import Budget, TemplateError, TemplateLimitError
from catalogctl.templates.renderer import compile_templates

_FOLDER = "prompts"
_FINAL_ROLE = re.compile(r"\{\{ *role [^{}]+\}\}\Z")


def read_templates(
    source: SourceFile, syntax: str, prompty: bool = False, inline: Mapping[str, str] = {}, readable_json: bool = False
) -> None:
    """Fills in the source's outline, or adds a problem. `inline` has the partials that the file itself holds."""
    source.details.syntax = syntax
    if syntax not in ("jinja", "handlebars"):
        return

    def load(name: str) -> str | None:
        return inline[name] if name in inline else _read_partial(source, syntax, name)

    try:
        engine = compile_templates(syntax, [passage.text for passage in source.passages], load, prompty, readable_json)
        source.details.outline = engine.outline
        _check_limits(engine, len(source.passages))
    except TemplateError as error:
        source.problems.append(SourceProblem("syntax", error_at_template(source, error)))
    for warning in source.details.outline.warnings[:100]:
        source.warnings.append(SourceProblem("unknown-helper", error_at_template(source, warning)))


def error_at_template(source: SourceFile, error: TemplateError) -> InvalidInput:
    return source.template_error(error.part, error.line or 1, error.message, error.hint)


def _check_limits(engine: TemplateEngine, count: int) -> None:
    """Renders the templates with made-up values. Those cause all sorts of errors, so only passing a limit counts."""
    names = engine.outline.uses
    trials = [dict.fromkeys(names, sample) for sample in ("x", 1, ["x"])] if names else []
    for values in (*trials, {}):
        budget = Budget()
        for index in range(count):
            try:
                engine.render(index, values, budget)
            except TemplateLimitError as error:
                error.part = index
                raise
            except TemplateError:
                continue


def _read_partial(source: SourceFile, syntax: str, name: str) -> str | None:
    folder, base = posixpath.split(name)
    file = name if syntax == "jinja" else posixpath.join(folder, f"_{base}.prompt")
    for relative in _partial_locations(source, file, anywhere=syntax == "handlebars"):
        if (data := read_if_there(source, relative)) is not None:
            path = source.path_beside(relative)
            source.details.partial_paths[name] = path
            text = decode_text(data, path).rstrip("\n")
            # A Handlebars partial ends in exactly one newline, unless its last tag starts a message.
            return text if syntax == "jinja" or _FINAL_ROLE.search(text[-100:]) else text + "\n"
    return None


def _partial_locations(source: SourceFile, file: str, anywhere: bool) -> Iterator[str]:
    """Yields where to look: beside the prompt, in the folders above it, and for Genkit in any other folder."""
    yield file
    if source.path.startswith(f"{_FOLDER}/"):
        yield from ("../" * up + file for up in range(1, source.path.count("/")))
        others = [path for path in source.tree.files(_FOLDER) if path.endswith(f"/{file}")] if anywhere else []
        if len(others) == 1:
            yield posixpath.relpath(others[0], posixpath.dirname(source.path))


def read_if_there(source: SourceFile, relative: str) -> bytes | None:
    try:
        return source.read_beside(relative)
    except InvalidInput as error:
        if "no such file" in error.message:
            return None
        raise
