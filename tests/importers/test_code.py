"""`import MODULE:NAME`: running the module, `--check`, and importing again."""

import pytest

from catalogctl.source.importers.code import run_reader

TOOLS = '''
from typing import Literal

def get_order(order_id: str, verbose: bool = False):
    """Looks an order up.

    Args:
        order_id: The order's number.
    """

def refund(order_id: str, amount: float, reason: Literal["late", "broken"] | None = None):
    """Pays money back."""

TOOLS = [get_order, refund]
'''
FILE = "tools/app.yaml"


def write(desk, code, name="app.py"):
    (desk.root / name).write_text(code)


def edit(desk, old, new):
    text = (desk.root / FILE).read_text()
    assert old in text
    (desk.root / FILE).write_text(text.replace(old, new, 1))


def differences(desk, *options):
    before = desk.written()
    result = desk.run("app:TOOLS", "--check", *options, code=None)
    assert desk.written() == before
    assert result["ok"] == (not result["differences"])
    return [f"{each['tool']}: {each['message']}" for each in result["differences"]]


@pytest.fixture
def imported(desk):
    write(desk, TOOLS)
    desk.run("app:TOOLS", "--side-effect", "read")
    return desk


def test_the_result_lints_clean_and_is_the_same_twice(imported):
    assert imported.read(FILE)["tools"][0] == {
        "name": "get_order",
        "description": "Looks an order up.",
        "parameters": {
            "type": "object",
            "properties": {
                "order_id": {"type": "string", "description": "The order's number."},
                "verbose": {"type": "boolean", "default": False},
            },
            "required": ["order_id"],
            "additionalProperties": False,
        },
        "side_effect": "read",
        "sandbox": {"egress": "none"},
    }
    assert imported.errors() == []
    before = imported.written()
    assert imported.run("app:TOOLS")["unchanged"] == [FILE]
    assert imported.written() == before
    assert not any("pycache" in path for path in before)


@pytest.mark.slow
@pytest.mark.parametrize("has_record", [True, False])
def test_importing_again_keeps_what_the_catalog_added(imported, has_record):
    edit(imported, "  - name: refund\n", "  # Finance reviews this.\n  - name: refund\n    roles: [agent]  # Only.\n")
    edit(imported, "  type: number\n", "  type: number\n          maximum: 500  # The limit.\n")
    edit(imported, "  - name: refund\n", "  - name: refund\n    approval: {when: {required: [reason]}}\n")
    if not has_record:
        (imported.root / ".imported.json").unlink()
    before = (imported.root / FILE).read_text()
    assert differences(imported) == []

    write(imported, TOOLS.replace("Pays money back.", "Refunds.").replace("amount: float", "amount: float, to: str"))
    assert differences(imported) == [
        "refund: the description differs",
        "refund: the argument to is in the code, and not in the catalog",
    ]
    imported.run("app:TOOLS", "--side-effect", "write")
    after = (imported.root / FILE).read_text().splitlines()
    lost = [line.strip() for line in before.splitlines() if line not in after]
    assert lost == ["description: Pays money back."]
    refund = imported.read(FILE)["tools"][1]
    assert (refund["description"], refund["side_effect"]) == ("Refunds.", "read")
    assert refund["parameters"]["required"] == ["order_id", "amount", "to"]
    assert differences(imported) == []


def test_a_tool_that_left_stays_and_a_new_one_has_no_class(imported):
    write(imported, TOOLS.replace("get_order", "find_order"))
    failure = imported.cli("import", "app:TOOLS", "--check", code=1)
    assert "find_order: the tool is in the code, and not in the catalog" in failure.out
    assert "2 differences" in failure.err
    notes = imported.run("app:TOOLS")["notes"]
    assert [note["subject"] for note in notes if "is kept" in note["message"]] == ["get_order"]
    classes = {tool["name"]: tool.get("side_effect") for tool in imported.read(FILE)["tools"]}
    assert classes == {"get_order": "read", "refund": "read", "find_order": None}
    assert differences(imported) == ["get_order: the tool is in the catalog, and not in the code"]
    assert differences(imported, "--only", "refund") == []


