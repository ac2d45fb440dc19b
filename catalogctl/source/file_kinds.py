"""Lists the kinds of source file: the folder of each, its formats, and where it references other files."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from catalogctl.model.member import Member
from catalogctl.model.parse_yaml_json import parse_text
from catalogctl.source import build_values, skills, toolsets
from catalogctl.source.draft import Draft
from catalogctl.source.front_matter import parse_messages
from catalogctl.source.prompt_formats import catalog_format, dotprompt, github_models, prompty
from catalogctl.source.source_file import SourceFile


class FileFormat(NamedTuple):
    """How to parse, validate and build one format of source file."""

    # Fills in the file's document and passages from its text.
    parse: Callable[[SourceFile, str], None]
    # The name in schemas/ that the document must fit.
    schema: str
    # Builds the value. It is called only if the document and all that it references are valid.
    build: Callable[[SourceFile], Member | Draft]


class ReferenceSite(NamedTuple):
    """A key path that holds a reference, with "*" for every item. `pin_beside` is a sibling key that may pin it."""

    key_path: tuple[str, ...]
    kind: str
    pin_beside: str | None = None
    # Whether it holds several ids: a list, or one text with commas or spaces.
    several: bool = False


class SourceKind(NamedTuple):
    folder: str
    # The formats are keyed by the suffix of the file's name.
    formats: Mapping[str, FileFormat]
    sites: tuple[ReferenceSite, ...] = ()
    # The key paths at which a file may give its own digest, as a pin.
    own_pins: tuple[tuple[str, ...], ...] = ()

    def suffix(self, path: str) -> str | None:
        """Returns the longest suffix of `path` that names one of this kind's formats."""
        return max((each for each in self.formats if path.lower().endswith(each)), key=len, default=None)

    def format_of(self, path: str) -> FileFormat | None:
        suffix = self.suffix(f"/{path}")
        return self.formats[suffix] if suffix else None


_STRUCTURED = (".yaml", ".yml", ".json")


def _parse_structured(source: SourceFile, text: str) -> None:
    source.document = parse_text(text, source.path)


def _structured(schema: str, build: Callable[[SourceFile], Member | Draft]) -> dict[str, FileFormat]:
    return dict.fromkeys(_STRUCTURED, FileFormat(_parse_structured, schema, build))


_GITHUB_MODELS = FileFormat(parse_messages, "prompt-github-models", github_models.build_github_prompt)

_PROMPT_FORMATS: dict[str, FileFormat] = {
    **dict.fromkeys((".md", ".txt"), FileFormat(catalog_format.parse_markdown, "prompt", catalog_format.build_text)),
    **dict.fromkeys(
        _STRUCTURED,
        FileFormat(catalog_format.parse_structured, "prompt-messages", catalog_format.build_messages),
    ),
    **dict.fromkeys(
        (".jinja", ".jinja2", ".j2"), FileFormat(catalog_format.parse_jinja, "prompt", catalog_format.build_text)
    ),
    **dict.fromkeys((".prompt.yml", ".prompt.yaml"), _GITHUB_MODELS),
    ".prompt": FileFormat(dotprompt.parse_dotprompt, "prompt-dotprompt", dotprompt.build_dotprompt),
    ".prompty": FileFormat(prompty.parse_prompty, "prompt-prompty", prompty.build_prompty),
}


# A kind references only kinds above it, so references cannot form a cycle. The exception is a fallback's serving
# config, which the loader follows only if that config lists no fallbacks.
KINDS = {
    "prompt": SourceKind("prompts", _PROMPT_FORMATS),
    "schema": SourceKind("schemas", _structured("schema", build_values.build_schema)),
    "guardrail": SourceKind("guardrails", _structured("guardrail", build_values.build_guardrail)),
    "config": SourceKind("configs", _structured("config", build_values.build_config)),
    "model": SourceKind("models", _structured("model", build_values.build_model)),
    "toolset": SourceKind(
        "tools",
        _structured("toolset", toolsets.build_toolset),
        (ReferenceSite(("tools", "*", "schema"), "schema", pin_beside="schema_digest"),),
        own_pins=(("digest",),),
    ),
    "serving": SourceKind(
        "serving",
        _structured("serving", build_values.build_serving),
        (
            ReferenceSite(("spec", "structuredOutput"), "schema"),
            ReferenceSite(("spec", "guardrails"), "guardrail"),
            ReferenceSite(("spec", "chatTemplate"), "prompt"),
            ReferenceSite(("spec", "fallbacks", "*", "model"), "model"),
            ReferenceSite(("spec", "fallbacks", "*", "servingConfig"), "serving"),
        ),
        own_pins=(("digest",), ("metadata", "digest"), ("spec", "digest")),
    ),
    "skill": SourceKind(
        "skills",
        {skills.SUFFIX: FileFormat(skills.parse_skill, "skill", skills.build_skill)},
        (ReferenceSite(skills.PROMPTS, "prompt", several=True),),
    ),
    "agent": SourceKind(
        "agents",
        _structured("agent", build_values.build_agent),
        (
            ReferenceSite(("prompt",), "prompt"),
            ReferenceSite(("model",), "model"),
            ReferenceSite(("servingConfig",), "serving"),
            ReferenceSite(("skills", "*"), "skill"),
        ),
    ),
    "bundle": SourceKind(
        "bundles",
        _structured("bundle", build_values.build_draft),
        (
            ReferenceSite(("spec", "prompt"), "prompt"),
            ReferenceSite(("spec", "prompts", "*"), "prompt"),
            ReferenceSite(("spec", "prompts", "*", "servingConfig"), "serving"),
            ReferenceSite(("spec", "prompts", "*", "model"), "model"),
            ReferenceSite(("spec", "toolset"), "toolset"),
            ReferenceSite(("spec", "servingConfig"), "serving"),
            ReferenceSite(("spec", "model"), "model"),
            ReferenceSite(("spec", "agents", "*"), "agent"),
            ReferenceSite(("spec", "config"), "config"),
        ),
    ),
}
