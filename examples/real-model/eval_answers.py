"""The eval, run by pytest: the model gets exactly the request of the pushed bundle BUNDLE_DIGEST."""

import os
import re

import pytest
from model import reply_to

from catalogctl import Resolver

CASES = {
    "When does the library open?": r"\b9\b",
    "When does the library close?": r"\b7\b",
    "How many books can a member borrow at a time?": r"\b12\b",
    "For how many days can a book be kept?": r"\b21\b",
    "What does printing cost?": r"\b15\b",
    "On which floor is the children's section?": r"\bthird\b",
}


@pytest.fixture(scope="session")
def release(record_testsuite_property):
    with Resolver() as resolver:
        pinned = resolver.pin("help-desk", os.environ["BUNDLE_DIGEST"])
    record_testsuite_property("catalog_bundle_digest", pinned.bundle_digest)
    return pinned


@pytest.mark.parametrize("question", CASES)
def test_the_answer_has_the_fact(release, question):
    reply = reply_to(release.request(None, [{"role": "user", "content": question}]))
    print(f"{question} {reply!r}")
    assert re.search(CASES[question], reply)
