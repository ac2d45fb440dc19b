"""Every page's commands run as written, and print what the page shows."""

import re

import pytest

from tests.docs.pages import PAGES, ROOT, blocks, name_of
from tests.docs.walk import is_run

# A page that takes its reader to have something already is followed by a test that sets that up.
_TESTS = "".join(test.read_text() for test in (ROOT / "tests").rglob("test_*.py"))
_WITH_A_TEST_OF_THEIR_OWN = set(re.findall(r'\.follow\("([^"]+)"', _TESTS))
FROM_AN_EMPTY_FOLDER = [
    name_of(page) for page in PAGES if name_of(page) not in _WITH_A_TEST_OF_THEIR_OWN and any(map(is_run, blocks(page)))
]


@pytest.mark.slow
@pytest.mark.parametrize("page", FROM_AN_EMPTY_FOLDER)
def test_from_an_empty_folder(desk, page):
    desk.follow(page)


def follow_text(desk, *fenced):
    page = desk.folder / "page.md"
    page.write_text("".join(f"```{block}\n```\n" for block in fenced))
    return desk.follow(page)


@pytest.mark.parametrize(
    "block",
    [
        "sh\nfalse\ntrue",
        "sh\nfalse && true\ntrue",
        "sh exit=4\ntrue",
        "sh exit=1\nfalse\nfalse",
        "python\n1/0",
        "sh serves=8470\nfalse",
    ],
)
def test_a_wrong_exit_code_fails(desk, block):
    with pytest.raises(AssertionError, match="exit 1"):
        follow_text(desk, block)


@pytest.mark.parametrize("shown", ["three", "two\none", "on", "earlier", "later"])
def test_output_that_the_block_did_not_print_fails(desk, shown):
    with pytest.raises(AssertionError, match="but this was printed"):
        follow_text(desk, "sh\necho earlier", "sh\necho one\necho two", f"text output\n{shown}", "sh\necho later")


def test_digests_and_times_may_differ(desk):
    command = "sh\necho 'sha256:0123456789ab   at 2030-01-02T03:04:05Z by a key'"
    assert "2030" in follow_text(desk, command, "text output\nsha256:4f1c09aa27d3 at 2026-10-11T14:30:00Z by …")


def test_a_server_runs_until_the_page_ends(desk):
    server = "sh serves=8470\npython -m http.server --bind 127.0.0.1 8470"
    assert "page.md" in follow_text(desk, server, "sh\ncurl -sS http://127.0.0.1:8470/")
