"""What a request pays for its release, beside the prompt registries' clients, with many tenants, and on a draft."""

import gc
import json
import os
import statistics
import time
import timeit
import tracemalloc
from contextlib import closing, contextmanager
from importlib.metadata import version
from importlib.util import find_spec
from itertools import pairwise
from unittest.mock import patch

from openai import OpenAI

from benchmarks.harness import Failed, Run, median, require, table
from catalogctl import Resolver
from catalogctl.fetch.policy_file import load_policy
from catalogctl.fetch.reader import Reader
from catalogctl.release.plan_promotion import plan_promotion
from catalogctl.release.promote_request import Assignment
from catalogctl.release.write_context import WriteContext
from catalogctl.release.write_moves import write_moves
from catalogctl.signing.signer import open_signer
from catalogctl.store.open import open_store
from tests.support.catalog_files import BUNDLE_FILE, PROMPT_FILE, copy_shop, write
from tests.support.http_server import Answer, LoopbackServer
from tests.support.loopback_model import LoopbackModel, Text
from tests.support.shop import PRODUCT, Shop
from tests.support.world import promote_request

CELL = "us-east"
VARIABLES = {"locale": "de", "product_tier": "pro"}
CONVERSATION = [{"role": "user", "content": "Where is my order?"}]
REFUND = {"order_id": "7", "amount_usd": 20}
ENTRIES, ASKING = 10_000, 1_000_000
# So long that no refresh falls within a timing.
QUIET_TTL = 3600


def run(bench):
    if missing := [name for name in ("langfuse", "mlflow") if not find_spec(name)]:
        raise Failed(f"{missing[0]} is not installed; install the extra `bench`")
    with isolated(bench):
        yield beside_peers(bench)
        yield from many_tenants(bench)
        yield saved_edits(bench)


def isolated(bench):
    """An environment with none of the user's settings, and with the peers' telemetry off."""
    off = {"DO_NOT_TRACK": "true", "MLFLOW_DISABLE_TELEMETRY": "true", "OTEL_SDK_DISABLED": "true"}
    return patch.dict(os.environ, {"PATH": os.environ["PATH"], "HOME": str(bench.new_folder()), **off}, clear=True)


def shop_with_canary(bench):
    """The example shop with a 5% canary in us-east and none in us-west, and production's digest."""
    shop = Shop.make(bench.new_folder() / "shop")
    digest = shop.release(None, "--cell", CELL, "--cell", "us-west")
    shop.release("Be brief.", "--percent", "5", to="canary")
    return shop, digest


def open_resolver(bench, shop, registry=None, ttl=QUIET_TTL):
    registry, trust = registry or shop.cwd / ".catalog" / "registry", shop.cwd / "trust.yaml"
    return Resolver(registry, trust=trust, ttl=ttl, state_dir=bench.new_folder(), preload=f"{PRODUCT}/{CELL}")


def microseconds(statement, names, keys):
    """This thread's CPU time for `statement`, once for each `key`. The collector runs, as it does in a server."""
    loop = f"for key in keys: {statement}"
    timer = timeit.Timer(loop, "import gc; gc.enable()", time.thread_time, {**globals(), **names, "keys": keys})
    return timer.timeit(1) / len(keys) * 1e6


class LangfuseServer(LoopbackServer):
    def __init__(self, messages):
        super().__init__()
        self._prompt = {"type": "chat", "name": PRODUCT, "version": 1, "prompt": messages}

    def answer(self, exchange):
        prompt = self._prompt | {"config": {}, "labels": ["production"], "tags": []}
        return Answer(200, json.dumps(prompt).encode(), {"Content-Type": "application/json"})


@contextmanager
def warm_langfuse(messages):
    from langfuse import Langfuse

    with LangfuseServer(messages) as server:
        keys = {"public_key": os.urandom(8).hex(), "secret_key": os.urandom(8).hex()}
        client = Langfuse(**keys, base_url=server.url, tracing_enabled=False)
        client.get_prompt(PRODUCT, type="chat", cache_ttl_seconds=QUIET_TTL)
        yield client
        require(len(server.log) == 1, "Langfuse answered from its cache")


def warm_mlflow(bench, messages):
    os.environ["MLFLOW_TRACKING_URI"] = bench.new_folder().as_uri()
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    os.environ["MLFLOW_ALIAS_PROMPT_CACHE_TTL_SECONDS"] = str(QUIET_TTL)
    from mlflow import genai

    genai.set_prompt_alias(PRODUCT, "production", genai.register_prompt(PRODUCT, messages).version)
    uri = f"prompts:/{PRODUCT}@production"
    genai.load_prompt(uri)
    require(genai.load_prompt(uri) is genai.load_prompt(uri), "MLflow answered from its cache")
    return genai, uri


