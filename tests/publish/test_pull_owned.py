"""`pull --owned` changes in a file only what the operators changed."""

import pytest

from catalogctl.model.errors import InvalidInput
from catalogctl.publish.pull_owned import apply_updates, plan_updates
from catalogctl.source.catalog import Catalog
from catalogctl.verify.ownership import OwnedDefinition
from tests.support.catalog_files import write

TOOLS = """\
# yaml-language-server: $schema=../.schemas/toolset.schema.json
---
tools:
  # Reading is safe.
  - name: find
    description: Find an order.   # Legal wrote this.
    parameters:
      type: object
      properties:
        id: {type: string, default: ~}
        # Support asked for this one.
        limit: {type: number, maximum: 1.50}
    side_effect: read
    roles: [staff, guest]
    sandbox: {egress: none}

  # Money moves here.
  - name: refund
    parameters: {type: object}
    side_effect: money  # See the runbook.
    sandbox:
      egress: none
    description: |
      Refund an order. # This is no comment.
      Ask first.

  # The last resort.
  - name: escalate
    parameters: {type: object}
    description: 'Call a person.'
    side_effect: write
    sandbox: {egress: none}
# The end.
"""
FIND, REFUND, ESCALATE = TOOLS.removesuffix("# The end.\n").split("\n\n")
PROMPT = """\
---
# Reviewed in May.
description: Greets a guest.  # No part of the digest.
variables: [name]
sampling:
    temperature: 0.2  # Higher made things up.
---
Hello {{name}}.
"""
SERVING = """\
apiVersion: catalog.corp/v1
kind: ServingConfig
metadata: {name: default}  # For the dashboard.
spec:
  stop: END  # One is enough.
  sampling:
    temperature: 0.2
  # Keep it strict.
  strict: true
"""
ALIASED = """\
tools:
- {name: a, parameters: {type: object}, description: A, side_effect: read, sandbox: &box {egress: none}}  # First.
- {name: b, parameters: {type: object}, description: B, side_effect: read, sandbox: *box}
- {name: c, parameters: {type: object}, description: C, side_effect: read, sandbox: *box}
"""
SKILL = "---\nname: s  # Short.\n# Shown to the model.\ndescription: Helps.\n---\nDo it.\n"
MESSAGES = (
    "# A chat.\nmessages:\n- role: system  # First.\n  content: Be kind.\n# An example.\n- role: user\n  content: Hi\n"
)
CALLS = """\
messages:
- role: assistant
  tool_calls: [{id: c1, function: {name: find, arguments: '{"id": 7}'}}]  # As logged.
- {role: tool, tool_call_id: c1, content: In Oslo}
"""
MERGED = """\
base: &base {parameters: {type: object}, side_effect: read, sandbox: {egress: none}}
tools:
- <<: *base
  name: b
  description: B
- {name: search, builtin: {openai-responses: {type: web_search}}}
"""
DOTPROMPT = "# Licence.\n---\nmodel: a/b  # Cheap.\nconfig:\n  temperature: 0.2\n---\n\nHello {{name}}.\n"
PROMPTY = "---\nname: Greeter  # Ours.\nauthors: [me]\n---\nsystem:\nHello {{name}}.\n"
GITHUB = 'name: Greeter  # Ours.\nmessages:\n  - role: user\n    content: "Hello {{name}}."\n'


def only_member(root):
    loader = Catalog(root).loader
    return loader.load(next(entry for entry in reversed(loader.under(".")) if entry.id)).member()


def files_in(root):
    return {path.relative_to(root).as_posix(): path.read_bytes().decode() for path in root.rglob("*") if path.is_file()}


def pull(tmp_path, ours, theirs):
    """Returns the files of a catalog that had `ours`, once it has pulled the version in `theirs`."""
    root, new = write(tmp_path / "ours", ours), only_member(write(tmp_path / "theirs", theirs))
    catalog = Catalog(root)
    apply_updates(catalog, plan_updates(catalog, [OwnedDefinition(new.kind, new.id, (), (new,))], force=True))
    assert only_member(root).version == new.version
    return files_in(root)