def test_check_reads_a_schema_in_its_own_file(desk):
    write(desk, 'def ping(host: str):\n    """Pings."""\nTOOLS = [ping]')
    for folder in ("tools", "schemas"):
        (desk.root / folder).mkdir()
    write(desk, "tools:\n  - {name: ping, schema: ping, side_effect: read, sandbox: {egress: none}}\n", FILE)
    schema = "{description: Pings., type: object, properties: {host: {type: integer}}, required: [host]"
    write(desk, schema + ", additionalProperties: false}", "schemas/ping.yaml")
    assert differences(desk) == [
        "ping: the type of the argument host is 'string' in the code, and 'integer' in the catalog"
    ]


def test_what_a_module_prints_or_leaves_running_does_no_harm(desk):
    noise = "import os, sys, threading\nprint('hi')\nos.write(1, b'raw')\nassert not sys.argv[1:]\n"
    write(desk, noise + "threading.Thread(target=threading.Event().wait).start()\n" + TOOLS)
    write(desk, "raise RuntimeError", "msgspec.py")
    assert [tool["name"] for tool in desk.run("app:TOOLS")["tools"]] == ["get_order", "refund"]


@pytest.mark.parametrize(
    ("code", "reference", "status", "message"),
    [
        ("import os\nos.environ['NO_KEY']", "app:T", 1, "app.py:2: app:T raised KeyError: 'NO_KEY'"),
        ("\ndef (", "app:T", 1, "app.py:2: app:T raised SyntaxError"),
        ("import not_installed", "app:T", 1, "Python environment"),
        ("import sys\nsys.exit('Set a key.')", "app:T", 1, "status 1 while it was imported, after it printed: Set a"),
        ("import os\nos._exit(0)", "app:T", 1, "exited with status 0"),
        ("", "ap.tools:T", 3, "no module ap"),
        ("TOOLS = []", "app:TOOL", 3, "app has no TOOL"),
        ("T = []", "app:T", 1, "it has no tools"),
        ("T = [3]", "app:T", 1, "the type int is not a tool"),
        ("class Db: ...\ndef f(a: int, db: Db): ...", "app:f", 1, "app:f: f: the type of its argument db has no JSON"),
    ],
)
def test_a_bad_module_gets_a_clear_error(desk, code, reference, status, message):
    write(desk, code)
    failure = desk.cli("import", reference, code=status)
    assert message in " ".join(failure.err.split())
    assert "Traceback" not in failure.err
    assert list(desk.written()) == ["app.py"]


def test_a_module_that_never_returns_is_stopped(desk, monkeypatch):
    monkeypatch.setattr(run_reader, "TIMEOUT_SECONDS", 0.2)
    write(desk, "import time\ntime.sleep(60)")
    assert "took more than" in desk.cli("import", "app:T", code=1).err


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["app:file"], 0),
        (["app"], 3),
        (["./app:T"], 3),
        (["app:v1.json"], 3),
        (["app.py:T"], 3),
        (["app.py"], 2),
        (["app:T", "app:file"], 2),
        (["app:file", "--check"], 2),
    ],
)
def test_nothing_else_runs_a_module(desk, arguments, status):
    write(desk, "open('ran', 'w')")
    write(desk, '{"name": "ping", "description": "Pings."}', "app:file")
    desk.run(*arguments, code=status)
    assert not (desk.root / "ran").exists()


@pytest.mark.parametrize("argument", ["app.tools", "app/tools:T", "app.py:T", "my-tools:T"])
def test_what_may_be_meant_as_code_is_shown_the_form(desk, argument):
    assert "MODULE:NAME" in desk.cli("import", argument, code=3).err
    assert "MODULE:NAME" not in desk.cli("import", "tools.json", code=3).err


def test_the_catalogs_folder_is_not_taken_for_the_module(imported):
    error = " ".join(imported.cli("import", "tools:TOOLS", code=3).err.split())
    assert "That is the folder" in error


def test_check_without_the_id_names_the_toolsets(desk):
    write(desk, TOOLS)
    assert "toolset: orders" in desk.cli("import", "app:TOOLS", "--id", "orders").out
    assert "toolset: orders" not in desk.cli("import", "app:TOOLS", "--id", "orders").out
    error = " ".join(desk.cli("import", "app:TOOLS", "--check", code=1).err.split())
    assert "the catalog has no toolset app" in error
    assert "--id: orders" in error


def test_spaces_that_a_formatter_removes_are_no_difference(desk):
    write(desk, 'def f():\n    """One. \n\n    Two,  \n    three.\n    """')
    desk.run("app:f")
    assert desk.read(FILE)["tools"][0]["description"] == "One.\n\nTwo,\nthree."
