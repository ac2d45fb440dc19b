"""Lists the changes between two JSON Schemas. The edits say what happened, and the proof says what breaks."""

import copy
from typing import Any, Literal

from catalogctl.diff.change import DiffChange
from catalogctl.diff.json_schema.edits import WORDING, SchemaEdits, ValuePath, path_of, written_alike
from catalogctl.diff.json_schema.normal_form import Undecided
from catalogctl.diff.json_schema.subschema import Gap, find_gaps
from catalogctl.diff.json_values import equal, show_items
from catalogctl.model.canonical_json import subschemas

# An input breaks its callers by accepting less. An output breaks its consumers by allowing more.
SchemaUse = Literal["input", "output"]

_PHRASES = {
    "input": {"values": "no longer accepts", "missing": "now required", "property": "removed"},
    "output": {
        "values": "may now give",
        "missing": "no longer required",
        "property": "may now appear, which the old schema forbids",
    },
}


def diff_schemas(path: str, old: Any, new: Any, use: SchemaUse = "input") -> list[DiffChange]:
    """Returns one change for each place in the value that was edited, or where compatibility cannot be proved."""
    if written_alike(old, new):
        return []
    gaps: dict[ValuePath, list[Gap]] = {}
    for gap in _gaps(old, new, use):
        gaps.setdefault(gap.at, []).append(gap)
    above_gaps = {at[:length] for at in gaps for length in range(len(at))}
    undecided = {at for at, found in gaps.items() if any(gap.kind == "undecided" for gap in found)}
    edits = SchemaEdits(path, old, new)
    notes: dict[ValuePath, list[str]] = {at: [] for at in gaps}
    breaking = set(gaps)
    for at, text, is_whole in edits.notes:
        notes.setdefault(at, []).append(text)
        if (is_whole and at in above_gaps) or any(at[:length] in undecided for length in range(len(at))):
            breaking.add(at)
    changes = []
    for at, texts in notes.items():
        effects = _effects(gaps.get(at, []), path_of(path, at), use)
        effect, cause = "; ".join(effects), "; ".join(text for text in dict.fromkeys(texts) if text not in effects)
        summary = f"{effect} ({cause})" if effect and cause else effect or cause
        changes.append(DiffChange(path_of(path, at), "breaking" if at in breaking else "compatible", summary))
    return (changes + edits.wording) or [DiffChange(path, "compatible", "written differently")]


def _gaps(old: Any, new: Any, use: SchemaUse) -> list[Gap]:
    try:
        return find_gaps(old, new, as_call=True) if use == "input" else find_gaps(new, old, as_call=False)
    except (Undecided, RecursionError) as error:
        reason = str(error) if isinstance(error, Undecided) else "its references go too deep"
        return [] if equal(_without_wording(old), _without_wording(new)) else [Gap((), "undecided", reason)]


def _without_wording(schema: Any) -> Any:
    bare = copy.deepcopy(schema)
    for _, each in list(subschemas(bare)):
        for keyword in WORDING:
            if not isinstance(each.get(keyword), dict | bool):
                each.pop(keyword, None)
    return bare


def _effects(gaps: list[Gap], path: str, use: SchemaUse) -> list[str]:
    """Words what the gaps at one place mean for callers or consumers."""
    phrases = _PHRASES[use]
    values = list({repr(gap.what): gap.what for gap in gaps if gap.kind == "value"}.values())
    groups = list(dict.fromkeys(gap.what for gap in gaps if gap.kind == "values"))
    if values:
        groups.append(show_items(values, path))
    effects = [phrases[gap.kind] for gap in gaps if gap.kind in ("missing", "property")]
    if groups:
        effects.append(f"{phrases['values']} {', '.join(groups)}")
    effects += [f"cannot be proved compatible, as {gap.what}" for gap in gaps if gap.kind == "undecided"]
    return list(dict.fromkeys(effects))
