"""Finds template tags and mistyped placeholders in a plain prompt, which the model would get as text.

A prompt may well be about templates. So a tag is an error only if the catalog shows that it was meant to work: it names
one of the prompt's variables, or a file that is there. Any other is a warning, and passes if it is quoted as code.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import re2

from catalogctl.lint.finding import Finding, Severity
from catalogctl.lint.scanned_text import LineCounter
from catalogctl.model.errors import InvalidInput
from catalogctl.model.parse_yaml_json import shown
from catalogctl.source.source_file import SourceFile
from catalogctl.templates.variables import find_placeholders

RULE = "template-tag"

# Each pattern is bounded, so the scan of a text is linear.
_TAG = (
    r"(?P<jinja>\{%[-+]?\s*+[a-z][^%]{0,300}+%?\}?|\{#[\s-][^#]{0,300}+#\})"
    r"|(?P<handlebars>\{\{~? ?[#/>^!&][^{}]{1,300}+\}\}|(?<!\S)\{\0++\})"
    # This is a placeholder with a space, a filter or a call in it, or with a brace missing.
    r"|(?P<braces>(?<!\$)\{\{(?!\{)[-~]?\s*+[$@(]?[^\W\d][^{}\n]{0,200}+\}{0,2}"
    r"|(?<![{$\w])\{ ?[^\W\d][\w.-]{0,80}+ ?\}\}(?!\})|\{ \{ ?[\w.-]{1,80}+ ?\} ?\}"
    r"|\uff5b\uff5b[^\uff5b\uff5d\n]{1,80}+\uff5d\uff5d)"
    # These are ERB, EJS and Mako; Template Toolkit; FreeMarker; Velocity and Razor; Smarty and Svelte; PHP and
    # server-side includes; and the references of Langfuse and VS Code.
    r"|(?P<other><%[=#@-]?\s?[^%]{1,300}+%>|\[%-? [^%]{1,300}+%\]"
    r"|</?#(?:if|else|list|include|import|assign)\b[^>\n]{0,200}+>"
    r"|(?<![\w#@])[#@](?:if|elseif|foreach|include|parse|set) ?\([^\n]{1,200}+"
    r"|\{(?:[#/](?:if|each)\b|/foreach|(?:if|foreach) \$|include file=|\$[a-z])[^{}\n]{0,200}+\}"
    r"|<\?(?:php|=)[^?]{1,300}+\?>|<!--#include [^>]{1,200}+>|@@@langfusePrompt:[^@]{1,200}+@@@"
    r"|\$\{input:[^{}]{1,200}+\})"
    # These are placeholders elsewhere, and ordinary text unless they name a variable of the prompt.
    r"|(?P<single>(?:[$#%]?\{|%\(|\[\[|<<) ?(?P<name>[\w.-]{1,80}+) ?(?:\}|\)s|\]\]|>>)|\$(?P<bare>\w{1,80}+))"
)
# RE2 finds the places where a tag may start many times quicker than `re` tries `_TAG` at each character.
_START = (
    r"\{[{%#\x00$/]|\{ \{|\{ ?[^\s{}]+ ?\}\}|\{(?:if|foreach|include) |\x{ff5b}|<%|\[%|</?#|<\?[p=]|<!--#"
    r"|[#@](?:if|elseif|foreach|include|parse|set) ?\(|@@@|\$\{input:"
)
_START_OF_SINGLE = r"[$#%]?\{|%\(|\[\[|<<|\$\w"
_CODE = r"(?ms)^[ \t]*+(`{3,}+|~{3,}+)[^`\n]*+\n.*?(?:^[ \t]*+\1|\Z)|``[^\n]{1,500}?``|`[^`\n]++`"
_INCLUDED_FILE = r"""(?:include|extends|import|from|render|parse|>)[\s(]*+(?:file=)?["']?([\w./-]++)"""
_KEYWORDS = frozenset({"if", "else", "for", "in", "each", "with", "not", "and", "or", "is", "set", "include", "end"})
_AS_TEXT = "If it is text for the model, put it in backticks or set syntax: literal."
_HINTS = {
    "jinja": f"Set syntax: jinja to make it work. {_AS_TEXT}",
    "handlebars": f"Set syntax: handlebars to make it work. {_AS_TEXT}",
    "braces": f"Write a placeholder as {{{{ name }}}}, or set syntax: jinja for filters and expressions. {_AS_TEXT}",
    "other": f"Rewrite it for syntax: jinja or handlebars. {_AS_TEXT}",
    "single": f"Write a placeholder as {{{{ name }}}}. {_AS_TEXT}",
}


class _Variables(NamedTuple):
    """A prompt's declared variables, as `_folded` spells them."""

    declared: set[str]
    # No placeholder takes these, so their values reach no model.
    unplaced: set[str]


def check_template_tags(source: SourceFile) -> Iterator[Finding]:
    if source.details.syntax != "plain":
        return
    declared = source.details.declared
    placed = {each.name for text, _ in source.passages for each in find_placeholders(text, declared)}
    variables = _Variables(set(map(_folded, declared)), set(map(_folded, declared - placed)))
    for index, (written, _) in enumerate(source.passages):
        text = _without_placeholders(written, declared)
        lines, prose = LineCounter(text), ""
        for tag in _tags(text, variables):
            prose = prose or re.sub(_CODE, lambda code: " " * len(code[0]), text)
            if severity := _severity(source, tag, variables, in_code=prose[tag.start()] == " "):
                kind = next(name for name in _HINTS if tag[name])
                what = "is not a placeholder" if kind in ("braces", "single") else "does nothing in a plain prompt"
                message = f"{shown(written[tag.start() : tag.end()])} {what}, so the model gets it as it is"
                error = source.template_error(index, lines.at(tag.start())[0], message, _HINTS[kind])
                yield Finding.of(RULE, error, severity)


def _tags(text: str, variables: _Variables) -> Iterator[re.Match[str]]:
    end = 0
    for start in re2.finditer(f"{_START}|{_START_OF_SINGLE}" if variables.declared else _START, text):
        if start.start() >= end and (tag := re.compile(_TAG).match(text, start.start())):
            end = tag.end()
            if not tag["single"] or _folded(tag["name"] or tag["bare"]) in variables.declared:
                yield tag


def _without_placeholders(text: str, declared: set[str]) -> str:
    """Returns `text` with NUL, which no prompt holds, in the place of each character of a real placeholder."""
    pieces, position = [], 0
    for _, start, end in find_placeholders(text, declared):
        pieces += [text[position:start], "\0" * (end - start)]
        position = end
    return "".join(pieces) + text[position:]


def _severity(source: SourceFile, tag: re.Match[str], variables: _Variables, in_code: bool) -> Severity | None:
    if tag["single"]:
        if _folded(tag["name"] or tag["bare"]) in variables.unplaced:
            return "warning" if in_code or tag["bare"] else "error"
        return None if in_code or tag["bare"] else "warning"
    if tag["braces"] and _is_nested_data(tag):
        return None
    unquoted = re.sub(r"""(["']).*?\1""", "", tag[0])
    names = {_folded(unquoted), *(_folded(word) for word in re.findall(r"[\w-]+", unquoted) if word not in _KEYWORDS)}
    if in_code:
        # A placeholder works in code too, so a slip there counts if it is all but a variable's name.
        is_slip = _folded(unquoted) in variables.declared or not names.isdisjoint(variables.unplaced)
        return "warning" if is_slip or _names_a_file(source, tag[0]) else None
    return "error" if not names.isdisjoint(variables.declared) or _names_a_file(source, tag[0]) else "warning"


def _is_nested_data(tag: re.Match[str]) -> bool:
    """Returns whether the doubled braces are those of nested objects or sets, as in `{a: {b}}` and `{{a, b}, {c}}`."""
    if tag[0].startswith("{{"):
        return re.match(r"\{\{\s*\w+\s*[:,]", tag[0]) is not None
    before = tag.string[max(0, tag.start() - 200) : tag.start()]
    return tag[0].endswith("}}") and before.count("{") > before.count("}")


def _names_a_file(source: SourceFile, tag: str) -> bool:
    """Returns whether the tag includes a file that is beside the prompt, or at the top of prompts/."""
    if included := re.search(_INCLUDED_FILE, tag):
        for name in (included[1], f"_{included[1]}.prompt", f"_{included[1]}.md"):
            for path in (source.path_beside(name), f"prompts/{name}"):
                with suppress(InvalidInput):
                    source.tree.read(path)
                    return True
    return False


def _folded(name: str) -> str:
    """Returns the letters and digits of `name` in lower case, so that `customer name` equals `customer_name`."""
    return "".join(filter(str.isalnum, name)).lower()
