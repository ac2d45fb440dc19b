"""The page on verification has the same numbered checks as the verifier."""

import re

from catalogctl import verify
from catalogctl.verify.check_result import CheckName
from tests.docs.pages import ROOT

PAGE = (ROOT / "docs/internals/verification.md").read_text()
ROWS = [line.strip("|").split("|") for line in PAGE.splitlines() if re.match(r"\| \d+ \|", line)]


def quoted(cell):
    return re.findall(r"`([^`]+)`", cell)


def test_the_numbers_are_those_of_the_code():
    listed = re.findall(r"^ ?(\d+)\. ", verify.__doc__, re.MULTILINE)
    assert listed
    assert [row[0].strip() for row in ROWS] == listed


def test_the_names_are_those_that_verify_prints():
    # "found" only says that a reference names nothing, and is not one of the checks.
    assert {name for row in ROWS for name in quoted(row[1])} == set(CheckName) - {CheckName.FOUND}


def test_each_check_is_in_a_file_that_its_row_names():
    for number, *_, files in ROWS:
        code = "".join((ROOT / "catalogctl/verify" / name).read_text() for name in quoted(files))
        assert re.search(rf"Check {number.strip()}\b", code), number
