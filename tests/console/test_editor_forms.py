"""Line numbers, findings at their lines, and the forms, in which nobody needs YAML."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.console.editing import PROMPT_DEFINITION, added, describe, description, open_editor, part
from tests.console.running import TOOLSET, console, hand_over, key, make_shop
from tests.console.steps import confirm, press, retype
from tests.support.every_key import SERVING, TOOLS
from tests.support.shop import PROMPT

pytestmark = pytest.mark.slow

SERVING_DEFINITION = "serving/support-serve-default"
TRICKY = 'Größe: orders like #1042, "quoted", {x} & *y\n- no: 1'


@pytest.fixture
def shop(tmp_path):
    shop = make_shop(tmp_path)
    for definition in (TOOLSET, PROMPT_DEFINITION, SERVING_DEFINITION):
        hand_over(shop, definition)
    return shop


@pytest.fixture
def desk(shop):
    with console(shop, *key("desk")) as running:
        yield running


def publish_and_pull(page, shop):
    press(page, "Publish…")
    confirm(page, "Publish", "Nothing serves it yet")
    shop("pull", "--owned")


def test_tools_are_edited_in_a_form_and_a_description_is_kept_whole(page, desk, shop):
    before = shop.read(TOOLS)
    describe(open_editor(page, desk), TRICKY)
    press(part(page, "Tool refund_order"), "Remove")
    expect(page.get_by_role("button", name="Add a tool")).to_be_focused()
    press(page, "Add a tool")
    part(page, "Tool new_tool").get_by_label("Name").fill("track")
    tool = part(page, "Tool track")
    expect(page.locator("aside .bad").first).to_be_visible()
    tool.get_by_label("What it does").select_option(label="only reads")
    tool.get_by_label("Description").fill("yes")
    press(tool, "Add a parameter")
    part(tool, "Parameter new_parameter").get_by_label("Required").check()
    part(tool, "Parameter new_parameter").get_by_label("Name").fill("carrier")
    part(tool, "Parameter carrier").get_by_label("Allowed values").fill("no\n007\n")
    publish_and_pull(page, shop)

    after = json.loads((shop.cwd / TOOLS).read_text())
    [first, track] = after["tools"]
    assert first == before["tools"][0] | {"description": TRICKY} and after["allowlist"] == before["allowlist"]
    assert (track["name"], track["description"], track["side_effect"]) == ("track", "yes", "read")
    carrier = {"type": "string", "enum": ["no", "007"]}
    assert track["parameters"] == {"type": "object", "properties": {"carrier": carrier}, "required": ["carrier"]}


def test_a_description_that_the_source_would_cut_is_not_published(page, desk):
    retype(open_editor(page, desk), "Look up one order by its number.", "Größe. # See 1042")
    expect(page.locator(".rows > .bad")).to_have_text(re.compile("^3 .*the rest of the text is left out"))
    expect(page.get_by_role("button", name="Publish…")).to_be_disabled()
    retype(page, "Größe. # See 1042", '"Größe. # See 1042"')
    expect(added(page).last).to_contain_text("1042")

    retype(page, "tools:", "tools: [")
    expect(page.get_by_role("button", name="Form", exact=True)).to_be_disabled()
    retype(page, "tools: [", "tools:")
    press(page, "Form")
    expect(description(page)).to_have_value("Größe. # See 1042")


def test_sampling_is_edited_in_a_form_that_shows_a_wrong_number_at_its_field(page, desk, shop):
    temperature = open_editor(page, desk, SERVING_DEFINITION).get_by_label("Temperature")
    temperature.fill("0,7")
    expect(temperature).to_have_accessible_description(re.compile("must be a number"))
    press(page, "Sampling: Temperature")
    expect(temperature).to_be_focused()
    # What is being typed stays as it is over a save.
    temperature.fill("0.70")
    expect(page.get_by_role("region", name="Changes")).to_contain_text("0.7")
    page.keyboard.type("5")
    page.get_by_label("Top p").fill("")
    publish_and_pull(page, shop)
    assert shop.read(SERVING)["spec"]["sampling"] == {"temperature": 0.705, "maxTokens": 2048}


def test_a_variable_is_added_and_published_by_keyboard_alone(page, desk, shop):
    def tab_to(control, keys="Tab"):
        expect(control).to_be_enabled()
        for _ in range(60):
            page.keyboard.press(keys)
            if control.evaluate("(control) => control === document.activeElement"):
                return
        pytest.fail(f"{keys} does not reach {control}")

    def choose(name, keys="Tab"):
        tab_to(page.get_by_role("button", name=name, exact=True), keys)
        page.keyboard.press("Enter")

    tab_to(open_editor(page, desk, PROMPT_DEFINITION).get_by_label("System message"))
    page.keyboard.press("Control+End")
    page.keyboard.type("\nGreet {{ guest }}.")
    expect(page.locator(".rows > .bad")).to_contain_text("'guest' is not declared")
    choose("Add a variable")
    expect(part(page, "Variable new_variable").get_by_label("Name")).to_be_focused()
    page.keyboard.type("locale")
    expect(page.get_by_text("Not saved: another variable has this name")).to_be_visible()
    page.keyboard.press("Control+a")
    page.keyboard.type("guest")
    tab_to(part(page, "Variable guest").get_by_label("Default"))
    page.keyboard.type("guest #1")

    choose("Discard draft", "Shift+Tab")
    choose("Discard")
    expect(page.get_by_role("button", name="Form", exact=True)).to_be_focused()
    choose("Earlier texts")
    choose("Make this the draft")
    choose("Publish…")
    choose("Publish")
    expect(page.locator("#notice")).to_contain_text("Nothing serves it yet")
    shop("pull", "--owned")
    assert "guest #1" in (shop.cwd / PROMPT).read_text() and "Greet {{ guest }}." in (shop.cwd / PROMPT).read_text()


@pytest.mark.parametrize(("mode", "link"), [("Source", "line 55"), ("Form", "System message, line 55")])
def test_the_link_to_line_55_scrolls_there(page, desk, mode, link):
    press(open_editor(page, desk, PROMPT_DEFINITION), mode)
    box = page.locator(".numbered textarea")
    expect(box).to_have_accessible_name(PROMPT if mode == "Source" else "System message")
    lines = box.input_value().split("\n")
    lines += ["A line so long that it wraps. " * 6] * (120 - len(lines))
    lines[54] = "Greet {{ nobody }}."
    box.fill("\n".join(lines))
    row = page.locator(".rows > .bad")
    expect(row).to_have_text(re.compile("^55Greet.*'nobody' is not declared"))
    page.evaluate("scrollTo(0, 0)")
    expect(row).not_to_be_in_viewport()

    press(page, link)
    expect(row).to_be_in_viewport(ratio=1)
    expect(box).to_be_focused()
    assert box.evaluate("(box) => box.value.slice(box.selectionStart, box.selectionEnd)") == lines[54]
    # The numbers are beside their lines only if the copy wraps as the text does.
    assert box.evaluate("(box) => box.scrollHeight === box.clientHeight")
    row.click(force=True, position={"x": 100, "y": 10})
    assert box.evaluate("(box) => box.value.slice(0, box.selectionStart).split('\\n').length") == 55


@pytest.mark.parametrize(
    ("definition", "mode", "label"),
    [
        (TOOLSET, "Form", "Description"),
        (PROMPT_DEFINITION, "Form", "System message"),
        (PROMPT_DEFINITION, "Source", PROMPT),
    ],
)
def test_typing_keeps_the_carriage_returns_that_a_text_has(page, tmp_path, definition, mode, label):
    shop, text = make_shop(tmp_path), "One.\r\nTwo.\r\nThree."
    tools = shop.read(TOOLS)
    tools["tools"][0]["description"] = text
    shop.write({TOOLS: json.dumps(tools)})
    (shop.cwd / PROMPT).write_bytes(text.replace("\r\n", "\r\r\n").encode())
    shop.release(None, "--all-cells")
    hand_over(shop, definition)
    with console(shop, *key("desk")) as desk:
        press(open_editor(page, desk, definition), mode)
        expect(page.get_by_label(label).first).to_have_value(re.compile(r"^One\.\nTwo"))
        page.get_by_label(label).first.press("Control+Home")
        page.keyboard.type("So: ")
        expect(added(page)).to_contain_text("So:")
        page.keyboard.type("😀 ")
        publish_and_pull(page, shop)
    prompt = (shop.cwd / PROMPT).read_bytes().decode().replace("\r\n", "\n").rstrip("\n")
    assert (shop.read(TOOLS)["tools"][0]["description"] if definition == TOOLSET else prompt) == f"So: 😀 {text}"