def beside_peers(bench):
    shop, _ = shop_with_canary(bench)
    keys = [f"conversation-{number}" for number in range(10_000)]
    with open_resolver(bench, shop) as resolver:
        release = resolver.resolve(PRODUCT, "us-west")
        rendered = release.render(VARIABLES)
        text = rendered[0]["content"].replace("in de.", "in {{locale}}.").replace(" pro ", " {{product_tier}} ")
        messages = [{"role": "system", "content": text}]
        mlflow, uri = warm_mlflow(bench, messages)
        with warm_langfuse(messages) as langfuse:
            prompts = langfuse.get_prompt(PRODUCT), mlflow.load_prompt(uri)
            require(all(set(each.variables) == set(VARIABLES) for each in prompts), "the peers have both variables")
            require(prompts[0].compile(**VARIABLES) == prompts[1].format(**VARIABLES) == rendered, "all render alike")
            canaries = sum(resolver.resolve(PRODUCT, CELL, sticky=key).label == "canary" for key in keys)
            require(400 < canaries < 600, "the canary gets 5%")
            require(release.authorize("refund_order", REFUND, role="agent"), "the refund is allowed")
            statements = {
                "resolve": "resolver.resolve(PRODUCT, 'us-west')",
                "tenant": "resolver.resolve(PRODUCT, 'us-west', tenant=key)",
                "canary": "resolver.resolve(PRODUCT, CELL, sticky=key)",
                "render": "resolver.resolve(PRODUCT, CELL, sticky=key).render(VARIABLES)",
                "request": "release.request('openai', CONVERSATION, variables=VARIABLES)",
                "authorize": "release.authorize('refund_order', REFUND, role='agent')",
                "authorize text": f"release.authorize('refund_order', {json.dumps(REFUND)!r}, role='agent')",
                "get_prompt": "langfuse.get_prompt(PRODUCT)",
                "compile": "langfuse.get_prompt(PRODUCT).compile(**VARIABLES)",
                "load_prompt": "mlflow.load_prompt(uri)",
                "format": "mlflow.load_prompt(uri).format(**VARIABLES)",
            }
            names = {"resolver": resolver, "release": release, "langfuse": langfuse, "mlflow": mlflow, "uri": uri}
            rounds = [
                {
                    name: microseconds(code, names, keys[:200] if code.startswith("mlflow") else keys)
                    for name, code in statements.items()
                }
                for _ in range(3 * bench.runs)
            ]
    cost = {name: statistics.median(each[name] for each in rounds) for name in statements}

    def row(job, own, langfuse=None, mlflow=None):
        times = [f"{cost[name]:.2f} µs" if name else "" for name in (own, langfuse, mlflow)]
        ratio = langfuse and cost[langfuse] / cost[own]
        return job, *times, f"{ratio:.2f}" if ratio else ""

    peers = f"Langfuse {version('langfuse')}", f"MLflow {version('mlflow-skinny')}"
    return table(
        "One warm call",
        ("call", "catalogctl", *peers, "times as fast as Langfuse"),
        [
            row("`resolve`", "resolve", "get_prompt", "load_prompt"),
            row("`resolve` for a tenant", "tenant", "get_prompt", "load_prompt"),
            row("`resolve` with a canary", "canary"),
            row("`resolve` with a canary, and `render`", "render", "compile", "format"),
            row("`request`", "request"),
            row("`authorize` of a mapping", "authorize"),
            row("`authorize` of JSON text", "authorize text"),
        ],
    )


def many_tenants(bench):
    columns = [with_tenants(bench, entries) for entries in (1, ENTRIES)]
    rows = [(name, *(column[name] for column in columns)) for name in columns[0]]
    yield table("Many tenants", ("", "1 tenant entry", f"{ENTRIES:,} tenant entries"), rows)


