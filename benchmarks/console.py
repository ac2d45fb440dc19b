"""Each route of the console, on the registry and the catalogs of `commands`."""

import time

import psutil
import urllib3

from benchmarks.commands import SIZES, cost_table, registry_job
from benchmarks.growth import FIRST
from benchmarks.harness import DELAY_SECONDS, Run, require
from benchmarks.runtime import isolated
from catalogctl.server.console.server import ROUTES
from tests.console.running import console
from tests.support.cli import Cli
from tests.support.loopback_model import LoopbackModel

_DEFINITION = f"prompt/{FIRST}"
_VARIABLES = {"locale": "de", "plan": "pro"}


class TimedConsole:
    """Calls the routes as the page does, and keeps what each cost."""

    def __init__(self, running, proxy):
        self._running, self._proxy, self.costs = running, proxy, {}
        self._process = psutil.Process(running.pid)

    def __call__(self, name, **body):
        """`name` is the route, and may go on after a comma."""
        url = f"{self._running.origin}/api/{name.partition(',')[0]}"
        headers = {"Authorization": f"Bearer {self._running.token}"}
        self._proxy.reset()
        cpu, start = self._cpu_seconds(), time.perf_counter()
        answer = urllib3.request("POST", url, json=body, headers=headers, retries=False, timeout=300)
        seconds, cpu = time.perf_counter() - start, self._cpu_seconds() - cpu
        require(answer.status == 200, f"{name} answered, not {answer.status}: {answer.data[:500]}")
        self.costs[name] = Run(seconds, cpu, len(self._proxy.log), self._proxy.depth())
        return answer.data.decode() if name == "send" else answer.json()

    def act(self, action, **body):
        planned = self(f"plan, {action}", action=action, product=FIRST, reason="A benchmark", **body)
        require(planned["fingerprint"], f"{action} was not refused: {planned['plan']['refusals']}")
        self(
            f"confirm, {action}",
            action=action,
            product=FIRST,
            reason="A benchmark",
            plan=planned["fingerprint"],
            **body,
        )

    def _cpu_seconds(self):
        return sum(self._process.cpu_times())


def run(bench):
    with isolated(bench):
        small, large = (_costs(bench, products) for products in SIZES)
    title = f"The console, {SIZES[0]} and {SIZES[1]} products, {DELAY_SECONDS * 1000:g} ms added to each request"
    yield cost_table(title, "route", small, large)


def _costs(bench, products):
    with registry_job(bench, products) as job:
        served = job.push_release(1)[FIRST]
        waiting = job.push_release(2)[FIRST]
        job(None, f"promote {FIRST} --to canary --cell cell-1 --percent 5")
        job(None, f"own {FIRST} {_DEFINITION} --by operator")
        cli = Cli(job.root, {"CATALOG_STATE_DIR": bench.new_folder()})
        with console(cli, "--key", "lead.key") as running:
            call = TimedConsole(running, job.proxy)
            _look(call, [served, waiting])
            _approve(call)
            _edit(call, served)
            _try(call, served)
            call.act("publish", definition=_DEFINITION, bundle=served)
            call.act("promote", bundle=waiting, label="production", cells=job.cells[2:])
            call.act("rollback", bundle=waiting)
    require({name.partition(",")[0] for name in call.costs} == ROUTES.keys(), "every route was timed")
    return call.costs


def _look(call, digests):
    # The first call also imports, and opens connections.
    for _ in range(2):
        call("overview", product=FIRST)
    call("bundles", product=FIRST, digests=digests)
    call("history", product=FIRST)
    call("record", product=FIRST, label="production", seq=1)
    call("canaries", product=FIRST)
    call("policy", product=FIRST)


def _approve(call):
    waiting = call("waiting")["waiting"]
    require(waiting, "bundles wait for an approval")
    chosen = [{key: each[key] for key in ("product", "bundle", "label", "role", "fingerprint")} for each in waiting]
    results = call("approve, all that wait", approvals=chosen)["results"]
    require({each["outcome"] for each in results} == {"signed"}, "every approval was signed")


def _edit(call, served):
    about = {"product": FIRST, "definition": _DEFINITION}
    source = call("source", **about, bundle=served)
    draft = {
        "version": source["version"],
        "files": {name: f"{text}Be brief.\n" for name, text in source["files"].items()},
    }
    call("review", **about, bundle=served, files=draft["files"])
    call("save", **about, **draft)
    call("compare", **about, **draft, revision="")
    call("discard", **about, **draft, revision="")
    [earlier] = call("earlier", **about, **draft, revision=None)["earlier"]
    call("delete-earlier", **about, id=earlier["text"]["id"])
    call("recover")
    call("save", **about, **draft)


def _try(call, served):
    sides = {"product": FIRST, "bundle": served, "draft": _DEFINITION}
    form = sides | {"variables": _VARIABLES, "model": "loopback", "role": "agent", "message": "Where is my order?"}
    call("choices", **sides)
    shown = {side: each["digest"] for side, each in call("assemble", **form)["sides"].items()}
    with LoopbackModel() as model:
        call("send", **form, endpoint=model.url, shown=shown)
        require(len(model.requests) == len(shown), "the model got both sides")
    turns = [{"role": "user", "text": "Where is my order?"}]
    call("eval-case", product=FIRST, variables=_VARIABLES, turns=turns, description="An order", contains="order")
