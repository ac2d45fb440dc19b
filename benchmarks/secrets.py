"""How many made-up credentials `lint`, Kingfisher and gitleaks find in the same files."""

import json
from itertools import product
from pathlib import Path

from benchmarks.harness import CATALOGCTL, require, table
from benchmarks.measured import measured, write_catalog
from tests.support.credentials import KINDS, in_json, in_prose, in_yaml, make_credential
from tests.support.tools import Unavailable, install

FORMS = {
    "prose": ("prompts/{}.md", in_prose),
    "JSON": ("guardrails/{}.json", lambda text: json.dumps({"name": "refund", "notes": text}, indent=2)),
    "JSON, after an escape": ("guardrails/{}.json", in_json),
    "YAML": ("guardrails/{}.yaml", in_yaml),
}
# No test uses it.
SEED = "benchmark"


def run(bench):
    # Numbered, so that no file's name tells a scanner what it holds.
    cases = {case: FORMS[case[1]][0].format(index) for index, case in enumerate(product(KINDS, FORMS))}
    files = {path: FORMS[form][1](make_credential(kind, f"{SEED}/{form}").text) for (kind, form), path in cases.items()}
    root = write_catalog(bench, files)
    scanners = {
        "catalogctl lint": _catalogctl(bench, root),
        "Kingfisher": _kingfisher(bench, root),
        "Kingfisher, `--confidence low`": _kingfisher(bench, root, "--confidence", "low"),
        "gitleaks": _gitleaks(bench, root),
    }
    rows = []
    for scanner, paths in scanners.items():
        require(paths, f"{scanner} finds something")
        names = {Path(path).name for path in paths}
        found = [form for (_, form), path in cases.items() if Path(path).name in names]
        rows.append([scanner, *map(found.count, FORMS), f"{len(found)} ({len(found) / len(cases):.1%})"])
    yield table(f"Credentials found, of {len(KINDS)} kinds", ["Scanner", *FORMS, f"All {len(cases)}"], rows)


def _catalogctl(bench, root):
    findings = json.loads(measured(bench, CATALOGCTL, "lint", "--json", cwd=root).out)["findings"]
    return [each["path"] for each in findings if each["rule"] == "secret" and each["severity"] == "error"]


def _kingfisher(bench, root, *options):
    program = CATALOGCTL.with_name("kingfisher")
    if not program.exists():
        raise Unavailable("Kingfisher is missing; run `pip install kingfisher-bin`")
    offline = ("--no-validate", "--no-update-check")
    done = measured(bench, program, "scan", root, *offline, "--no-dedup", "--format", "jsonl", *options)
    require(done.code in (0, 200), f"Kingfisher runs: {done.err[-500:]}")
    records = [json.loads(line) for line in done.out.splitlines() if line.startswith("{")]
    return [record["finding"]["path"] for record in records if "finding" in record]


def _gitleaks(bench, root):
    report = bench.new_folder() / "report.json"
    bench.process(install("gitleaks"), "detect", "--no-git", "--source", root, "--exit-code", "0", "-r", report)
    return [leak["File"] for leak in json.loads(report.read_text())]
