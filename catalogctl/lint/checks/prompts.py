"""Checks prompts: their variables, their defaults, and whether the settings in their headers have an effect."""

from collections.abc import Iterator
from typing import Any, Literal
from weakref import WeakKeyDictionary

from catalogctl.lint.finding import Finding
from catalogctl.model.bundle import Bundle
from catalogctl.model.definitions import Model, NamedTool, Prompt, Sampling, Schema
from catalogctl.model.document import shown
from catalogctl.model.errors import InvalidInput
from catalogctl.model.validation import key_name, suggestion
from catalogctl.source.loader import Loader
from catalogctl.source.prompt_formats.header import RULE
from catalogctl.source.prompt_formats.prompt_details import BundleRequirement, details_of, error_in
from catalogctl.source.source_file import SourceFile
from catalogctl.source.tree import Tree
from catalogctl.templates.engine import VariableUse
from catalogctl.templates.limits import MAX_TEMPLATE_CHARACTERS
from catalogctl.templates.placeholders import find_placeholders
from catalogctl.templates.variables import Variable

_NO_EFFECT_HINTS = {
    "model": "Describe it in models/ and name that as the bundle's model, or remove it.",
    "tool": "Add it to the bundle's toolset, or remove it.",
    "toolChoice": "Set toolChoice in the bundle's serving config, or remove it.",
    "structuredOutput": "Write the schema out here, or name one as structuredOutput in the bundle's serving config.",
    "strict": "Set strict in the bundle's serving config, or remove it.",
}
_UNDECLARED_HINTS = {
    "error": "List it under variables, or set syntax: literal if the braces are text.",
    "warning": "Add it to input.schema.",
}
_IMAGE_LIMITS: dict[str, tuple[str, Literal["error", "warning"]]] = {
    "gemini": ("a request for gemini takes this image only as a data: URL", "warning"),
    "bedrock": ("a request for bedrock cannot take a prompt's image", "error"),
}
_BUNDLED: WeakKeyDictionary[Tree, set[str]] = WeakKeyDictionary()


def check_line_lengths(source: SourceFile) -> Iterator[Finding]:
    for index, (text, _) in enumerate(source.passages):
        if len(text) <= MAX_TEMPLATE_CHARACTERS or not source.value:
            continue
        for number, line in enumerate(text.split("\n"), 1):
            if len(line) > MAX_TEMPLATE_CHARACTERS:
                message = f"the line is past the limit of {MAX_TEMPLATE_CHARACTERS:,} characters a line"
                hint = "Break it up, or pass the data as a variable."
                yield Finding.of("syntax", error_in(source, index, number, message, hint))


def check_unbundled_header(source: SourceFile) -> Iterator[Finding]:
    """Warns of header settings in a prompt that no bundle uses. `check_headers` covers the other prompts."""
    reading = details_of(source)
    if reading.wishes and source.path not in _bundled_paths(source.tree):
        yield from _no_effect_warnings(source, reading.wishes, "no bundle uses this prompt")


def check_headers(source: SourceFile) -> Iterator[Finding]:
    """Warns of settings in the headers of a bundle's prompts that the bundle ignores or overrides."""
    if source.value is None:
        return
    bundle = source.draft().bundle
    for user in source.closure():
        for prompt in dict.fromkeys(each for each in user.targets.values() if each.kind == "prompt"):
            own_model = user.targets.get(("model",)) if user.kind == "agent" else None
            model = own_model.member().definition if own_model else bundle.model
            assert model is None or isinstance(model, Model)
            wishes = [wish for wish in details_of(prompt).wishes if not _bundle_agrees(wish, bundle, model)]
            yield from _no_effect_warnings(prompt, wishes, f"{source.path} does not have the same setting")
            yield from _check_overridden(prompt, bundle, source.path)
            if model:
                yield from _check_images(prompt, model.provider)


def _bundled_paths(tree: Tree) -> set[str]:
    if tree not in _BUNDLED:
        loader = Loader(tree)
        bundles = [loader.load(entry) for entry in loader.entries("bundle")]
        _BUNDLED[tree] = {each.path for bundle in bundles if bundle.value for each in bundle.closure()}
    return _BUNDLED[tree]


