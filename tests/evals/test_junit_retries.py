"""A JUnit case that was tried again counts once."""

import pytest

from catalogctl.publish.evals.junit_results import read_junit


@pytest.mark.parametrize(
    ("totals", "inside", "outcome", "missing"),
    [
        ('tests="2" failures="1"', "<flakyFailure/>", "passed", 0),
        ('tests="1" failures="0"', "<flakyFailure/>", "passed", 0),
        ('tests="3" failures="1" errors="1"', "<flakyFailure/><flakyError/>", "passed", 0),
        ('tests="2" failures="1"', "<rerun/>", "passed", 0),
        ('tests="3" failures="3"', "<failure/><rerunFailure/><rerunFailure/>", "failed", 0),
        ('tests="2" errors="2"', "<error/><rerunError/>", "errors", 0),
        ('tests="1" failures="1"', "<rerunFailure/>", "failed", 0),
        ('tests="3" failures="2"', "<flakyFailure/>", "passed", 1),
        ('tests="2" skipped="1"', "<flakyFailure/>", "passed", 1),
        ('tests="2" failures="2"', "<failure/><rerunFailure/><rerunFailure/>", "failed", 0),
    ],
)
def test_attempts_are_not_cases(totals, inside, outcome, missing):
    suite = f'<testsuite {totals}><testcase name="a">{inside}</testcase></testsuite>'
    for text in (suite, f"<testsuites {totals}>{suite}</testsuites>"):
        run = read_junit(text.encode(), "junit.xml")
        assert ([row.outcome for row in run.rows], run.missing) == ([outcome], missing)
