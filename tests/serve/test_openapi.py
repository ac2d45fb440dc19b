import subprocess
import sys

import pytest

from catalogctl.request.wire.call_ids import marked_call_id
from catalogctl.server.api.routes import openapi_text
from tests.support.cli import ROOT
from tests.support.shop import PRODUCT
from tests.support.worker import Worker

# Most bodies name the real release, or they would all end at 404. No schema can say which variables a prompt has.
CONFIG = """
[dictionaries.digests]
values = ["{digest}"]
[dictionaries.calls]
values = ["{call_id}"]
[dictionaries.products]
values = ["{product}"]
[dictionaries.cells]
values = ["us-east"]
[parameters]
"body.bundle_digest" = {{ dictionary = "digests", probability = 0.9 }}
"body.call_id" = {{ dictionary = "calls", probability = 0.9 }}
"body.product" = {{ dictionary = "products", probability = 0.9 }}
"query.product" = {{ dictionary = "products", probability = 0.8 }}
"query.cell" = {{ dictionary = "cells", probability = 0.8 }}
[checks.positive_data_acceptance]
expected-statuses = [200, 404, 410, 422]
[checks.negative_data_rejection]
expected-statuses = [400, 404, 405, 413, 422]
"""


def test_the_file_is_current(worker):
    assert (ROOT / "schemas" / "openapi.json").read_text() == openapi_text(), "Run `make generate`."
    assert worker.get("/openapi.json").text == openapi_text()


@pytest.mark.slow
def test_schemathesis_finds_no_fault(shop, tmp_path):
    digest = shop.release()
    config = CONFIG.format(digest=digest, call_id=marked_call_id("call_1", digest), product=PRODUCT)
    (tmp_path / "schemathesis.toml").write_text(config)
    with Worker(shop) as worker:
        command = [sys.executable, "-m", "schemathesis.cli", "run", ROOT / "schemas" / "openapi.json"]
        options = ["--url", worker.url, "--checks", "all", "--seed", "1", "--max-examples", "25"]
        options += ["--phases", "coverage,fuzzing", "--generation-database", "none"]
        run = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True, timeout=100)
        print(run.stdout, run.stderr)
        assert run.returncode == 0 and "Traceback" not in worker.log
        denied = f'tool_side_effect_denied_total{{cause="unknown-tool",product="{PRODUCT}",side_effect="unknown"}} '
        assert float(worker.get("/metrics").text.partition(denied)[2].split()[0]) > 0, "no body reached the release"
