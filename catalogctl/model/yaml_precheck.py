"""Checks YAML text before it is parsed: whether it is too large, and which characters libyaml would misread."""

import re
from collections import Counter
from contextlib import suppress
from itertools import islice

from catalogctl.model.limits import MAX_DEPTH, MAX_NODES

# libyaml reads these as line breaks; YAML 1.2 and JSON read them as text.
_FALSE_BREAKS = "\x85\u2028\u2029"


def has_too_many_nodes(data: bytes) -> bool:
    """Counts the parser's events, which is far faster than building values. It ignores any other fault."""
    # Each of these marks brings two nodes at most.
    if 2 * sum(map(data.count, b",:-?[{")) < MAX_NODES:
        return False
    import yaml

    shapes = map(type, iter(yaml.CBaseLoader(data).get_event, None))
    counts: Counter[type] = Counter()
    with suppress(yaml.YAMLError):
        while batch := list(islice(shapes, 2000)):
            counts.update(batch)
            opened = counts[yaml.MappingStartEvent] + counts[yaml.SequenceStartEvent]
            if opened - counts[yaml.MappingEndEvent] - counts[yaml.SequenceEndEvent] > MAX_DEPTH:
                break
            if opened + counts[yaml.ScalarEvent] + counts[yaml.AliasEvent] > MAX_NODES:
                return True
    return False


def stand_ins_for(text: str) -> dict[int, int]:
    """Maps each character that libyaml takes for a line break to one that `text` does not use."""
    present = [ord(character) for character in _FALSE_BREAKS if character in text]
    if not present:
        return {}
    taken = {*map(ord, set(text)), *(int(code, 16) for code in re.findall(r"\\U([0-9a-fA-F]{8})", text))}
    return dict(zip(present, (code for code in range(0x10FFFD, 0xFFFF, -1) if code not in taken), strict=False))
