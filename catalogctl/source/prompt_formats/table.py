"""Each prompt format, by the end of a file's name."""

from catalogctl.source.format import Format
from catalogctl.source.prompt_formats import dotprompt, github_models, own, prompty
from catalogctl.source.prompts import parse_messages

_GITHUB_MODELS = Format(parse_messages, "prompt-github-models", github_models.build_github_prompt)

PROMPT_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".md", ".txt"), Format(own.parse_markdown, "prompt", own.build_text)),
    **dict.fromkeys((".yaml", ".yml", ".json"), Format(own.parse_structured, "prompt-messages", own.build_messages)),
    **dict.fromkeys((".jinja", ".jinja2", ".j2"), Format(own.parse_jinja, "prompt", own.build_text)),
    **dict.fromkeys((".prompt.yml", ".prompt.yaml"), _GITHUB_MODELS),
    ".prompt": Format(dotprompt.parse_dotprompt, "prompt-dotprompt", dotprompt.build_dotprompt),
    ".prompty": Format(prompty.parse_prompty, "prompt-prompty", prompty.build_prompty),
}
