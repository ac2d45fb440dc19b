"""Logs that the real Inspect wrote, with its mock model."""

import io
import json
import struct
import subprocess
import zipfile
from pathlib import Path

import pytest

from catalogctl.publish.evals.count_cases import MAX_RESULT_BYTES
from tests.evals.results import attest, cases_of, counts, means, saved
from tests.support.shop import Shop
from tests.support.tools import tool


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inspect")
    script, digest = Path(__file__).with_name("inspect_tasks.py"), Shop.make(folder / "shop").push()
    command = [tool("inspect").with_name("python"), "-I", script, folder, digest]
    done = subprocess.run(command, cwd=folder, env={"HOME": str(folder)}, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(autouse=True)
def digest(shop):
    return shop.push()


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected", "metrics"),
    [
        ("plain", {"total": 2, "passed": 1, "failed": 1}, {"includes": (0.5, 2)}),
        ("limited", {"total": 2, "passed": 1, "missing": 1}, {"includes": (1, 1)}),
        ("mean", {"total": 3, "passed": 1, "failed": 2}, {"given": (0.5, 3)}),
        ("max", {"total": 3, "passed": 2, "failed": 1}, {"given": (2 / 3, 3)}),
        ("at_least_2", {"total": 3, "passed": 1, "failed": 2}, {"given": (1 / 3, 3)}),
        ("kinds", {"total": 5, "passed": 2, "failed": 1, "unasserted": 1, "errors": 1}, {"given": (2.5 / 3, 3)}),
        ("scale", {"total": 2, "unasserted": 2}, {"given": (1, 2)}),
        ("parts", {"total": 2, "passed": 1, "failed": 1}, {"given.right": (0.5, 2), "given.cost": (4, 2)}),
    ],
)
def test_a_sample_is_a_case_whatever_its_epochs(shop, digest, logs, name, expected, metrics):
    document = attest(shop, logs / f"{name}.eval")
    assert (counts(document), means(document)) == (expected, metrics)
    assert (document["format"], document["stamped"], document["secrets_masked"]) == ("inspect", True, 0)
    assert sum(passed for passed, _ in cases_of(shop, digest).values()) == expected.get("passed", 0)


def test_both_kinds_of_log_give_the_same_figures(shop, logs):
    archive, text = (attest(shop, logs / name) for name in ("plain.eval", "converted.json"))
    assert (counts(archive), means(archive)) == (counts(text), means(text))


def test_a_sample_without_an_id_is_known_by_its_content(shop, digest, logs):
    attest(shop, logs / "plain.eval")
    before, other = cases_of(shop, digest), shop.push("Be brief.")
    attest(shop, saved(shop, (logs / "reordered.json").read_text().replace(digest, other)))
    after = cases_of(shop, other)
    assert (len(before), len(after)) == (2, 3)
    assert before == {case: after[case] for case in before}


def test_a_log_that_was_packed_with_deflate_is_read(shop, logs):
    header = json.loads((logs / "converted.json").read_text())
    samples = {f"samples/{each['id']}_epoch_1.json": json.dumps(each) for each in header.pop("samples")}
    file = saved(shop, zipped({"header.json": json.dumps(header)} | samples))
    assert counts(attest(shop, file)) == {"total": 2, "passed": 1, "failed": 1}


def test_bad_logs_are_refused_by_their_cause(shop, logs):
    whole, log = (logs / "plain.eval").read_bytes(), json.loads((logs / "converted.json").read_text())
    bomb = zipped({"header.json": bytes(MAX_RESULT_BYTES + 1)})
    # Both of the member's headers give its size, and this one says that it is small.
    understated = bomb.replace(struct.pack("<I", MAX_RESULT_BYTES + 1), struct.pack("<I", 100))
    many = zipped({"header.json": "{}"} | {f"samples/{n}.json": bytes(12345) for n in range(9)})
    for content, cause in [
        ((logs / "stopped.eval").read_bytes(), "did not finish"),
        (zipped({"_journal/start.json": "{}"}), "did not finish"),
        ((logs / "no-samples.eval").read_bytes(), "no samples"),
        (json.dumps(log | {"samples": log["samples"] * 2}), "twice"),
        (json.dumps(log | {"invalidated": True}), "invalidated"),
        (json.dumps(log | {"version": 3}), "version"),
        (whole[: len(whole) // 2], "damaged"),
        (zipped({"results.xml": "<testsuite/>"}), "not an Inspect log"),
        (zipped({"header.json": "{}"}, zipfile.ZIP_BZIP2), "damaged"),
        (bomb, "past the limit"),
        (understated, "damaged"),
        (many.replace(struct.pack("<I", 12345), struct.pack("<I", MAX_RESULT_BYTES)), "past the limit"),
    ]:
        assert cause in attest(shop, saved(shop, content), code=1)["error"]["message"]
