"""Work that grows with a label's history counts its steps."""

import pytest

from catalogctl.audit.log import log
from catalogctl.audit.verify import VerifyOptions, verify
from catalogctl.fetch.resolve import resolve
from catalogctl.model.refs import parse_ref
from tests.support.world import START, US, A, B, C

WORK = {
    "log of a scope": lambda reader: list(log(reader, parse_ref(US))),
    "log of a label": lambda reader: list(log(reader, parse_ref("shop:production"))),
    "resolve --at": lambda reader: resolve(reader, parse_ref(US), at=START),
    "verify --history": lambda reader: verify(reader, [parse_ref(US)], VerifyOptions(history=True)),
}


@pytest.mark.parametrize("name", WORK)
def test_each_record_is_counted(world, name):
    world.release(A, B, C)
    reader, steps = world.reader(), []
    reader.advance = steps.append
    WORK[name](reader)
    assert steps == ["records"] * 3
