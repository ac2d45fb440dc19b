"""Checks prompts: their variables, their defaults, and whether the settings in their headers have an effect."""

from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

from catalogctl.lint.checks.request_files import definition_of
from catalogctl.lint.finding import Finding, Severity
from catalogctl.lint.scanned_text import LineCounter
from catalogctl.model.bundle import Bundle
from catalogctl.model.definitions import Model, NamedTool, Prompt, Sampling, Schema, Serving
from catalogctl.model.errors import InvalidInput
from catalogctl.model.parse_yaml_json import shown
from catalogctl.model.schema_validation import key_name, suggestion
from catalogctl.source.file_tree import Tree
from catalogctl.source.loader import Loader
from catalogctl.source.prompt_formats.header import RULE
from catalogctl.source.source_file import BundleRequirement, SourceFile
from catalogctl.templates.engine_base import VariableUse
from catalogctl.templates.limits import MAX_TEMPLATE_CHARACTERS
from catalogctl.templates.variables import Variable, find_placeholders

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
_IMAGE_LIMITS: dict[str, tuple[str, Severity]] = {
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
                yield Finding.of("syntax", source.template_error(index, number, message, hint))


def check_unbundled_header(source: SourceFile) -> Iterator[Finding]:
    """Warns of header settings in a prompt that no bundle uses. `check_headers` covers the other prompts."""
    if source.details.requirements and source.path not in _bundled_paths(source.tree):
        yield from _no_effect_warnings(source, source.details.requirements, "no bundle uses this prompt")


def check_headers(source: SourceFile) -> Iterator[Finding]:
    """Warns of settings in the headers of a bundle's prompts that the bundle ignores or overrides."""
    if source.value is None:
        return
    bundle = source.draft().bundle
    for referrer in source.closure():
        for at, prompt in referrer.targets.items():
            if prompt.kind != "prompt":
                continue
            # An agent names its own model and serving config beside its prompt, and a further prompt inside its item.
            holder = () if referrer.kind == "agent" else at
            model = definition_of(referrer.targets.get((*holder, "model")), Model) or bundle.model
            serving = definition_of(referrer.targets.get((*holder, "servingConfig")), Serving) or bundle.serving
            unmet = [each for each in prompt.details.requirements if not _bundle_agrees(each, bundle, serving, model)]
            yield from _no_effect_warnings(prompt, unmet, f"{source.path} does not have the same setting")
            yield from _check_overridden(prompt, bundle, serving, source.path)
            if model:
                yield from _check_images(prompt, model.provider)


def _bundled_paths(tree: Tree) -> set[str]:
    if tree not in _BUNDLED:
        loader = Loader(tree)
        bundles = [loader.load(entry) for entry in loader.entries("bundle")]
        _BUNDLED[tree] = {each.path for bundle in bundles if bundle.value for each in bundle.closure()}
    return _BUNDLED[tree]


def _bundle_agrees(requirement: BundleRequirement, bundle: Bundle, serving: Serving, model: Model | None) -> bool:
    """Returns whether the bundle has the model, tool or setting that a prompt's header asks for."""
    value = requirement.value
    if requirement.topic == "model":
        # A header names the provider in its own way, as in googleai/gemini-2.5-flash.
        if model is None or not isinstance(value, str):
            return model is not None and value is None
        return model.name in (value, value.partition("/")[2])
    if requirement.topic == "tool":
        return any(tool.name == value for tool in bundle.toolset.tools)
    if requirement.topic == "toolChoice":
        choice = serving.tool_choice
        function = {"type": "function", "function": {"name": choice.name}} if isinstance(choice, NamedTool) else None
        return value in (choice, function)
    return serving.strict is value if requirement.topic == "strict" else serving.structured_output is not None


def _no_effect_warnings(source: SourceFile, requirements: list[BundleRequirement], reason: str) -> Iterator[Finding]:
    for topic in dict.fromkeys(requirement.topic for requirement in requirements):
        alike = [requirement for requirement in requirements if requirement.topic == topic]
        named = [shown(requirement.value) for requirement in alike if isinstance(requirement.value, str)]
        place = key_name(alike[0].at[:-1] if topic == "tool" and len(alike[0].at) > 1 else alike[0].at)
        if len(named) > 5:
            named[5:] = ["…"]
        values = f" ({', '.join(named)})" if named else ""
        error = source.error(alike[0].at, f"{place}{values} has no effect: {reason}", _NO_EFFECT_HINTS[topic])
        yield Finding.of(RULE, error, "warning")


def _check_images(source: SourceFile, provider: str) -> Iterator[Finding]:
    if (use := source.details.outline.media) and provider in _IMAGE_LIMITS:
        message, severity = _IMAGE_LIMITS[provider]
        error = source.template_error(use.part, use.line, message, "Send the image in the conversation instead.")
        yield Finding.of("provider", error, severity)


def _check_overridden(source: SourceFile, bundle: Bundle, serving: Serving, path: str) -> Iterator[Finding]:
    prompt = source.member().definition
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
            at = source.details.places[name]
            message = f"{key_name(at)} has no effect: the serving config of {path} overrides it"
            yield Finding.of(RULE, source.error(at, message, "Keep one of the two, or make them equal."), "warning")


def check_variables(source: SourceFile) -> Iterator[Finding]:
    """Checks that the prompt declares each variable that it uses."""
    details = source.details
    if details.undeclared is None:
        return
    for name, part, line in _uses(source):
        if name not in details.declared and name not in details.outline.doubtful:
            hint = suggestion(name, details.declared) or _UNDECLARED_HINTS[details.undeclared]
            error = source.template_error(part, line, f"the variable {shown(name)} is not declared", hint)
            yield Finding.of("undeclared-variable", error, details.undeclared)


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
            yield Finding.of("schema", error, source.details.undeclared or "warning")


def _uses(source: SourceFile) -> Iterator[VariableUse]:
    details = source.details
    yield from details.outline.uses.values()
    if details.syntax != "plain":
        return
    for index, (text, _) in enumerate(source.passages):
        lines = LineCounter(text)
        for name, start, _end in find_placeholders(text, details.declared):
            yield VariableUse(name, index, lines.at(start)[0])
