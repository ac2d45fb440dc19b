"""`lint` on catalogs of 1,000 and 10,000 files, beside stock detect-secrets."""

import json
import random
import statistics

import yaml

from benchmarks.harness import CATALOGCTL, require, table
from benchmarks.measured import measured, write_catalog

_WORDS = """
the the the a a to to of and and in is for with when if not you your customer order refund answer ask check policy
account delivery address invoice explain politely never always before after summary example request response tool
language format list step result error retry limit number date status product price team support question source
context document field value user should must can only each key token password secret
"""
_VOCABULARY = _WORDS.split()


def run(bench):
    rows, cpu = [], {}

    def add(name, root, count, runs):
        size = sum(file.stat().st_size for file in root.rglob("*") if file.is_file()) / 1e6
        seconds, cpu[name, count], memory = (statistics.median(each[at] for each in runs) for at in range(3))
        rows.append([name, f"{count:,}", f"{size:.1f}", f"{seconds:.2f}", f"{cpu[name, count]:.2f}", f"{memory:.0f}"])

    for count in (10_000, 1_000):
        root = write_catalog(bench, generated_files(count))
        runs = [measured(bench, CATALOGCTL, "lint", "--json", cwd=root) for _ in range(bench.runs)]
        require(json.loads(runs[0].out)["findings"] == [] and not runs[0].code, f"lint is clean: {runs[0].out[:800]}")
        add("catalogctl lint", root, count, runs)
    stock = measured(bench, CATALOGCTL.with_name("detect-secrets"), "scan", "--all-files", "--no-verify", cwd=root)
    require(stock.code == 0 and "results" in json.loads(stock.out), f"detect-secrets runs: {stock.err[-500:]}")
    add("detect-secrets", root, 1_000, [stock])
    yield table("Lint", ["Command", "Files", "MB", "Seconds", "CPU seconds", "Peak MB"], rows)
    ours = cpu["catalogctl lint", 1_000]
    ratios = [
        ["detect-secrets over lint, 1,000 files", f"{cpu['detect-secrets', 1_000] / ours:.1f}"],
        ["10,000 files over 1,000", f"{cpu['catalogctl lint', 10_000] / ours:.1f}"],
    ]
    yield table("Lint, ratios of CPU time", ["Ratio", "Measured"], ratios)


def generated_files(count):
    """Twenty files a product: nine prompts, two skills with a resource each, and one of every other kind."""
    files = {}
    for index in range(count // 20):
        chance, name = random.Random(index), f"p{index}"
        prompts = [f"{name}/prompt-{number}" for number in range(9)]
        for prompt in prompts:
            files[f"prompts/{prompt}.md"] = (
                f"---\nvariables: [locale]\n---\nAnswer in {{{{ locale }}}}.\n{_page(chance)}"
            )
        skills = [f"{name}-skill-{number}" for number in range(2)]
        for skill in skills:
            header = f"---\nname: {skill}\ndescription: {_sentence(chance)}\n---\n"
            files[f"skills/{skill}/SKILL.md"] = header + _page(chance)
            files[f"skills/{skill}/references/notes.md"] = _page(chance)
        serving = {"sampling": {"temperature": 0.2, "maxTokens": 2048}, "guardrails": name, "structuredOutput": name}
        bundle = {"prompt": prompts[0], "prompts": prompts[1:], "agents": [name]}
        bundle |= dict.fromkeys(("toolset", "servingConfig", "model"), name)
        documents = {
            "guardrails": {"rules": [_sentence(chance) for _ in range(12)]},
            "models": {"provider": "openai", "name": "gpt-4.1-mini-2025-04-14"},
            "serving": _resource("ServingConfig", name, serving),
            "agents": {"prompt": prompts[1], "model": name, "skills": skills},
            "bundles": _resource("CatalogBundle", name, bundle),
        }
        files |= {f"{folder}/{name}.yaml": yaml.safe_dump(value) for folder, value in documents.items()}
        files[f"schemas/{name}.json"] = json.dumps(_schema(chance, 12), indent=2)
        files[f"tools/{name}.json"] = json.dumps({"tools": [_tool(chance, number) for number in range(8)]}, indent=2)
    return files


def _sentence(chance):
    return " ".join(chance.choices(_VOCABULARY, k=chance.randint(6, 18))).capitalize() + "."


def _page(chance):
    """Markdown of about 6 KB on average."""
    sections = []
    for _ in range(chance.randint(2, 16)):
        points = "".join(f"- {_sentence(chance)}\n" for _ in range(4))
        prose = " ".join(_sentence(chance) for _ in range(4))
        code = f'```json\n{{"{chance.choice(_VOCABULARY)}": {chance.randrange(1000)}}}\n```'
        sections.append(f"## {_sentence(chance)}\n\n{prose} → `{chance.choice(_VOCABULARY)}`\n\n{points}\n{code}\n")
    return "\n".join(sections)


def _schema(chance, size):
    properties = {f"field_{number}": {"type": "string", "description": _sentence(chance)} for number in range(size)}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _tool(chance, number):
    return {
        "name": f"tool_{number}",
        "description": _sentence(chance),
        "parameters": _schema(chance, 4),
        "side_effect": "read",
        "sandbox": {"egress": "none", "identity": "runner"},
    }


def _resource(kind, name, spec):
    return {"apiVersion": "catalog.corp/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