@pytest.mark.parametrize(
    ("path", "text", "old", "new"),
    [
        ("tools/t.yaml", TOOLS, "Find an order.", "Find my order."),
        ("tools/t.yml", TOOLS, "Ask first.", "Ask twice."),
        ("tools/t.yaml", TOOLS, "id: {type: string", "id: {type: integer"),
        ("tools/t.yaml", TOOLS, "        # Support", "        day:\n          type: string\n        # Support"),
        ("tools/t.yaml", TOOLS, "      Ask first.\n", "      Ask first.\n    handler: pay\n"),
        ("tools/t.yaml", TOOLS, f"{REFUND}\n\n{ESCALATE}", f"{ESCALATE}\n{REFUND}\n"),
        ("tools/t.yaml", TOOLS.replace("\n", "\r\n"), "Find an order.", "Find my order."),
        (
            "tools/t.yaml",
            ALIASED,
            "B, side_effect: read, sandbox: *box",
            "B, side_effect: read, sandbox: {egress: pay}",
        ),
        ("serving/s.yaml", SERVING, "0.2\n", "0.7\n    seed: 1\n"),
        ("schemas/s.json", '{\n\t"type": "string",\n\t"const": true\n}\n', "true", "1"),
        ("prompts/p.md", PROMPT, "Hello", "Welcome"),
        ("prompts/p.md", PROMPT, "0.2", "0.7"),
        ("prompts/p.txt", PROMPT.replace("{{name}}", "you"), "[name]", "[name, room]"),
        ("prompts/p.md", "Hello.\n", "Hello.", "---\nsampling:\n  seed: 1\n---\nHello."),
        ("prompts/p.md", "---\n# Only a comment.\n---\nHello.\n", "Hello", "Welcome"),
        ("prompts/p.j2", "---\n# Jinja.\n---\n{{ a }}\n", "{{ a }}", "{{ a }} {{ b }}"),
        ("prompts/p.yaml", MESSAGES, "Be kind.", "Be brief."),
        ("prompts/p.prompt", DOTPROMPT, "0.2\n---\n\nHello", "0.7\n---\n\n{{greeting}}"),
        ("prompts/p.prompty", PROMPTY, "Hello", "Welcome"),
        ("prompts/p.prompt.yml", GITHUB, "Hello", "Welcome"),
        ("prompts/p.md", PROMPT, "---\nHello", "cache: true\n---\nHello"),
        ("prompts/p.md", PROMPT.replace("variables", "cache: true\nvariables"), "cache: true\n", ""),
        ("prompts/p.md", PROMPT.replace("temperature: 0.2", "reasoningEffort: low"), "low", "max"),
        ("prompts/p.prompt", DOTPROMPT.replace("temperature: 0.2", "reasoning_effort: low"), "low", "max"),
        ("prompts/p.md", "---\n# Long.\ncache: true\n---\nHello.\n", "cache: true\n", ""),
        ("prompts/p.j2", "{{ a | tojson }}\n", "{{ a", "Row: {{ a"),
        ("prompts/p.md", "---\ndescription: Use when: asked\n---\nHello.\n", "Hello", "Welcome"),
        ("prompts/p.yaml", CALLS, "In Oslo", "In Bergen"),
        ("tools/t.yaml", MERGED, "description: B", "description: C"),
        ("tools/t.yaml", MERGED, "web_search", "web_search_preview"),
        (
            "serving/s.yaml",
            SERVING,
            "  strict: true\n",
            "  strict: true\n  options:\n    openai:\n      store: false\n",
        ),
        ("skills/s/skill.md", SKILL, "Helps.\n---\nDo it.", "Helps a lot.\n---\nDo it now."),
    ],
    ids=lambda value: value[:20],
)
def test_the_file_reads_as_if_it_was_edited_by_hand(tmp_path, path, text, old, new):
    edited = {path: text.replace(old, new)}
    assert edited[path] != text
    assert pull(tmp_path, {path: text}, edited) == edited


