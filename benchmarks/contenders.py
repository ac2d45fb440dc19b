"""The same jobs for catalogctl and for the script of oras and cosign. Each checks its result once the clock stops."""

import base64
import json
import os
from pathlib import Path

import urllib3

from benchmarks.harness import CATALOGCTL, require
from benchmarks.workload import CELLS, PRODUCTS, bundle_digests, product_files
from catalogctl.model.digests import digest_of
from catalogctl.model.manifest import INDEX_TYPE, MANIFEST_TYPE
from catalogctl.store.referrers import fallback_tag
from tests.support.tools import install

# The product that is promoted, verified and pulled.
PRODUCT = next(iter(PRODUCTS))
CELL = CELLS[0]
# The product of which one line is edited.
EDITED = list(PRODUCTS)[5]


class _Contender:
    def __init__(self, bench, keys, catalog, registry, proxy):
        self._bench = bench
        self._keys = keys
        self._catalog = catalog
        self._registry = registry
        self._proxy = proxy
        self._prefix = os.urandom(4).hex()

    def _require_no_write(self):
        require({exchange.method for exchange in self._proxy.log} <= {"GET", "HEAD"}, "nothing was written")

    def _stored(self, product, reference):
        url = f"{self._registry.url}/v2/{self._prefix}/{product}/manifests/{reference}"
        reply = urllib3.request("GET", url, headers={"Accept": f"{MANIFEST_TYPE}, {INDEX_TYPE}"})
        require(reply.status == 200, f"the registry has {reference} in {product}")
        return reply.data

    def _require_attached(self, product, digest, count):
        self._stored(product, digest)
        attached = json.loads(self._stored(product, fallback_tag(digest)))["manifests"]
        require(len(attached) == count, f"{product}@{digest} has {count} signed statements")


class Ours(_Contender):
    def publish(self):
        run, result = self._run("push")
        self._digests = {item["id"]: item["digest"] for item in result["bundles"] if item["changed"]}
        require(self._digests == bundle_digests(self._bench, self._catalog), "every bundle was pushed")
        objects = json.loads(self._bench.process(CATALOGCTL, "digest", "--json", cwd=self._catalog).output)["objects"]
        require(len(objects) == 4 * len(PRODUCTS), "each product has four objects")
        for item in objects:
            self._require_attached(item["id"], item["digest"], 3 if item["kind"] == "bundle" else 1)
        return run

    def push_again(self):
        run, result = self._run("push")
        require([item["changed"] for item in result["bundles"]] == [False] * len(PRODUCTS), "no bundle changed")
        self._require_no_write()
        return run

    def push_edit(self, catalog):
        run, result = self._run("push", "-C", catalog)
        changed = {item["id"]: item["digest"] for item in result["bundles"] if item["changed"]}
        require(changed == {EDITED: bundle_digests(self._bench, catalog)[EDITED]}, "only the edited bundle was pushed")
        require(len(result["bundles"]) == len(PRODUCTS), "every bundle was looked at")
        self._require_attached(EDITED, changed[EDITED], 3)
        return run

    def release(self, catalog):
        self._run("push", "--to", "production", "--all-cells", "-C", catalog)

    def promote(self):
        run, result = self._run("promote", PRODUCT, "--to", "production", "--all-cells")
        moved = [move["bundle_digest"] for move in result["moves"] if move["changed"]]
        require(moved == [self._digests[PRODUCT]] * len(CELLS), "every cell moved to the new bundle")
        return run

    def verify_all(self):
        return self._verify(f"{PRODUCT}:production", len(CELLS))

    verify_distinct = verify_all

    def verify_one(self):
        return self._verify(f"{PRODUCT}/{CELL}:production", 1)

    def pull(self):
        folder = self._bench.new_folder() / "pulled"
        run, _ = self._run("pull", f"{PRODUCT}/{CELL}:production", "--output", folder)
        require([*bundle_digests(self._bench, folder).values()] == [self._digests[PRODUCT]], "the files are the bundle")
        return run

    def _verify(self, ref, count):
        run, result = self._run("verify", ref)
        verified = [item["bundle_digest"] for item in result["results"] if item["ok"]]
        require(verified == [self._digests[PRODUCT]] * count, f"{count} cells have the new bundle")
        return run

    def _run(self, *words):
        registry = f"{self._proxy.url.removeprefix('https://')}/{self._prefix}"
        env = {"CATALOG_REGISTRY": registry, **self._keys.environment}
        run = self._bench.process(CATALOGCTL, *words, "--json", cwd=self._catalog, env=env, proxy=self._proxy)
        return run, json.loads(run.output)


