import pytest

from catalogctl.source.edit_yaml import edited_yaml
from tests.importers.exports import CHAT, langfuse

AMOUNT = {"type": "object", "properties": {"amount": {"type": "number"}}}
REFUND = {"name": "refund", "description": "Refunds.", "inputSchema": AMOUNT}
LOOK = {"name": "look", "description": "Looks.", "inputSchema": {"type": "object", "properties": {}}}
BY_HAND = """\
# Finance owns this file.
tools:
  # Money moves here.
  - name: refund
    description: Refunds.
    parameters:
      type: object
      properties:
        amount: {type: number}
    side_effect: money  # Agreed in March.
    sandbox: {egress: payments, identity: refunds}
    handler: billing.refund
    roles: [lead]
    requires_human_approval_above_usd: 50
    amount_argument: amount
    approval: always
  - name: escalate
    description: Hands over.
    parameters: {type: object, properties: {}}
    side_effect: write
    sandbox: {egress: none}
allowlist: {product: shop, roles: [lead]}
"""
either_way = pytest.mark.parametrize("force", [(), ("--force",)])


def edit(desk, path, old, new):
    text = (desk.root / path).read_text()
    assert old in text
    (desk.root / path).write_text(text.replace(old, new, 1))


def again(desk, content, *options):
    desk.report = desk.take(content, *options)


@either_way
@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_new_description_changes_nothing_else(desk, force, is_recorded):
    desk.take([REFUND])
    (desk.root / "tools/input.yaml").write_text(BY_HAND)
    if not is_recorded:
        (desk.root / ".imported.json").unlink()
    again(desk, [REFUND | {"description": "Refunds an order."}], "--side-effect", "read", *force)
    assert (desk.root / "tools/input.yaml").read_text() == BY_HAND.replace("Refunds.", "Refunds an order.")
    assert desk.report["tools"][0]["side_effect"] == "money"
    assert "the file's own, 'money', is kept" in desk.notes()


@either_way
def test_a_limit_added_to_a_schema_survives_a_new_argument(desk, force):
    desk.tools([REFUND])
    edit(desk, "tools/input.yaml", "type: number", "type: number\n          maximum: 500")
    edit(desk, "tools/input.yaml", "Refunds.", "Refunds, once.")
    properties = {"order": {"type": "string"}, "amount": {"type": "number", "minimum": 0}}
    tool = desk.tools([REFUND | {"inputSchema": AMOUNT | {"properties": properties}}], *force)["refund"]
    assert list(tool["parameters"]["properties"].items()) == [
        ("order", {"type": "string"}),
        ("amount", {"type": "number", "maximum": 500, "minimum": 0}),
    ]
    assert tool["description"] == "Refunds, once."


def test_an_edit_that_the_input_replaces_is_named_and_copied(desk):
    desk.tools([REFUND])
    edit(desk, "tools/input.yaml", "Refunds.", "Mine.")
    assert desk.tools([REFUND | {"description": "Theirs."}])["refund"]["description"] == "Theirs."
    assert "description, which was 'Mine.'" in desk.notes()
    assert "Mine." in (desk.root / "tools/input.yaml.orig").read_text()
    assert desk.errors() == []


def test_without_a_record_a_schema_is_replaced_and_each_loss_is_named_and_copied(desk):
    (desk.root / "tools").mkdir()
    (desk.root / "tools/input.yaml").write_text(BY_HAND.replace("{type: number}", "{type: number, maximum: 5}"))
    assert desk.tools([REFUND])["refund"]["parameters"] == AMOUNT
    assert "parameters.properties.amount.maximum, which was 5" in desk.notes()
    assert "maximum: 5" in (desk.root / "tools/input.yaml.orig").read_text()


def test_an_approval_is_pointed_out_when_an_argument_goes(desk):
    desk.take([REFUND])
    (desk.root / "tools/input.yaml").write_text(BY_HAND)
    again(desk, [REFUND | {"inputSchema": {"type": "object", "properties": {"cents": {"type": "integer"}}}}])
    assert "no longer has the argument amount" in desk.notes()


