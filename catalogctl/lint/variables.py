"""Checks that a prompt declares each of its placeholders."""

from collections.abc import Iterator

from catalogctl.lint.finding import Finding
from catalogctl.model.document import shown
from catalogctl.model.template import find_placeholders
from catalogctl.model.validation import suggestion
from catalogctl.source.prompts import declared_variables
from catalogctl.source.source_file import SourceFile

_HINT = "List it under variables in the front matter, or set syntax: literal if the braces are text."


def check_variables(source: SourceFile) -> Iterator[Finding]:
    if source.document.get("syntax") not in (None, "plain"):
        return
    declared = declared_variables(source.document)
    for text, line in source.passages:
        position = 0
        for name, start, _ in find_placeholders(text, declared):
            if name not in declared:
                line, position = line + text.count("\n", position, start), start
                message = f"the variable {shown(name)} is not declared"
                hint = suggestion(name, declared) or _HINT
                yield Finding("undeclared-variable", "error", source.path, line, message, hint)
