"""CPU time and peak memory of each command on a directory store, at the usual size and at ten times it."""

import json
from itertools import cycle, islice

import yaml
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from benchmarks.harness import CATALOGCTL, require, table
from benchmarks.measured import measured, write_catalog
from benchmarks.workload import PRODUCTS, product_files
from catalogctl.signing.keys import generate_key, public_key_of, public_pem

# The first product of every catalog here, and its bundle.
FIRST = "support-0"
ONE_CELL = f"{FIRST}/cell-0:production"
_SIGNERS = {"ci": ("publisher", "releaser"), "evals": ("evaluator",), "lead": ("security",)}
_TOOLS = f"tools/{FIRST}.json"
_VARIABLES = "--var locale=de --var plan=pro --message Hello --model m"


class Job:
    """A catalog with its keys, and what each command cost in it. Commands change the store, so each runs once."""

    def __init__(self, bench, products=1, cells=40):
        self.bench, self.costs = bench, {}
        self.cells = [f"cell-{number}" for number in range(cells)]
        self.products = [f"{name}-{number}" for number, name in enumerate(islice(cycle(PRODUCTS), products))]
        files = {"catalog.yaml": yaml.safe_dump({"cells": self.cells}), ".gitignore": ".catalog\n*.key\n"}
        self.root = write_catalog(bench, files | _trust())
        self.write_products(release=1)
        author = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com")
        for words in (("init",), ("add", "."), (*author, "commit", "--message", "Add the catalog")):
            bench.process("git", *words, cwd=self.root)

    def write(self, name, text):
        (self.root / name).parent.mkdir(exist_ok=True)
        (self.root / name).write_text(text)

    def write_products(self, release):
        for product in self.products:
            pattern = product.rpartition("-")[0]
            for name, text in product_files(pattern, release).items():
                self.write(name.replace(pattern, product), text.replace(pattern, product))

    def __call__(self, name, line):
        """Runs a command line, which must succeed, and keeps its cost under `name` if there is one."""
        cost = measured(self.bench, "env", "CATALOG_KEY=ci.key", CATALOGCTL, *line.split(), cwd=self.root)
        require(cost.code == 0, f"`{line}` succeeded: {(cost.out + cost.err)[-1000:]}")
        if name:
            self.costs[name] = cost
        return cost.out


def _trust():
    files = {}
    for name in _SIGNERS:
        # Not encrypted: deriving a key from a password takes more memory than most of these commands.
        key = generate_key()
        files[f"{name}.key"] = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
        files[f"{name}.pub"] = public_pem(public_key_of(key.public_key()))
    policy = {
        "domain": "benchmark",
        "signers": {name: {"key": f"{name}.pub"} for name in _SIGNERS},
        "roles": {role: [name] for name, roles in _SIGNERS.items() for role in roles},
        "labels": {label: {} for label in ("staging", "canary", "production")},
    }
    return files | {"trust.yaml": yaml.safe_dump(policy)}


def _verify_all(job, scopes):
    results = json.loads(job("verify --all --json", "verify --all --json"))["results"]
    require(sum(result["ok"] for result in results) == scopes, f"{scopes} scopes verified")


def products(bench, count):
    job = Job(bench, products=count)
    job("lint", "lint")
    job("digest", "digest")
    job("push", "push")
    job("push, nothing changed", "push")
    releases = [{"product": name, "label": "production", "bundle": name, "cells": job.cells} for name in job.products]
    job.write("releases.yaml", json.dumps({"releases": releases}))
    job("apply", "apply")
    _verify_all(job, count * len(job.cells))
    job("list", "list")
    job("status", "status")
    job("export resources", "export resources --cell cell-0")
    job("copy", f"copy --to {bench.new_folder()}")
    job.write_products(release=2)
    job("diff --base", "diff --base HEAD")
    return job.costs