def test_the_comments_of_a_removed_tool_go_to_the_end(tmp_path):
    without = TOOLS.replace(f"{REFUND}\n\n", "")
    moved = "# These comments were on lines that the operators' version no longer has:\n"
    assert pull(tmp_path, {"tools/t.yaml": TOOLS}, {"tools/t.yaml": without}) == {
        "tools/t.yaml": f"{without}{moved}# Money moves here.\n# See the runbook.\n"
    }


def test_a_file_whose_format_cannot_hold_the_version_is_kept_beside_the_new_one(tmp_path):
    ours = {"prompts/p.md": PROMPT, "prompts/p.md.orig": "From a merge."}
    files = pull(tmp_path, ours, {"prompts/p.yaml": MESSAGES})
    assert files.pop("prompts/p.yaml").startswith("# Reviewed in May.\n# No part of the digest.\n# Higher made")
    assert files == {"prompts/p.md.orig": "From a merge.", "prompts/p.md.orig.orig": PROMPT}


def test_a_file_with_nothing_but_the_old_version_leaves_no_copy(tmp_path):
    assert list(pull(tmp_path, {"prompts/p.md": "Hello.\n"}, {"prompts/p.yaml": MESSAGES})) == ["prompts/p.yaml"]


@pytest.mark.parametrize("broken", [TOOLS + "unknown: 1\n", "tools: [ 'unclosed # Mine.\n", "#" * 5_000_000], ids=len)
def test_a_broken_file_that_is_overwritten_is_kept(tmp_path, broken):
    files = pull(tmp_path, {"tools/t.yaml": broken}, {"tools/t.yaml": TOOLS})
    assert (sorted(files), files["tools/t.yaml.orig"]) == (["tools/t.yaml", "tools/t.yaml.orig"], broken)


def test_a_skill_loses_the_resources_that_the_operators_removed(tmp_path):
    theirs = {"skills/s/SKILL.md": SKILL, "skills/s/new.txt": "New.\n"}
    assert pull(tmp_path, {"skills/s/SKILL.md": SKILL, "skills/s/old.txt": "Old.\n"}, theirs) == theirs


def test_a_version_that_would_not_load_is_not_written(tmp_path):
    ours = {"agents/a.yaml": "prompt: p  # Ours.\n", "prompts/p.md": "Hi"}
    with pytest.raises(InvalidInput, match=r"agent/a would not load .* no prompt 'q'"):
        pull(tmp_path, ours, {"agents/a.yaml": "prompt: q\n", "prompts/q.md": "Hi"})
    assert files_in(tmp_path / "ours") == ours


def test_a_files_own_pin_follows_its_version(tmp_path):
    edited = SERVING.replace("0.2", "0.7")
    old, new = (only_member(write(tmp_path / "x", {"serving/s.yaml": text})).digest for text in (SERVING, edited))
    files = pull(tmp_path, {"serving/s.yaml": f'{SERVING}digest: "{old}"\n'}, {"serving/s.yaml": edited})
    assert files == {"serving/s.yaml": f"{edited}digest: {new}\n"}


def test_a_fallbacks_config_is_updated_before_the_one_that_lists_it(tmp_path):
    ours = {"models/m.yaml": "{provider: openai, name: gpt}", "configs/app.yaml": "k: 4  # Tuned.\n"}
    ours |= {"serving/a.yaml": "spec: {}\n", "serving/b.yaml": "spec:\n  fallbacks:\n    - model: m\n"}
    theirs = ours | {
        "serving/a.yaml": "spec:\n  fallbacks:\n    - model: m\n      servingConfig: b\n",
        "serving/b.yaml": "spec: {}\n",
        "configs/app.yaml": "k: 8  # Tuned.\n",
    }
    loader, catalog = Catalog(write(tmp_path / "theirs", theirs)).loader, Catalog(write(tmp_path / "ours", ours))
    names = [("serving", "a"), ("serving", "b"), ("config", "app")]
    owned = [OwnedDefinition(*name, (), (loader.by_id(*name).member(),)) for name in names]
    apply_updates(catalog, plan_updates(catalog, owned, force=True))
    assert files_in(catalog.root) == theirs