def test_a_new_tool_is_unclassed_and_has_its_comment(desk):
    desk.tools([REFUND])
    again(desk, [LOOK | {"annotations": {"readOnlyHint": True}}])
    assert [tool.get("side_effect") for tool in desk.read("tools/input.yaml")["tools"]] == ["read", None]
    assert "hints suggest read\n  - name: look" in (desk.root / "tools/input.yaml").read_text()
    assert "not in this import, and is kept" in desk.notes()


def test_a_removed_tool_stays_out_until_it_is_asked_for(desk):
    desk.tools([REFUND, LOOK])
    (desk.root / "tools/input.yaml").write_text(BY_HAND)
    assert list(desk.tools([REFUND, LOOK], "--force")) == ["refund", "escalate"]
    assert "removed from the file" in desk.notes()
    assert list(desk.tools([REFUND, LOOK], "--only", "look")) == ["refund", "escalate", "look"]


def test_a_renamed_tool_is_found_by_its_handler(desk):
    desk.tools([REFUND | {"name": "shop.refund"}])
    edit(desk, "tools/input.yaml", "name: shop_refund", "name: pay_back")
    tools = desk.tools([REFUND | {"name": "shop.refund", "description": "New."}])
    assert [(name, tool["description"]) for name, tool in tools.items()] == [("pay_back", "New.")]


def test_merge_keys_and_line_ends_are_kept(desk):
    desk.take([REFUND, LOOK])
    text = (
        "tools:\n  - &base\n    name: look\n    description: Looks.\n    parameters: {type: object, properties: {}}\n"
        "    side_effect: read\n    sandbox: {egress: none}\n  - <<: *base\n    name: refund\n    description: Old.\n"
    ).replace("\n", "\r\n")
    (desk.root / "tools/input.yaml").write_bytes(text.encode())
    desk.take([REFUND | {"description": "New."}, LOOK])
    assert (desk.root / "tools/input.yaml").read_bytes() == text.replace("Old.", "New.").encode()


@either_way
@pytest.mark.parametrize("path", ["tools/input.yaml", ".imported.json"])
def test_a_file_that_cannot_be_read_is_never_replaced(desk, force, path):
    desk.take([REFUND])
    (desk.root / path).write_text("tools: [\n<<<<<<< HEAD\n")
    before = desk.written()
    assert desk.take([LOOK], *force, code=4)["error"]["place"].startswith(path)
    assert desk.written() == before


@either_way
def test_every_file_of_a_prompt_keeps_its_edits(desk, force):
    config = {"model": "gpt-4.1", "temperature": 0.2, "seed": 1, "verbosity": "low", "index": "a", "depth": 3}
    desk.take(langfuse("p", "Be {{tone}}.", **config), "--bundle")
    edit(desk, "prompts/p.md", "variables:\n- tone", "# Legal wrote this.\nvariables:\n  tone: {enum: [kind]}")
    edit(desk, "serving/p.yaml", "spec:\n", "spec:\n  callerMay: [user]  # For abuse reports.\n")
    edit(desk, "bundles/p.yaml", "spec:\n", "spec:\n  # The first cell.\n  cells: [eu]\n")
    edit(desk, "configs/p.yaml", "depth: 3", "depth: 5")
    config = {"model": "gpt-4.1-mini", "temperature": 0.7, "index": "b", "depth": 3}
    desk.take(langfuse("p", "Be {{tone}}, {{name}}.", **config), "--bundle", *force)

    prompt = desk.prompt("p")
    assert prompt.messages[0].content == "Be {{tone}}, {{name}}."
    assert prompt.variables == {"tone": {"enum": ["kind"]}, "name": {}}
    assert (prompt.sampling.temperature, prompt.sampling.seed) == (0.7, None)
    assert desk.read("serving/p.yaml")["spec"] == {"callerMay": ["user"]}
    links = {"prompt": "p", "servingConfig": "p", "config": "p", "model": "openai/gpt-4.1-mini"}
    assert desk.read("bundles/p.yaml")["spec"] == {"cells": ["eu"]} | links
    assert desk.read("configs/p.yaml") == {"index": "b", "depth": 5}
    written = str(desk.written())
    assert all(comment in written for comment in ("# Legal wrote this.", "# For abuse reports.", "# The first cell."))
    assert ".orig" not in written


