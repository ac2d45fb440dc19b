"""Checks that a prompt declares each variable that it uses, and that defaults fit their types."""

from collections.abc import Iterator

from catalogctl.lint.finding import Finding
from catalogctl.model.definitions import Prompt
from catalogctl.model.document import shown
from catalogctl.model.errors import InvalidInput
from catalogctl.model.validation import suggestion
from catalogctl.source.prompt_formats.reading import error_in, reading_of
from catalogctl.source.source_file import SourceFile
from catalogctl.templates.engine import Use
from catalogctl.templates.placeholders import find_placeholders
from catalogctl.templates.variables import Variable

_HINTS = {
    "error": "List it under variables, or set syntax: literal if the braces are text.",
    "warning": "Add it to input.schema.",
}


def check_variables(source: SourceFile) -> Iterator[Finding]:
    reading = reading_of(source)
    if reading.undeclared is None:
        return
    for name, part, line in _uses(source):
        if name not in reading.declared and name not in reading.outline.doubtful:
            hint = suggestion(name, reading.declared) or _HINTS[reading.undeclared]
            error = error_in(source, part, line, f"the variable {shown(name)} is not declared", hint)
            yield Finding.of("undeclared-variable", error, reading.undeclared)


def check_defaults(source: SourceFile) -> Iterator[Finding]:
    if source.value is None or not isinstance(prompt := source.member().definition, Prompt):
        return
    for name, schema in prompt.variables.items():
        try:
            fits = Variable(name, schema, False).fits if "default" in schema else None
        except InvalidInput:  # The check of schemas says why.
            continue
        if fits and not fits(schema["default"]):
            at = ("variables", name, "default") if source.document.get("variables") else ("input", "default", name)
            error = source.error(at, f"the default of {shown(name)} does not fit its schema", "Correct one of the two.")
            yield Finding.of("schema", error, reading_of(source).undeclared or "warning")


def _uses(source: SourceFile) -> Iterator[Use]:
    reading = reading_of(source)
    yield from reading.outline.uses.values()
    for index, (text, _) in enumerate(source.passages if reading.syntax == "plain" else ()):
        line, position = 1, 0
        for name, start, _end in find_placeholders(text, reading.declared):
            line, position = line + text.count("\n", position, start), start
            yield Use(name, index, line)
