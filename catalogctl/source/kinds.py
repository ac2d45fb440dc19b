"""The kinds of source file: where each lives, its formats, and where it references others."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from catalogctl.model.document import parse_text
from catalogctl.model.member import Member
from catalogctl.source import bundles, members, skills
from catalogctl.source.draft import Draft
from catalogctl.source.format import Format
from catalogctl.source.prompt_formats.table import PROMPT_FORMATS
from catalogctl.source.source_file import SourceFile


class Site(NamedTuple):
    """A key path that holds a reference, with "*" for every item, and the key beside it that may hold a pin."""

    key_path: tuple[str, ...]
    kind: str
    pin_beside: str | None = None
    # Whether it holds several ids: a list, or one text with commas or spaces.
    several: bool = False


class Kind(NamedTuple):
    folder: str
    # By the end of the file's name.
    formats: Mapping[str, Format]
    sites: tuple[Site, ...] = ()

    def suffix(self, path: str) -> str | None:
        return max((each for each in self.formats if path.lower().endswith(each)), key=len, default=None)


_STRUCTURED = (".yaml", ".yml", ".json")


def _parse_structured(source: SourceFile, text: str) -> None:
    source.document = parse_text(text, source.path)


def _structured(schema: str, build: Callable[[SourceFile], Member | Draft]) -> dict[str, Format]:
    return dict.fromkeys(_STRUCTURED, Format(_parse_structured, schema, build))


# A kind references only kinds above it, so references cannot form a cycle.
KINDS = {
    "prompt": Kind("prompts", PROMPT_FORMATS),
    "schema": Kind("schemas", _structured("schema", members.build_schema)),
    "guardrail": Kind("guardrails", _structured("guardrail", members.build_guardrail)),
    "model": Kind("models", _structured("model", members.build_model)),
    "toolset": Kind(
        "tools",
        _structured("toolset", members.build_toolset),
        (Site(("tools", "*", "schema"), "schema", pin_beside="schema_digest"),),
    ),
    "serving": Kind(
        "serving",
        _structured("serving", members.build_serving),
        (
            Site(("spec", "structuredOutput"), "schema"),
            Site(("spec", "guardrails"), "guardrail"),
            Site(("spec", "chatTemplate"), "prompt"),
        ),
    ),
    "skill": Kind(
        "skills",
        {skills.SUFFIX: Format(skills.parse_skill, "skill", skills.build_skill)},
        (Site(skills.PROMPTS, "prompt", several=True),),
    ),
    "agent": Kind(
        "agents",
        _structured("agent", members.build_agent),
        (Site(("prompt",), "prompt"), Site(("model",), "model"), Site(("skills", "*"), "skill")),
    ),
    "bundle": Kind(
        "bundles",
        _structured("bundle", bundles.build_draft),
        (
            Site(("spec", "prompt"), "prompt"),
            Site(("spec", "prompts", "*"), "prompt"),
            Site(("spec", "toolset"), "toolset"),
            Site(("spec", "servingConfig"), "serving"),
            Site(("spec", "model"), "model"),
            Site(("spec", "agents", "*"), "agent"),
        ),
    ),
}