def test_a_text_that_both_changed_needs_force_and_is_copied(desk):
    desk.take(langfuse("p", CHAT))
    edit(desk, "prompts/p.yaml", "Be ", "Always be ")
    desk.take(langfuse("p", [CHAT[0], {"role": "user", "content": "Q: {{question}}"}]))
    assert [each.content for each in desk.prompt("p").messages] == ["Always be {{ tone }}.", "Q: {{question}}"]
    newer = langfuse("p", [{"role": "system", "content": "Sound {{ tone }}."}, CHAT[1]])
    assert "both the file and the input" in desk.take(newer, code=4)["error"]["message"]
    desk.take(newer, "--force")
    assert desk.prompt("p").messages[0].content == "Sound {{ tone }}."
    assert "Always be" in (desk.root / "prompts/p.yaml.orig").read_text()


def test_a_prompt_that_no_import_wrote_needs_force(desk):
    (desk.root / "prompts").mkdir()
    (desk.root / "prompts/p.md").write_text("Mine.\n")
    assert desk.take(langfuse("p", "Theirs."), code=4)["error"]["place"] == "prompts/p.md"


def test_a_text_prompt_that_became_a_chat_changes_its_extension(desk):
    desk.take(langfuse("p", "Be {{ tone }}."))
    edit(desk, "prompts/p.md", "---\n", "---\n# Keep it short.\nstop: [END]\n")
    assert desk.take(langfuse("p", CHAT))["files"] == ["prompts/p.yaml"]
    assert not (desk.root / "prompts/p.md").exists()
    assert (len(desk.prompt("p").messages), desk.prompt("p").stop) == (2, ("END",))
    assert "# Keep it short." in (desk.root / "prompts/p.yaml").read_text()
    assert desk.errors() == []


def test_a_generation_config_keeps_the_engine(desk):
    desk.take({"do_sample": True, "temperature": 0.7, "top_k": 20}, "--id", "m")
    edit(desk, "serving/m.yaml", "spec:\n", "spec:\n  engine: {dtype: bfloat16}\n")
    desk.take({"do_sample": True, "temperature": 0.6}, "--id", "m")
    assert desk.read("serving/m.yaml")["spec"] == {"engine": {"dtype": "bfloat16"}, "sampling": {"temperature": 0.6}}


def test_roles_stay_with_their_handler_when_names_shift(desk):
    desk.tools([REFUND | {"name": "a.b"}])
    edit(desk, "tools/input.yaml", "side_effect: read", "side_effect: money\n    roles: [lead]")
    tools = desk.tools([REFUND | {"name": "a.b"}, LOOK | {"name": "a_b"}])
    assert [(name, tool["handler"], tool["description"], tool.get("roles")) for name, tool in tools.items()] == [
        ("a_b", "a.b", "Refunds.", ["lead"]),
        ("a_b_2", "a_b", "Looks.", None),
    ]
    assert desk.tools([REFUND | {"name": "a.b"}, LOOK | {"name": "a_b"}]) == tools


def test_lists_keep_their_indentation_when_another_line_changes():
    text = "tools:\n  - name: a\n    roles:\n    - x\n    - y\n    tags:\n        - t\n"
    before = {"tools": [{"name": "a", "roles": ["x", "y"], "tags": ["t"]}]}
    after = {"tools": [{"name": "a", "roles": ["w", "x", "y", "z"], "tags": ["t"], "note": "n"}]}
    expected = (
        "tools:\n  - name: a\n    roles:\n    - w\n    - x\n    - y\n    - z\n    tags:\n        - t\n    note: n\n"
    )
    assert edited_yaml(text, before, after, "the input") == expected


def test_a_long_file_of_like_lines_keeps_its_indentation():
    def text(names):
        return "tools:\n" + "".join(f"  - name: {name}\n    roles:\n    - x\n    note: {name}\n" for name in names)

    def data(names):
        return {"tools": [{"name": name, "roles": ["x"], "note": name} for name in names]}

    before = [f"tool{number}" for number in range(60)]
    after = ["renamed", *before[1:]]
    assert edited_yaml(text(before), data(before), data(after), "the input") == text(after)