def _bundle_agrees(wish: BundleRequirement, bundle: Bundle, model: Model | None) -> bool:
    """Returns whether the bundle has the model, tool or setting that a prompt's header asks for."""
    serving, value = bundle.serving, wish.value
    if wish.topic == "model":
        # A header names the provider in its own way, as in googleai/gemini-2.5-flash.
        if model is None or not isinstance(value, str):
            return model is not None and value is None
        return model.name in (value, value.partition("/")[2])
    if wish.topic == "tool":
        return any(tool.name == value for tool in bundle.toolset.tools)
    if wish.topic == "toolChoice":
        choice = serving.tool_choice
        function = {"type": "function", "function": {"name": choice.name}} if isinstance(choice, NamedTool) else None
        return value in (choice, function)
    return serving.strict is value if wish.topic == "strict" else serving.structured_output is not None


def _no_effect_warnings(source: SourceFile, wishes: list[BundleRequirement], reason: str) -> Iterator[Finding]:
    for topic in dict.fromkeys(wish.topic for wish in wishes):
        alike = [wish for wish in wishes if wish.topic == topic]
        named = [shown(wish.value) for wish in alike if isinstance(wish.value, str)]
        place = key_name(alike[0].at[:-1] if topic == "tool" and len(alike[0].at) > 1 else alike[0].at)
        if len(named) > 5:
            named[5:] = ["…"]
        values = f" ({', '.join(named)})" if named else ""
        error = source.error(alike[0].at, f"{place}{values} has no effect: {reason}", _NO_EFFECT_HINTS[topic])
        yield Finding.of(RULE, error, "warning")


def _check_images(source: SourceFile, provider: str) -> Iterator[Finding]:
    if (use := details_of(source).outline.media) and provider in _IMAGE_LIMITS:
        message, severity = _IMAGE_LIMITS[provider]
        error = error_in(source, use.part, use.line, message, "Send the image in the conversation instead.")
        yield Finding.of("provider", error, severity)


def _check_overridden(source: SourceFile, bundle: Bundle, path: str) -> Iterator[Finding]:
    prompt, serving = source.member().definition, bundle.serving
    assert isinstance(prompt, Prompt)
    pairs: dict[str, tuple[Any, Any]] = {
        name: (getattr(prompt.sampling, name, None), getattr(serving.sampling, name, None))
        for name in Sampling.__struct_fields__
    }
    pairs["stop"] = prompt.stop or None, serving.stop or None
    schema = serving.structured_output and bundle.follow(Schema, serving.structured_output).schema
    pairs["output_schema"] = prompt.output_schema, schema
    for name, (own, served) in pairs.items():
        if own is not None and served is not None and own != served:
            at = details_of(source).places[name]
            message = f"{key_name(at)} has no effect: the serving config of {path} overrides it"
            yield Finding.of(RULE, source.error(at, message, "Keep one of the two, or make them equal."), "warning")


def check_variables(source: SourceFile) -> Iterator[Finding]:
    """Checks that the prompt declares each variable that it uses."""
    reading = details_of(source)
    if reading.undeclared is None:
        return
    for name, part, line in _uses(source):
        if name not in reading.declared and name not in reading.outline.doubtful:
            hint = suggestion(name, reading.declared) or _UNDECLARED_HINTS[reading.undeclared]
            error = error_in(source, part, line, f"the variable {shown(name)} is not declared", hint)
            yield Finding.of("undeclared-variable", error, reading.undeclared)


def check_defaults(source: SourceFile) -> Iterator[Finding]:
    """Checks that each variable's default fits its schema."""
    if source.value is None or not isinstance(prompt := source.member().definition, Prompt):
        return
    for name, schema in prompt.variables.items():
        try:
            fits = Variable(name, schema, required=False).fits if "default" in schema else None
        except InvalidInput:  # The check of schemas says why.
            continue
        if fits and not fits(schema["default"]):
            at = ("variables", name, "default") if source.document.get("variables") else ("input", "default", name)
            error = source.error(at, f"the default of {shown(name)} does not fit its schema", "Correct one of the two.")
            yield Finding.of("schema", error, details_of(source).undeclared or "warning")


def _uses(source: SourceFile) -> Iterator[VariableUse]:
    reading = details_of(source)
    yield from reading.outline.uses.values()
    if reading.syntax != "plain":
        return
    for index, (text, _) in enumerate(source.passages):
        line, position = 1, 0
        for name, start, _end in find_placeholders(text, reading.declared):
            line, position = line + text.count("\n", position, start), start
            yield VariableUse(name, index, line)