class Peer(_Contender):
    def publish(self):
        run = self._run("publish")
        self._digests = self._pushed_bundles(run, 4 * len(PRODUCTS))
        return run

    def push_edit(self, catalog):
        run = self._run("publish", cwd=catalog)
        require([*self._pushed_bundles(run, 2)] == [EDITED], "only the edited bundle was pushed")
        return run

    def push_again(self):
        run = self._run("publish")
        require(run.requests >= len(PRODUCTS) and not run.output, "every bundle was found")
        self._require_no_write()
        return run

    def release(self, catalog):
        self._run("publish", cwd=catalog)
        self._run("promote", PRODUCT, *CELLS, cwd=catalog)

    def promote(self):
        run = self._run("promote", PRODUCT, *CELLS)
        held = {digest_of(self._stored(PRODUCT, f"production-{cell}")) for cell in CELLS}
        require(held == {self._digests[PRODUCT]}, "every cell moved to the new bundle")
        return run

    def verify_all(self):
        return self._verified(self._run("verify", PRODUCT, *CELLS), len(CELLS))

    def verify_distinct(self):
        return self._verified(self._run("verify_distinct", PRODUCT, *CELLS), 1)

    def verify_one(self):
        return self._verified(self._run("verify_cell", PRODUCT, CELL), 1)

    def pull(self):
        folder = self._bench.new_folder()
        run = self._verified(self._run("pull", PRODUCT, CELL, folder), 1)
        same = [(folder / name).read_bytes() == (self._catalog / name).read_bytes() for name in product_files(PRODUCT)]
        require(all(same), "the files are the bundle")
        return run

    def _pushed_bundles(self, run, count):
        pushed = {tuple(line.rpartition("/")[2].split("@")) for line in run.output.split()}
        require(len(pushed) == count, f"{count} objects were pushed")
        bundles = {}
        for product, digest in pushed:
            is_bundle = len(json.loads(self._stored(product, digest))["layers"]) > 1
            self._require_attached(product, digest, 2 if is_bundle else 1)
            if is_bundle:
                bundles[product] = digest
        return bundles

    def _verified(self, run, count):
        # Parallel processes can put their line ends late.
        envelopes = run.output.replace("}{", "}\n{").split()
        statements = [json.loads(base64.b64decode(json.loads(envelope)["payload"])) for envelope in envelopes]
        subjects = [f"sha256:{statement['subject'][0]['digest']['sha256']}" for statement in statements]
        require(subjects == [self._digests[PRODUCT]] * count, f"cosign verified the new bundle {count} times")
        return run

    def _run(self, *words, cwd=None):
        env = {
            "PATH": os.pathsep.join([str(install("oras").parent), str(install("cosign").parent), os.defpath]),
            "REGISTRY": f"{self._proxy.host}/{self._prefix}",
            "PLAIN_HTTP": "false" if self._proxy.tls else "true",
            "KEY": str(self._keys.private),
            "PUBLIC_KEY": str(self._keys.public),
            "COSIGN_PASSWORD": self._keys.password,
            # With these flags cosign needs no trust root. Should it ask for one, the request stays on loopback.
            "TUF_MIRROR": self._proxy.url,
        }
        script = Path(__file__).with_name("peer.sh")
        return self._bench.process("bash", script, *words, cwd=cwd or self._catalog, env=env, proxy=self._proxy)
