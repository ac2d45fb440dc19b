"""`rollout` watches two running gateways. The application only calls the model: it has no scoring code."""

import json
import os
import random
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from itertools import count, cycle

import pytest

from tests.gateway.support import ANSWER, CONTEXT, KEYS
from tests.support.every_key import SERVING
from tests.support.loopback_model import LoopbackModel, Text
from tests.support.released import unpack_released
from tests.support.shop import BUNDLE, PRODUCT, Shop
from tests.support.worker import Worker

pytestmark = pytest.mark.slow

BREAKING = "Add a friendly greeting."
CELLS = ["us-east", "us-west", "eu-west"]


@pytest.fixture
def shop(tmp_path):
    shop = Shop.make(tmp_path / "shop")
    shop.update(SERVING, spec={"sampling": {"maxTokens": 2048}, "structuredOutput": {"id": "support-answer"}})
    shop.old = shop.release(None, "--all-cells")
    chance = random.Random(0)

    def answer(request):
        is_broken = BREAKING in str(request.body) and chance.random() < 0.2
        return Text(f"Hello! {ANSWER}" if is_broken else ANSWER)

    with LoopbackModel() as model:
        model.answer_with(answer)
        options = ("--ttl", "0.2", f"--preload={PRODUCT}/us-east", f"--upstream={model.url}")
        env = dict.fromkeys(KEYS, "")
        with Worker(shop, *options, env=env) as one, Worker(shop, *options, env=env) as other:
            shop.gateways, shop.workers = [one, other], ["--worker", one.url, "--worker", other.url]
            shop.workers += [f"--no-workers-in={cell}" for cell in CELLS[1:]]
            yield shop
            assert "Traceback" not in one.log + other.log


@contextmanager
def application(shop):
    """Calls the gateways in turn, and yields the digests of the releases that answered."""
    answered, stop = [], threading.Event()

    def run():
        for number, gateway in zip(count(), cycle(shop.gateways)):
            body = {"messages": [{"role": "user", "content": f"Where is order {number}?"}]}
            headers = CONTEXT | {"Catalog-Sticky": f"user-{number}"}
            reply = gateway.call("POST", "/v1/chat/completions", json.dumps(body), headers)
            answered.append(reply.headers["Catalog-Bundle-Digest"] if reply.status == 200 else reply.text)
            if stop.is_set():
                return

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield answered
    finally:
        stop.set()
        thread.join()


def assert_release_0_1_verifies(shop, folder):
    folder.mkdir()
    env = os.environ | {"PYTHONPATH": str(unpack_released(folder)), "CATALOG_STATE_DIR": str(folder / "state")}
    code = "import catalogctl, sys; from catalogctl.cli.main import main; print(catalogctl.__file__); "
    command = [sys.executable, "-c", code + "sys.exit(main(['verify', '--all', '--history']))"]
    ran = subprocess.run(command, cwd=shop.cwd, env=env, capture_output=True, text=True, check=False)
    assert (ran.returncode, ran.stdout.startswith(str(folder))) == (0, True), ran


def test_a_prompt_that_breaks_the_schema_in_a_fifth_of_its_answers_is_aborted_and_held(shop, tmp_path):
    new = shop.push(BREAKING)
    with application(shop) as answered:
        done = shop.json("rollout", BUNDLE, "--soak", "3m", *shop.workers, code=1)
    assert set(answered) == {shop.old, new}
    assert done["error"]["code"] == "canary-failed"
    assert [wave["state"] for wave in done["waves"]] == ["failed", "not-started"]
    assert [(move["ref"], move["action"]) for move in done["moves"]] == [
        (f"{PRODUCT}/us-east:canary", action) for action in ("promote", "abort")
    ]
    assert [shop.serves(f"{PRODUCT}/{cell}:production") for cell in CELLS] == [shop.old] * 3
    assert shop.json("rollout", BUNDLE, *shop.workers, code=4)["error"]["code"] == "held"

    (verdict,) = done["waves"][0]["canaries"]
    failed = [each for each in verdict["signals"] if each["outcome"] == "failed"]
    assert {each["signal"] for each in failed} == {"invalidOutput"}
    assert all(each["low"] > 0.01 and each["baseline_mean"] == 0 for each in failed)
    print(f"Aborted after {len(answered)} calls, of which the canary answered {answered.count(new)}: {failed}")

    mirror = tmp_path / "mirror"
    shop("copy", "--to", mirror)
    abort, _ = shop.json("log", f"{PRODUCT}:canary", "--registry", mirror)["records"]
    assert (abort["action"], abort["canaries"]) == ("abort", [verdict])
    assert "canary failed: invalid output" in shop("log", f"{PRODUCT}:canary").out
    assert_release_0_1_verifies(shop, tmp_path / "released")


def test_a_canary_that_answers_alike_passes_and_a_terminal_shows_its_interval_narrowing(shop, tmp_path):
    shop.update("catalog.yaml", canaryLimits={"invalidOutput": 0.03, "tokens": False})
    shop.update("catalog.yaml", waves=[{"cells": CELLS[:1], "percent": 25, "soak": "7s"}, {"cells": CELLS[1:]}])
    new = shop.push("The model takes no notice of this.")
    with application(shop):
        ran = shop.on_terminal("rollout", BUNDLE, *shop.workers)
    assert ran.code == 0, ran.err
    assert [shop.serves(f"{PRODUCT}/{cell}:production") for cell in CELLS] == [new] * 3
    drawn = re.findall(r"invalid output +\S+ to \+([\d.]+)% +[.=]{8}\|[.=]{8} +limit \+3% +\d+ calls", ran.err)
    assert float(drawn[-1]) < float(drawn[0])
    assert "|" not in ran.out and "Wave 2: done" in ran.out

    promotion = shop.json("log", f"{PRODUCT}/us-east:production")["records"][0]
    (verdict,) = promotion["canaries"]
    assert (verdict["outcome"], verdict["candidate_digest"]) == ("passed", new)
    assert {each["signal"] for each in verdict["signals"]} == {"errors", "invalidOutput", "deniedCalls", "latency"}
    assert "canary passed: " in shop("log", f"{PRODUCT}:production").out
    # Release 0.1 does not know `canaryLimits`.
    shop.write({"catalog.yaml": {"cells": CELLS}})
    assert_release_0_1_verifies(shop, tmp_path / "released")


def test_a_terminal_shows_how_much_more_traffic_a_floor_needs(shop):
    shop.push("The model takes no notice of this.")
    ran = shop.on_terminal("rollout", BUNDLE, "--soak", "0s", "--min-delta", "-0.02", *shop.workers)
    assert ran.code == 1
    assert re.search(r"Undecided: it needs about [\d,]+ more pairs", ran.err)
    assert "The canary stays, and nothing is held" in ran.out
