"""Each prompt format, by the end of a file's name."""

from catalogctl.source import prompts
from catalogctl.source.format import Format

PROMPT_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".md", ".txt"), Format(prompts.parse_text_prompt, "prompt", prompts.build_text_prompt)),
}
