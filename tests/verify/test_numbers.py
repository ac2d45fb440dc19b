"""The list of checks, the code, the tests and the manual use the same numbers."""

import re
from pathlib import Path

import catalogctl.verify

ROOT = Path(__file__).parents[2]


def numbers(pattern, text):
    return [int(number) for number in re.findall(pattern, text, re.MULTILINE)]


LISTED = numbers(r"^ ?(\d+)\. ", catalogctl.verify.__doc__)


def test_the_list_counts_up_from_one():
    assert LISTED and list(range(1, len(LISTED) + 1)) == LISTED


def test_the_code_of_each_check_says_its_number():
    code = "".join(path.read_text() for path in (ROOT / "catalogctl/verify").glob("*.py"))
    assert set(numbers(r'(?:"""|# )Check (\d+)\b', code)) == set(LISTED)


def test_each_check_has_a_test_file_that_starts_with_its_number():
    tests = {path: int(path.name.split("_")[2]) for path in (ROOT / "tests/verify").glob("test_check_*.py")}
    assert set(tests.values()) == set(LISTED)
    assert [
        path.name for path, number in tests.items() if numbers(r'\A"""Check (\d+)', path.read_text()) != [number]
    ] == []


def test_the_manual_has_a_row_for_each_check():
    assert numbers(r"^\| *(\d+) *\|", (ROOT / "docs/internals/verification.md").read_text()) == LISTED