def scopes(bench, cells):
    job = Job(bench, cells=cells)
    job(None, "push")
    job("promote --all-cells", f"promote {FIRST} --to production --all-cells")
    releases = [
        {"product": FIRST, "label": "production", "bundle": FIRST, "cells": [cell], "tenant": f"{cell}-{number}"}
        for cell in job.cells
        for number in range(25)
    ]
    job.write("releases.yaml", yaml.safe_dump({"releases": releases}))
    job("lint", "lint")
    job("apply", "apply")
    job.write_products(release=2)
    digest = json.loads(job(None, "push --json"))["bundles"][0]["digest"]
    job(None, "apply")
    job("apply, nothing changed", "apply")
    job("promote, one cell", f"promote {FIRST} --to production --cell cell-0")
    job("promote a canary", f"promote {FIRST} --to canary --cell cell-1 --percent 5")
    job("verify, one cell", f"verify {ONE_CELL}")
    job("resolve, one tenant", f"resolve {FIRST}/cell-1/cell-1-0:production")
    job("abort", f"abort {FIRST}/cell-1:canary")
    _verify_all(job, cells + len(releases))
    job("verify --history", f"verify {FIRST}:production --history")
    job("list", "list")
    job("log", f"log {FIRST}:production")
    job("status", "status")
    job("rollback, one cell", f"rollback {ONE_CELL}")
    job("rollback --from", f"rollback {FIRST} --from {digest}")
    job("retire", f"retire {FIRST}/cell-0/cell-0-0:production")
    job("renew", f"renew {FIRST}:production")
    job("copy", f"copy --to {bench.new_folder()}")
    return job.costs


def toolset_of(job, count):
    toolset = json.loads((job.root / _TOOLS).read_text())
    patterns = enumerate(islice(cycle(toolset["tools"]), count))
    # A title of its own keeps any cache from taking two tools' schemas for one.
    toolset["tools"] = [
        tool | {"name": f"{tool['name']}_{n}", "parameters": tool["parameters"] | {"title": f"Call {n}"}}
        for n, tool in patterns
    ]
    return toolset


def tools(bench, count):
    job = Job(bench)
    toolset = toolset_of(job, count)
    job.write(_TOOLS, json.dumps(toolset, indent=2))
    job("lint", "lint")
    job("digest", "digest")
    job("render", f"render {FIRST} {_VARIABLES}")
    job("push --to", "push --to production --cell cell-0")
    job("verify", f"verify {ONE_CELL}")
    job("resolve", f"resolve {ONE_CELL}")
    job("pull", f"pull {ONE_CELL} -o {bench.new_folder()}")
    job("export vllm", f"export vllm {ONE_CELL} --image catalogctl:1 --gateway-registry example.com/catalog")
    job("export network-policy", "export network-policy")
    for tool in toolset["tools"]:
        tool["parameters"]["properties"] = tool["parameters"]["properties"] | {"note": {"type": "string"}}
    job.write(_TOOLS, json.dumps(toolset, indent=2))
    job("diff, every tool changed", f"diff {ONE_CELL} {FIRST}")
    job(None, "push")
    job("approve", f"approve {FIRST} --role security --for production --key lead.key")
    cases = "".join(f'<testcase name="case {number}"/>' for number in range(count * 10))
    job.write("result.xml", f"<testsuite>{cases}</testsuite>")
    job("attest, ten cases a tool", f"attest {FIRST} --eval result.xml --unstamped --key evals.key")
    functions = [{key: tool[key] for key in ("name", "description", "parameters")} for tool in toolset["tools"]]
    job.write("openai.json", json.dumps([{"type": "function", "function": each} for each in functions]))
    job("import", "import openai.json --id imported --side-effect read")
    return job.costs


def members(bench, count):
    job = Job(bench)
    toolset = toolset_of(job, count)
    for tool in toolset["tools"]:
        tool["schema"] = tool["name"]
        job.write(f"schemas/{tool['name']}.json", json.dumps(tool.pop("parameters")))
    job.write(_TOOLS, json.dumps(toolset, indent=2))
    job("push --to", "push --to production --cell cell-0")
    job("verify", f"verify {ONE_CELL}")
    job("copy", f"copy --to {bench.new_folder()}")
    return job.costs


JOBS = (
    ("10 and 100 products, each in 40 cells", products, 10),
    ("40 and 400 cells, with 1,000 and 10,000 tenant entries", scopes, 40),
    ("100 and 1,000 tools", tools, 100),
    ("100 and 1,000 tools, each with a schema file of its own", members, 100),
)


def run(bench):
    for title, job, size in JOBS:
        usual, large = job(bench, size), job(bench, size * 10)
        rows = [
            (
                f"`{name}`",
                f"{small.cpu_seconds:.2f} / {big.cpu_seconds:.2f}",
                f"{big.cpu_seconds / small.cpu_seconds:.1f}",
                f"{small.megabytes:.0f} / {big.megabytes:.0f}",
                f"{big.megabytes / small.megabytes:.1f}",
            )
            for (name, small), big in zip(usual.items(), large.values(), strict=True)
        ]
        yield table(title, ("command", "CPU seconds", "ratio", "peak MB", "ratio"), rows)
