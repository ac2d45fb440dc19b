"""Changes between two JSON Schemas: the edits say what happened, and the gaps say whether it breaks anyone."""

import copy
from typing import Any, Literal

from catalogctl.diff.change import Change
from catalogctl.diff.schema_edits import WORDING, Edits, Place, path_of, written_alike
from catalogctl.diff.schema_gaps import Gap, find_gaps
from catalogctl.diff.schema_graph import Undecided
from catalogctl.diff.values import equal, listed
from catalogctl.model.canonical import subschemas

# An input breaks its callers by accepting less. An output breaks its consumers by allowing more.
Use = Literal["input", "output"]

_PHRASES = {
    "input": {"values": "no longer accepts", "missing": "now required", "property": "removed"},
    "output": {
        "values": "may now give",
        "missing": "no longer required",
        "property": "may now appear, which the old schema forbids",
    },
}


def diff_schemas(path: str, old: Any, new: Any, use: Use = "input") -> list[Change]:
    if written_alike(old, new):
        return []
    gaps: dict[Place, list[Gap]] = {}
    for gap in _gaps(old, new, use):
        gaps.setdefault(gap.at, []).append(gap)
    above_gaps = {at[:length] for at in gaps for length in range(len(at))}
    undecided = {at for at, found in gaps.items() if any(gap.kind == "undecided" for gap in found)}
    edits = Edits(path, old, new)
    notes: dict[Place, list[str]] = {at: [] for at in gaps}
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
        changes.append(Change(path_of(path, at), "breaking" if at in breaking else "compatible", summary))
    return changes + edits.wording or [Change(path, "compatible", "written differently")]


def _gaps(old: Any, new: Any, use: Use) -> list[Gap]:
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


def _effects(gaps: list[Gap], path: str, use: Use) -> list[str]:
    phrases = _PHRASES[use]
    values = list({repr(gap.what): gap.what for gap in gaps if gap.kind == "value"}.values())
    groups = [
        *dict.fromkeys(gap.what for gap in gaps if gap.kind == "values"),
        *([listed(values, path)] if values else []),
    ]
    effects = [phrases[gap.kind] for gap in gaps if gap.kind in ("missing", "property")]
    effects += [f"{phrases['values']} {', '.join(groups)}"] if groups else []
    effects += [f"cannot be proved compatible, as {gap.what}" for gap in gaps if gap.kind == "undecided"]
    return list(dict.fromkeys(effects))
