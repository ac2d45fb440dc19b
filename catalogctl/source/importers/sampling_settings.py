"""Reads sampling settings under other tools' names, and converts a model's generation_config.json."""

import re
from typing import Any

from catalogctl.source.importers.notes import Notes, safe_list
from catalogctl.source.importers.parse_input import InexactNumber, InputNode
from catalogctl.source.prompt_formats.header import REASONING_EFFORTS, SAMPLING, WHOLE_NUMBERS, normalised_key

_SAMPLING = SAMPLING | dict.fromkeys(("maxnewtokens", "maxtokenstosample"), SAMPLING["maxtokens"])
_STOP = ("stop", "stopsequences", "stopstrings")
_GENERATION_CONFIG_KEYS = (
    "do_sample",
    "eos_token_id",
    "bos_token_id",
    "pad_token_id",
    "transformers_version",
    "_from_model_config",
)
_GENERATION_SETTINGS = ("temperature", "top_p", "top_k", "max_new_tokens", "repetition_penalty")
_KEYS_OF_OTHER_FILES = ("model_type", "architectures", "tokenizer_class", "messages", "prompt")


def sampling_field(key: str) -> str | None:
    """Returns the catalog's name for a sampling setting, "stop" for the stop strings, and None for any other key."""
    name = normalised_key(key)
    if name in _STOP:
        return "stop"
    return _SAMPLING[name].encode_name if name in _SAMPLING else None


def split_settings(
    config: dict[str, InputNode], notes: Notes
) -> tuple[dict[str, Any], list[str], dict[str, InputNode]]:
    """Splits a config into its sampling fields, its stop strings and all other keys."""
    sampling: dict[str, Any] = {}
    stop: list[str] = []
    others = {}
    for key, setting in config.items():
        field, value = sampling_field(key), setting.value
        if value is None:
            continue
        if field == "stop":
            stop = value if isinstance(value, list) else [value]
            if not all(isinstance(each, str) and each for each in stop):
                raise setting.error(f"{key} is not text or a list of text", "Correct or remove it.")
        elif field == "reasoningEffort" and setting.text.lower() in REASONING_EFFORTS:
            sampling[field] = setting.text.lower()
        elif field and field != "reasoningEffort":
            number = _number(setting, field in WHOLE_NUMBERS, notes)
            if sampling.setdefault(field, number) != number:
                raise setting.error(f"{key} differs from another spelling of the same setting", "Remove one.")
        else:
            others[key] = setting
    return sampling, stop, others


def _number(setting: InputNode, whole: bool, notes: Notes) -> int | float:
    value, key = setting.value, setting.at[-1]
    if isinstance(value, InexactNumber) and value.nearest is not None:
        value = value.nearest
        notes.changed(f"{key} is rounded to the nearest number that JSON holds")
    elif isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,9}(\.[0-9]{1,6})?", value):
        value = float(value) if "." in value else int(value)
        notes.changed(f"{key} is now a number, not text")
    if isinstance(value, bool) or not isinstance(value, int if whole else int | float):
        expected = "a whole number" if whole else "a number"
        raise setting.error(f"{key} is not {expected} that JSON holds exactly", "Correct or remove it.")
    return value


def is_generation_config(root: InputNode) -> bool:
    return (
        root.first(*_GENERATION_CONFIG_KEYS, *_GENERATION_SETTINGS).value is not None
        and root.first(*_KEYS_OF_OTHER_FILES).value is None
    )


def serving_config(root: InputNode, notes: Notes) -> dict[str, Any]:
    sampling, stop, others = split_settings({str(each.at[-1]): each for each in root.children()}, notes)
    samples = others.pop("do_sample", root["do_sample"]).value
    if samples is False:
        unused = [name for name in ("temperature", "topP", "topK") if sampling.pop(name, None) is not None]
        sampling = {"temperature": 0} | sampling
        replaced = f", in place of its {safe_list(unused)}" if unused else ""
        notes.changed(f"do_sample: false is now temperature: 0{replaced}")
    elif samples is None and sampling.keys() & {"temperature", "topP", "topK"}:
        notes.review("without do_sample, transformers ignores these sampling settings and vLLM applies them")
    if others.pop("max_length", None):
        notes.left_out("max_length, which counts the prompt too; set maxTokens to limit the answer")
    if others:
        notes.left_out(f"what a serving config has no field for: {safe_list(others)}")
    if not (sampling or stop):
        notes.review("the input has no sampling settings, so the serving config is empty")
    spec = {key: value for key, value in (("sampling", sampling), ("stop", stop)) if value}
    return {"apiVersion": "catalog.corp/v1", "kind": "ServingConfig", "spec": spec}
