"""The time and memory that it takes to refuse input that is past a limit."""

import json
import statistics

from benchmarks.harness import CATALOGCTL, require, table
from benchmarks.measured import measured, write_catalog
from catalogctl.model.limits import MAX_BUNDLE_BYTES, MAX_FILE_BYTES, MAX_NODES
from tests.support.credentials import make_credential

LINT = ("lint",)


def run(bench):
    rows = []
    for name, files, command, cause in _cases():
        root = write_catalog(bench, files)
        runs = [measured(bench, CATALOGCTL, *command, cwd=root) for _ in range(bench.runs)]
        output = runs[0].out + runs[0].err
        require(runs[0].code == 1 and cause in output, f"{name} is refused with {cause!r}: {output[:800]}")
        seconds, cpu, memory = (statistics.median(each[at] for each in runs) for at in range(3))
        rows.append([name, f"`{command[0]}`", f"{seconds:.2f}", f"{cpu:.2f}", f"{memory:.0f}"])
    yield table("Refusals", ["Input", "Command", "Seconds", "CPU seconds", "Peak MB"], rows)


def _cases():
    yield "A file of 64 MiB", {"prompts/a.md": "word " * (MAX_BUNDLE_BYTES // 5)}, LINT, "4 MiB a file"
    yield "A bundle past 64 MiB", _large_bundle(), LINT, "64 MiB a bundle"
    for suffix in ("yaml", "json"):
        path, label = f"guardrails/a.{suffix}", suffix.upper()
        start = "a: " if suffix == "yaml" else ""
        yield f"{label} nested 100,000 deep", {path: start + "[" * 100_000 + "]" * 100_000}, LINT, "nesting 100 deep"
        yield f"Flat {label} past 1,000,000 nodes", {path: f"{start}[{'1,' * MAX_NODES}1]"}, LINT, "1,000,000 nodes"
    yield "A YAML block list past 1,000,000 nodes", {"guardrails/a.yaml": "- a\n" * (MAX_NODES + 9_000)}, LINT, "nodes"
    aliases = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
    yield "Aliases that expand to 9^12 nodes", {"guardrails/a.yaml": aliases}, LINT, "1,000,000 nodes"
    loops = "{% for a in range(9999) %}{% for b in range(9999) %}{% for c in range(9999) %}" + "{% endfor %}" * 3
    endless = {"prompts/a.md": f"---\nsyntax: jinja\n---\nHello.{loops}"}
    yield "A template that loops 10^12 times", endless, ("render", "prompts/a.md"), "limit"
    token = make_credential("github").text
    yield "A 1 MB line of words with a key", {"prompts/a.md": "word " * 200_000 + token}, LINT, "[secret]"
    yield "A 1 MB line of spaces with a key", {"prompts/a.md": f"key ={' ' * 1_000_000}{token}"}, LINT, "[secret]"
    passwords = "".join(f"password: Zk4#w{index}q!x " for index in range(42_000))
    yield "A 1 MB line of 42,000 passwords", {"prompts/a.md": passwords}, LINT, "more findings follow"
    yield "A 1 MB line of hidden text", {"prompts/a.md": "a\u202e" * 250_000}, LINT, "more findings follow"


def _large_bundle():
    names = [f"p{index}" for index in range(MAX_BUNDLE_BYTES // MAX_FILE_BYTES + 1)]
    line = "Answer briefly, and say which order you mean.\n"
    files = {f"prompts/{name}.md": f"{name}\n" + line * (MAX_FILE_BYTES // len(line) - 1) for name in names}
    spec = {"prompt": names[0], "prompts": names[1:], "model": "a"}
    bundle = {"apiVersion": "catalog.corp/v1", "kind": "CatalogBundle", "metadata": {"name": "a"}, "spec": spec}
    return files | {"bundles/a.json": json.dumps(bundle), "models/a.yaml": "{provider: openai, name: a-2025-04-14}"}
