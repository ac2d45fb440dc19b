"""Finds the place and the spelling that a setting from a prompt's config has in a provider's request."""

from collections.abc import Callable
from typing import Any

from catalogctl.model.options import camel_case, classify_options
from catalogctl.model.parse_yaml_json import children
from catalogctl.request.providers import PROVIDERS
from catalogctl.source.importers.safe_names import snake_case

# An option may stand at the top of a config, though the provider has it in one of these mappings.
_HOLDERS: dict[str, list[tuple[str, ...]]] = {
    "openai-responses": [("text",)],
    "gemini": [("generationConfig",), ("generationConfig", "thinkingConfig")],
    "bedrock": [("additionalModelRequestFields",)],
    "vllm": [("chat_template_kwargs",)],
}
# An application may use these words too. With a value of another type, the setting is its own.
_OPTION_TYPES: dict[str, type] = {
    **dict.fromkeys(("store", "echo"), bool),
    **dict.fromkeys(("user", "speed", "truncation", "verbosity"), str),
    **dict.fromkeys(("n", "priority"), int),
    **dict.fromkeys(("metadata", "labels"), dict),
    "include": list,
}


def as_option(provider: str, key: str, value: Any) -> dict[str, Any] | None:
    """Returns a setting as the provider's body has it, or None if it is no known option of that provider."""
    if value is None or not isinstance(value, _OPTION_TYPES.get(key, object)):
        return None
    if key in ("metadata", "labels") and not all(isinstance(item, str) for _, item in children(value)):
        return None
    if key == "response_format" and provider == "openai-responses":
        key = "format"
    elif key == "response_format" and provider == "gemini" and value == {"type": "json_object"}:
        key, value = "response_mime_type", "application/json"
    spell = camel_case if provider in ("gemini", "bedrock") else snake_case
    spellings = [{spell(key): value}, _respelled({key: value}, spell), _respelled({key: value}, snake_case)]
    if provider == "gemini" and key != "labels":  # It reads both spellings, and our requests have this one.
        del spellings[0]
    for holder in ((), *_HOLDERS.get(provider, ())):
        for fields in spellings:
            fields = _nested(holder, fields)
            if all(option.class_ == "known" for option in classify_options({provider: fields})):
                return fields
    return None


def pop_option(holder: dict[str, Any], at: tuple[Any, ...]) -> dict[str, Any]:
    """Removes the option that a key path of a serving config's spec leads into, and returns it under its key."""
    key = at[0]
    if key not in holder:
        return {}
    only_holds_others = key in ("options", "generationConfig", "additionalModelRequestFields") or key in PROVIDERS
    if not (only_holds_others and at[1:]):
        return {key: holder.pop(key)}
    removed = pop_option(holder[key], at[1:])
    if not holder[key]:
        del holder[key]
    return removed


def _respelled(value: Any, spell: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_respelled(item, spell) for item in value]
    return {spell(key): _respelled(item, spell) for key, item in value.items()} if isinstance(value, dict) else value


def _nested(holder: tuple[str, ...], fields: dict[str, Any]) -> dict[str, Any]:
    return {holder[0]: _nested(holder[1:], fields)} if holder else fields


def deep_union(one: Any, other: Any) -> Any:
    if not (isinstance(one, dict) and isinstance(other, dict)):
        return other
    return one | {key: deep_union(one.get(key), item) for key, item in other.items()}