def with_tenants(bench, entries):
    with bench.registry() as (registry, proxy), closing(open_store(f"{registry.url}/tenants")) as store:
        shop = Shop.make(bench.new_folder() / "shop", store.location)
        shared, own, other = shop.release(), shop.push("Be brief."), shop.push("Be kind.")
        policy, signer = load_policy(shop.cwd / "trust.yaml"), open_signer(str(shop.cwd / "keys" / "release.key"), None)
        location = proxy.in_front_of(store.location)

        def promote(digest, tenants):
            context, assignment = (
                WriteContext(reader=Reader(store, policy), signer=signer),
                Assignment(digest, tuple(f"{CELL}/{t}" for t in tenants)),
            )
            write_moves(context, [plan_promotion(context, promote_request(assignment, product=PRODUCT))])

        promote(own, tenant_names(entries))
        loads = []
        for _ in range(bench.runs):
            with measuring(proxy, loads):
                resolver = open_resolver(bench, shop, location)
            resolver.close()
        figures = {"first load": summary(loads)}

        asking = tenant_names(ASKING)
        with tracing() as held, open_resolver(bench, shop, location) as resolver:
            loaded, peak = held()
            proxy.reset()
            served = sum(resolver.resolve(PRODUCT, CELL, tenant).bundle_digest == own for tenant in asking)
            growth = held()[0] - loaded
            require((served, len(proxy.log)) == (entries, 0), "tenants got their own bundle, with no request")
        figures["memory held / at its peak"] = f"{loaded / 1e6:.1f} MB / {peak / 1e6:.1f} MB"
        figures[f"growth after {ASKING:,} distinct tenants"] = f"{growth / 1e3:.1f} kB"

        with open_resolver(bench, shop, location) as resolver:
            require(resolver.resolve(PRODUCT, CELL, "unlisted").bundle_digest == shared, "others get the cell's bundle")
            listed = [f"tenant-{number % entries}" for number in range(ASKING // 10)]
            for name, keys in ((f"{ASKING:,} distinct tenants", asking), ("tenants with an entry", listed)):
                statement, names = "resolver.resolve(PRODUCT, CELL, tenant=key)", {"resolver": resolver}
                cost = statistics.median(microseconds(statement, names, keys) for _ in range(bench.runs))
                figures[f"a `resolve`, {name}"] = f"{cost:.2f} µs"
            del asking, listed, keys  # The collector would walk them during the reloads.
            reloads = []
            for number in range(bench.runs):
                promote(digest := (other, own)[number % 2], ["tenant-0"])
                with measuring(proxy, reloads):
                    resolver.reload()
                require(resolver.resolve(PRODUCT, CELL, "tenant-0").bundle_digest == digest, "the move arrived")
        figures["`reload` after one tenant moves"] = summary(reloads)

        with open_resolver(bench, shop, location, ttl=0.5):
            # After its first load, a resolver reads the previous release in the background.
            time.sleep(1.5)
            proxy.reset()
            time.sleep(2.5)
            starts = [exchange.start for exchange in proxy.log]
        # Requests that lie within half a TTL of each other are one poll. The last may have been cut short.
        ends = [number for number, (one, later) in enumerate(pairwise(starts), 1) if later - one > 0.25]
        require(ends, "the resolver polled")
        most = max(end - start for start, end in pairwise([0, *ends]))
        figures["most requests of an idle poll, for two labels"] = most
    return figures


def saved_edits(bench):
    rows = []
    for name, add_files in (
        ("the example shop", lambda root: None),
        ("1,000 files: a bundle and a prompt for each of 495 tenants", add_tenants),
        ("1,000 files, all in one bundle", add_prompts),
    ):
        root = copy_shop(bench.new_folder() / "shop")
        add_files(root)
        rows.append((name, *save_to_answer(root, 3 * bench.runs)))
    return table("A draft, from a save to the answer", ("catalog", "time", "CPU time"), rows)


def add_tenants(root):
    prompt, bundle = (root / PROMPT_FILE).read_text(), (root / BUNDLE_FILE).read_text()
    for tenant in tenant_names(495):
        own_bundle = bundle.replace("support-system", tenant) + f"  tenants: [{tenant}]\n"
        write(root, {f"prompts/{tenant}.md": prompt + tenant, f"bundles/{tenant}.yaml": own_bundle})


def add_prompts(root):
    prompt, bundle = (root / PROMPT_FILE).read_text(), (root / BUNDLE_FILE).read_text()
    names = [f"prompt-{number}" for number in range(990)]
    write(root, {f"prompts/{name}.md": prompt + name for name in names})
    write(root, {BUNDLE_FILE: f"{bundle}  prompts: {json.dumps(names)}\n"})


def save_to_answer(root, saves):
    """Times a save of the prompt, and the SDK's call that follows, to a model that repeats its system message."""
    prompt, runs = (root / PROMPT_FILE).read_text(), []
    with LoopbackModel() as model, Resolver.from_source(root, preload=f"{PRODUCT}/{CELL}") as resolver:
        model.answer_with(lambda request: Text(request.body["messages"][0]["content"]))
        http_client = resolver.http_client(PRODUCT, CELL, variables=VARIABLES)
        with OpenAI(base_url=model.url, api_key="unused", http_client=http_client) as client:
            for number in range(saves):
                start, cpu = time.perf_counter(), time.process_time()
                write(root, {PROMPT_FILE: f"{prompt}Edit {number}."})
                reply = client.chat.completions.create(model=PRODUCT, messages=CONVERSATION)
                runs.append(Run(time.perf_counter() - start, time.process_time() - cpu))
                require(reply.choices[0].message.content.endswith(f"Edit {number}."), "the model got the edit")
    cost = median(runs)
    return f"{cost.seconds * 1000:.0f} ms", f"{cost.cpu_seconds * 1000:.0f} ms"


def tenant_names(count):
    return [f"tenant-{number}" for number in range(count)]


@contextmanager
def tracing():
    """Gives a function for the bytes that are held, and their peak."""

    def held():
        gc.collect()
        return tracemalloc.get_traced_memory()

    tracemalloc.start()
    try:
        yield held
    finally:
        tracemalloc.stop()


@contextmanager
def measuring(proxy, results):
    proxy.reset()
    start, cpu = time.perf_counter(), time.process_time()
    yield
    results.append(Run(time.perf_counter() - start, time.process_time() - cpu, len(proxy.log), proxy.depth()))


def summary(runs):
    cost = median(runs)
    return f"{cost.seconds:.2f} s, {cost.cpu_seconds:.2f} s of CPU, {cost.requests} requests"
