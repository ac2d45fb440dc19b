"""Result files in both formats from one description, and the command that attests them."""

import json
from xml.sax.saxutils import quoteattr

from tests.support.shop import BUNDLE

OTHER = "sha256:" + "ab" * 32
STAMP = "catalog_bundle_digest"


def attest(shop, file, *options, code=0):
    return shop.json("attest", BUNDLE, "--eval", file, "--key", "keys/evals.key", *options, code=code)


def counts(document):
    return {name: count for name, count in document["counts"].items() if count}


def promptfoo_row(index, outcome, stamp=None):
    passed = outcome in ("passed", "unasserted")
    parts = [] if outcome == "unasserted" else [{"pass": passed, "assertion": {"type": "contains"}}]
    return {
        "testIdx": index,
        "promptIdx": 0,
        "provider": {"id": "echo"},
        "success": passed,
        "failureReason": {"failed": 1, "errors": 2}.get(outcome, 0),
        "gradingResult": None if outcome == "errors" else {"pass": passed, "componentResults": parts},
        "response": {"output": "hello", "metadata": {STAMP: stamp} if stamp else {}},
    }


def promptfoo(cases, failures=0, note=""):
    """A case is (index, outcome, stamp). `failures` is how many the totals tell of beyond the rows."""
    rows = [promptfoo_row(*case) for case in cases]
    stats = {"successes": len({case[0] for case in cases}), "failures": failures}
    return json.dumps({"results": {"version": 3, "results": rows, "stats": stats}, "config": {"description": note}})


def junit(cases, failures=0, note=""):
    def case(index, outcome, stamp):
        inside = {"failed": "<failure/>", "errors": "<error/>"}.get(outcome, "")
        inside += f'<properties><property name="{STAMP}" value="{stamp}"/></properties>' if stamp else ""
        return f'<testcase name="t{index}" assertions="{int(outcome != "unasserted")}">{inside}</testcase>'

    body = "".join(case(*each) for each in cases)
    return f'<testsuites><testsuite name={quoteattr(note)} failures="{failures}">{body}</testsuite></testsuites>'
