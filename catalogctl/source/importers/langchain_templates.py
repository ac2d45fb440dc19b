"""Rewrites LangChain's f-string, Mustache and Jinja templates in one syntax of the catalog, with the same result."""

import re
from collections.abc import Sequence
from string import Formatter
from typing import Literal, NamedTuple

from catalogctl.source.importers.notes import Notes, safe_list
from catalogctl.source.importers.schema_repair import NotImportable
from catalogctl.templates.variables import find_placeholders, is_variable_name

Syntax = Literal["plain", "jinja", "handlebars"]

_MUSTACHE_VARIABLE = re.compile(r"\{\{\{\s*([\w-]+)\s*\}\}\}|\{\{&?\s*([\w-]+)\s*\}\}")
_ESCAPED_VARIABLE = re.compile(r"(?<!\{)\{\{\s*[\w.]")
_JINJA_OPENER = re.compile(r"\{(?=[{%#]|\Z)")


class LangChainTemplate(NamedTuple):
    text: str
    # This is f-string, mustache or jinja2. It is "literal" for a message that is no template.
    format: str


class _Piece(NamedTuple):
    """Fixed text, and the variable that follows it, if any."""

    text: str
    variable: str | None


def in_one_syntax(templates: Sequence[LangChainTemplate], notes: Notes) -> tuple[Syntax, list[str]]:
    """Returns the simplest syntax that can hold all of a prompt's templates, and each of them in it."""
    if any(each.format == "mustache" and _ESCAPED_VARIABLE.search(each.text) for each in templates):
        notes.changed("values now go in as they are, where LangChain's Mustache escaped them for HTML")
    parsed = [_pieces(each, notes) for each in templates]
    with_logic = {each.format for each, pieces in zip(templates, parsed, strict=True) if pieces is None}
    syntax: Syntax = "handlebars" if "mustache" in with_logic else "jinja"
    if len(with_logic) > 1:
        raise NotImportable("it has both Jinja and Mustache sections, and a prompt has one syntax")
    if not with_logic and all(_fits_plain(pieces or []) for pieces in parsed):
        syntax = "plain"
    texts = []
    for template, pieces in zip(templates, parsed, strict=True):
        if pieces is not None:
            texts.append(_written(pieces, syntax))
        elif syntax == "jinja":
            texts.append(template.text.removesuffix("\n"))  # LangChain's Jinja drops the last line break.
        else:
            texts.append(template.text)
    return syntax, texts


def _pieces(template: LangChainTemplate, notes: Notes) -> list[_Piece] | None:
    """Cuts a template at its variables. Returns None for one with logic, which must stay in its own language."""
    text = template.text
    if template.format == "literal":
        return [_Piece(text, None)]
    if template.format == "f-string":
        return _f_string_pieces(text, notes)
    if template.format == "jinja2":
        return None
    if template.format != "mustache":
        raise NotImportable(f"its template format, {safe_list([template.format])}, is not f-string, mustache or jinja2")
    pieces, position = [], 0
    for match in _MUSTACHE_VARIABLE.finditer(text):
        pieces.append(_Piece(text[position : match.start()], match[1] or match[2]))
        position = match.end()
    pieces.append(_Piece(text[position:], None))
    return None if any("{{" in piece.text for piece in pieces) else pieces


def _f_string_pieces(text: str, notes: Notes) -> list[_Piece]:
    try:
        fields = list(Formatter().parse(text))
    except ValueError:
        raise NotImportable("its f-string has a brace that is not closed or doubled") from None
    pieces, fixed = [], ""
    for literal, name, format_spec, conversion in fields:
        fixed += literal
        if name is None:
            continue
        if not is_variable_name(name) or "." in name or name.isdigit():
            raise NotImportable(f"{safe_list([name]) or '{}'} in its f-string cannot name a variable")
        if format_spec or conversion not in (None, "s"):
            notes.review(f"the format of {safe_list([name])} is dropped, so give its value as formatted text")
        pieces.append(_Piece(fixed, name))
        fixed = ""
    return [*pieces, _Piece(fixed, None)]


def _fits_plain(pieces: list[_Piece]) -> bool:
    """Returns whether none of the fixed text would be taken for a placeholder, or for a mistyped one."""
    names = [piece.variable for piece in pieces if piece.variable]
    found = [each.name for each in find_placeholders(_written(pieces, "plain"), names)]
    return found == names and not any(re.search(r"\{[{%#]", piece.text) for piece in pieces)


def _written(pieces: list[_Piece], syntax: Syntax) -> str:
    parts = []
    for text, variable in pieces:
        if syntax == "jinja":
            if variable and not variable.isidentifier():
                raise NotImportable(f"it needs Jinja, in which {safe_list([variable])} cannot name a variable")
            text = _JINJA_OPENER.sub('{{ "{" }}', text)
        elif syntax == "handlebars":
            text = text.replace("{{", "\\{{")
        parts.append(f"{text}{{{{ {variable} }}}}" if variable else text)
    return "".join(parts)
