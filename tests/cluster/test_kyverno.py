"""The real Kyverno CLI on the real registry. Its TUF mirror is on loopback, and a proxy there catches all else."""

import base64
import json
import os
import re
import subprocess
import textwrap
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from securesystemslib.signer import CryptoSigner
from tuf.api.metadata import Metadata, MetaFile, Root, Snapshot, TargetFile, Targets, Timestamp

from catalogctl.cluster.namespace_labels import (
    BUNDLE_DIGEST,
    PRODUCT_LABEL,
    PROMPT_DIGEST,
    ROLE_LABEL,
    SERVING_CONFIG_DIGEST,
    WEIGHT_DIGEST,
)
from catalogctl.signing.cosign_v2 import LegacySignature
from catalogctl.signing.keys import generate_key, public_key_of
from catalogctl.signing.kms import KmsSigner
from catalogctl.verify.signatures import ALGORITHM
from tests.support.every_key import SPARE_IMAGE, SPARE_WEIGHTS, use_every_key
from tests.support.http_server import Answer, LoopbackServer
from tests.support.shop import BUNDLE, PRODUCT, Shop
from tests.support.sigstore import ISSUER, WORKFLOW, Sigstore
from tests.support.tools import tool
from tests.support.worker import wait_until

pytestmark = pytest.mark.slow

KINDS = ["ImageValidatingPolicy", "ClusterPolicy"]
WEIGHTS, OTHER = "sha256:" + "9f3c" * 16, "sha256:" + "0" * 64
IMAGE, SIDECAR = "registry.example.com/vllm@sha256:" + "77aa" * 16, f"registry.example.com/proxy@{OTHER}"


class Mirror(LoopbackServer):
    """A TUF repository. It is also Kyverno's proxy, and lets nothing through."""

    def __init__(self, targets):
        super().__init__()
        signer, expires = CryptoSigner.generate_ed25519(), datetime.now(UTC) + timedelta(days=1)
        root = Root(expires=expires, consistent_snapshot=False)
        for role in root.roles:
            root.add_key(signer.public_key, role)
        self.files = {f"/targets/{name}": data for name, data in targets.items()}
        listed = {name: TargetFile.from_data(name, data, ["sha256", "sha512"]) for name, data in targets.items()}

        def publish(signed):
            metadata = Metadata(signed)
            metadata.sign(signer)
            self.files[f"/{signed.type}.json"] = data = metadata.to_bytes()
            return MetaFile.from_data(1, data, ["sha512"])

        publish(root)
        snapshot = Snapshot(expires=expires, meta={"targets.json": publish(Targets(expires=expires, targets=listed))})
        publish(Timestamp(expires=expires, snapshot_meta=publish(snapshot)))

    def answer(self, exchange):
        return Answer(200, self.files[exchange.path]) if exchange.path in self.files else Answer(404)

    def admit(self, *request):
        exchange, _ = super().admit(*request)
        return exchange, 403 if exchange.method == "CONNECT" else None


def pod(bundle, *, weights=WEIGHTS, images=(IMAGE,), init=(), namespace="serve", role="inference", prompt=None):
    annotations = {BUNDLE_DIGEST: bundle, WEIGHT_DIGEST: weights, PROMPT_DIGEST: prompt}
    metadata = {"namespace": namespace, "labels": {ROLE_LABEL: role}}
    if named := {key: value for key, value in annotations.items() if value}:
        metadata["annotations"] = named
    spec = {"containers": [{"name": f"c{n}", "image": image} for n, image in enumerate(images)]}
    if init:
        spec["initContainers"] = [{"name": f"i{n}", "image": image} for n, image in enumerate(init)]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def judge(shop, mirror, kind, pods, *options, replacing=None):
    """Each pod's results, and the counts."""
    folder = shop.cwd
    (folder / "root.json").write_bytes(mirror.files["/root.json"])
    tuf = ("--tuf-mirror", mirror.url, "--tuf-root", "root.json") if kind == KINDS[0] else ()
    shop("export", "kyverno", "--kind", kind, *tuf, *options, "-o", "policy.yaml")
    named = [item | {"metadata": item["metadata"] | {"name": name}} for name, item in pods.items()]
    (folder / "pods.yaml").write_text(yaml.safe_dump_all(named))
    namespaces = [{"name": "serve", "labels": {PRODUCT_LABEL: PRODUCT}}, {"name": "stray", "labels": {"team": "x"}}]
    values = {"apiVersion": "cli.kyverno.io/v1alpha1", "kind": "Values", "namespaceSelector": namespaces}
    if replacing:
        values["globalValues"] = {"request.operation": "UPDATE", "request.oldObject": replacing}
    (folder / "values.yaml").write_text(yaml.safe_dump(values))
    env = {"HOME": str(folder), "TUF_ROOT": str(folder / "tuf"), "HTTPS_PROXY": mirror.url, "HTTP_PROXY": mirror.url}
    arguments = "apply policy.yaml --resource pods.yaml -f values.yaml --registry --policy-report --output-format json"
    done = subprocess.run(
        [tool("kyverno"), *arguments.split()],
        cwd=folder,
        env=env | {"DOCKER_CONFIG": os.environ["DOCKER_CONFIG"]},
        capture_output=True,
        text=True,
        timeout=60,
    )
    reports = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"kind"')]
    assert len(reports) == 1, done.stdout + done.stderr
    assert [exchange.path for exchange in mirror.log if not exchange.path.startswith("/")] == []
    results = {}
    for result in reports[0]["results"]:
        results.setdefault(result["resources"][0]["name"], []).append((result["result"], result.get("message", "")))
    counts = {name: count for name, count in reports[0]["summary"].items() if count}
    assert done.returncode == bool(counts.keys() & {"fail", "error"})
    return results, counts


def prompt_digest(shop):
    return next(item["digest"] for item in shop.json("digest")["objects"] if item["kind"] == "prompt")


def refusals(results):
    found = {name: [text for result, text in its if result in ("fail", "error")] for name, its in results.items()}
    return {name: " ".join(texts) for name, texts in found.items() if texts}


@pytest.mark.parametrize("kind", KINDS)
def test_kyverno_passes_only_a_pod_that_agrees_with_an_attested_bundle(kind, tmp_path, registry_location):
    shop = Shop.make(tmp_path / "shop", registry_location)
    shop.update("catalog.yaml", legacySignatures=True)
    roles = shop.read("trust.yaml")["roles"]
    shop.update("trust.yaml", roles=roles | {"publisher": ["ci", "evals", "pager"]})
    revoked, with_revoked_prompt = shop.push(), shop.push("A prompt that is revoked.")
    revocations = [revoked, prompt_digest(shop)]
    shop.edit_prompt("Signed by a key that publishes other products only.")
    foreign = shop.json("push", BUNDLE, "--key", "keys/pager.key")["bundles"][0]["digest"]
    shop.edit_prompt("Signed by the second publisher.")
    second = shop.json("push", BUNDLE, "--key", "keys/evals.key")["bundles"][0]["digest"]
    signed = shop.push("Signed.")
    prompt = prompt_digest(shop)
    shop.update("trust.yaml", products={PRODUCT: {"roles": {"publisher": ["ci", "evals"]}}}, revoked=revocations)
    good = {
        "signed": pod(signed),
        "second-publisher": pod(second),
        "with-sidecar": pod(signed, images=(IMAGE, SIDECAR), prompt=prompt),
    }
    unsigned = "signed and attested" if kind == KINDS[0] else "no matching signatures"
    bad = {
        "unsigned": (pod(foreign), unsigned),
        "unannotated": (pod(None, weights=None), "needs a digest"),
        "wildcard": (pod(signed, weights="*"), "needs a digest"),
        "other-weights": (pod(signed, weights=OTHER), "weight-digest is not"),
        "other-prompt": (pod(second, prompt=prompt), "prompt-digest is not"),
        "image-by-tag": (pod(signed, images=("registry.example.com/vllm:latest",)), "serving image"),
        "init-container": (pod(signed, init=("registry.example.com/zzz:1",)), "serving image"),
        "revoked": (pod(revoked), "revoked"),
        "revoked-prompt": (pod(with_revoked_prompt), "revoked"),
        "stray": (pod(signed, namespace="stray"), "names a product"),
    }
    pods = good | {name: item for name, (item, _) in bad.items()} | {"no-inference": pod(None, role="web")}
    with Mirror({}) as mirror:
        results, counts = judge(shop, mirror, kind, pods, "--sidecar", SIDECAR)
    refused = refusals(results)
    assert refused.keys() == bad.keys(), refused
    assert {name: refused[name] for name, (_, reason) in bad.items() if reason not in refused[name]} == {}
    assert results.keys() == good.keys() | bad.keys()
    # A ClusterPolicy counts each of its two plain rules for 12 pods, and each verification twice.
    assert counts == ({"pass": 3, "fail": 10} if kind == KINDS[0] else {"pass": 28, "fail": 17, "skip": 2})


@pytest.mark.parametrize("kind", KINDS)
def test_kyverno_passes_a_fallbacks_engine_with_its_own_weights_and_image(kind, tmp_path, registry_location):
    shop = Shop.make(tmp_path / "shop", registry_location)
    shop.update("catalog.yaml", legacySignatures=True)
    use_every_key(shop)
    signed = shop.push()
    settings = next(item["digest"] for item in shop.json("digest", "serving/spare.yaml")["objects"])
    shop.update("models/spare.yaml", weightDigest=OTHER)
    revoked = shop.push()
    shop.update("trust.yaml", revoked=[OTHER])
    spare = {"weights": SPARE_WEIGHTS, "images": (SPARE_IMAGE,)}
    good = {"own": pod(signed), "spare": pod(signed, **spare)}
    bad = {
        "own-weights": pod(signed, images=(SPARE_IMAGE,)),
        "own-image": pod(signed, weights=SPARE_WEIGHTS),
        "both-images": pod(signed, **spare, init=(IMAGE,)),
        "other-weights": pod(signed, weights=OTHER, images=(SPARE_IMAGE,)),
        "other-settings": pod(signed, **spare),
        "revoked-fallback": pod(revoked),
    }
    good["spare"]["metadata"]["annotations"][SERVING_CONFIG_DIGEST] = settings
    bad["other-settings"]["metadata"]["annotations"][SERVING_CONFIG_DIGEST] = prompt_digest(shop)
    with Mirror({}) as mirror:
        results, counts = judge(shop, mirror, kind, good | bad)
    assert refusals(results).keys() == bad.keys(), refusals(results)
    assert results.keys() == good.keys() | bad.keys() and "error" not in counts


def test_a_cluster_policy_refuses_an_update_of_digests(tmp_path, registry_location):
    shop = Shop.make(tmp_path / "shop", registry_location)
    shop.update("catalog.yaml", legacySignatures=True)
    signed = shop.push()
    pods = {"same": pod(signed), "edited": pod(signed, weights=OTHER)}
    with Mirror({}) as mirror:
        refused = refusals(judge(shop, mirror, "ClusterPolicy", pods, replacing=pod(signed))[0])
    assert refused.keys() == {"edited"}, refused
    assert "cannot change" in refused["edited"]


def test_the_api_server_accepts_both_kinds(shop, cluster):
    """Under Kyverno's own definitions, which its CLI has built in."""
    program = tool("kyverno").read_bytes()
    names = ["clusterpolicies.kyverno.io", *(f"{x}validatingpolicies.policies.kyverno.io" for x in ("", "image"))]
    head = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata:\n"
    starts = {name: program.index(f"  name: {name}\nspec:\n".encode()) for name in names}
    body = re.compile(rb".*\nspec:\n(?:(?:  .*)?\n)+")
    definitions = "---\n".join(head + body.match(program, start)[0].decode() for start in starts.values())
    cluster.kubectl("create", "--validate=false", "-f", "-", input=definitions)
    try:
        # `kubectl wait` fails at once on a definition that has no conditions yet.
        wait_until(
            lambda: not cluster.kubectl("wait", "--for=condition=Established", "crd", *names, check=False).returncode
        )
        texts = [shop("export", "kyverno", "--kind", kind).out for kind in KINDS]
        keyless(shop, identity=WORKFLOW)
        (shop.cwd / "root.json").write_text('{"signed": {"_type": "root"}}')
        texts.append(shop("export", "kyverno", "--tuf-mirror", "https://tuf.invalid", "--tuf-root", "root.json").out)
        texts.append(shop("export", "kyverno", "--kind", "ClusterPolicy").out)
        assert len(cluster.apply("---\n".join(texts), dry_run=True).stdout.split()) == 8
        assert "useCash" in cluster.apply(texts[1].replace("useCache", "useCash"), dry_run=True, check=False).stderr
    finally:
        cluster.kubectl("delete", "--wait=false", "crd", *names)


def sigstore_targets(root):
    def pem(kind, raw):
        return "\n".join([f"-----BEGIN {kind}-----", *textwrap.wrap(raw, 64), f"-----END {kind}-----\n"]).encode()

    authority = root["certificateAuthorities"][0]["certChain"]["certificates"][0]["rawBytes"]
    return {
        "trusted_root.json": json.dumps(root).encode(),
        "fulcio_v1.crt.pem": pem("CERTIFICATE", authority),
        "rekor.pub": pem("PUBLIC KEY", root["tlogs"][0]["publicKey"]["rawBytes"]),
        "ctfe.pub": pem("PUBLIC KEY", root["ctlogs"][0]["publicKey"]["rawBytes"]),
    }


def test_keyless_publishers(tmp_path, registry_location):
    shop = Shop.make(tmp_path / "shop", registry_location)
    lookalike = f"{WORKFLOW}-fork"
    with Sigstore() as sigstore, Mirror(sigstore_targets(sigstore.trusted_root)) as mirror:
        config, signers = sigstore.write_files(shop.cwd), shop.read("trust.yaml")["signers"]

        def publish_as(identity):
            signers["ci"] = {"identity": identity, "issuer": ISSUER}
            shop.update("trust.yaml", signers=signers, trustedRoot="trusted_root.json")
            shop.edit_prompt("Another.")
            options = ("--keyless", "--sigstore-config", config, "--identity-token", "env://TOKEN")
            return shop.json("push", *options, env={"TOKEN": sigstore.token(identity)})["bundles"][0]["digest"]

        pods = {"lookalike": pod(publish_as(lookalike)), "signed": pod(signed := publish_as(WORKFLOW))}
        pods["other-weights"] = pod(signed, weights=OTHER)
        assert "private Sigstore" in shop("export", "kyverno", code=2).err
        # In this order: the first run leaves the mirror in TUF_ROOT, where a ClusterPolicy looks for it.
        for kind, expected in zip(KINDS, ({"pass": 1, "fail": 2}, {"pass": 8, "fail": 4}), strict=True):
            results, counts = judge(shop, mirror, kind, pods)
            assert refusals(results).keys() == {"lookalike", "other-weights"}, results
            assert counts == expected


def legacy_layers(shop, digest, suffix):
    layout = shop.cwd / ".catalog" / "registry" / PRODUCT
    entries = json.loads((layout / "index.json").read_text())["manifests"]
    tags = {entry.get("annotations", {}).get("org.opencontainers.image.ref.name"): entry for entry in entries}
    entry = tags.get(f"{digest.replace(':', '-')}.{suffix}")
    return json.loads((layout / "blobs" / entry["digest"].replace(":", "/")).read_text())["layers"] if entry else []


def test_legacy_tags_are_added_to_a_stored_bundle_once_for_each_signer(shop):
    def changed(key, *options):
        return shop.json("push", "--key", f"keys/{key}.key", *options)["bundles"][0]["changed"]

    digest = shop.push()
    assert legacy_layers(shop, digest, "sig") == []
    shop.update("catalog.yaml", legacySignatures=True)
    before = shop.stored()
    assert changed("ci", "--dry-run")
    assert shop.stored() == before
    assert changed("ci")
    before = shop.stored()
    assert not changed("ci")
    assert shop.stored() == before
    shop.update("trust.yaml", roles=shop.read("trust.yaml")["roles"] | {"publisher": ["ci", "evals"]})
    assert changed("evals")
    assert not changed("ci")
    assert [len(legacy_layers(shop, digest, suffix)) for suffix in ("sig", "att")] == [2, 2]


def test_a_remote_key_makes_a_legacy_signature():
    key = generate_key()

    class Remote(KmsSigner):
        principal = public_key_of(key.public_key())

        def _sign_remotely(self, data):
            return key.sign(data, ALGORITHM)

    layer = LegacySignature(PRODUCT, WEIGHTS).signed_by(Remote())
    assert LegacySignature(PRODUCT, WEIGHTS).is_in(layer, [Remote.principal])
    assert not LegacySignature(PRODUCT, OTHER).is_in(layer, [Remote.principal])


@pytest.mark.parametrize("kind", KINDS)
def test_without_a_registry_the_placeholder_is_marked(shop, kind):
    first = shop("export", "kyverno", "--kind", kind)
    assert first.out.startswith("# replace-with-your-registry.invalid/catalog is a placeholder")
    assert "placeholder" in first.err
    assert ("legacySignatures" in first.err) == (kind == "ClusterPolicy")
    assert shop.json("export", "kyverno", "--kind", kind)["content"] == first.out


def keyless(shop, publishers=("ci",), **signer):
    with Sigstore() as sigstore:
        signers = shop.read("trust.yaml")["signers"] | {"ci": {"issuer": ISSUER, **signer}}
        roles = shop.read("trust.yaml")["roles"] | {"publisher": publishers}
        shop.update("trust.yaml", signers=signers, roles=roles, trustedRoot=sigstore.trusted_root)


@pytest.mark.parametrize(
    ("signer", "expected"),
    [({"identity": "{{ a }}*$(b)"}, r"^(?:\{\{\ a\ \}\}\*\$\(b\))$"), ({"identityPattern": "^a|b$"}, "^(?:^a|b$)$")],
)
def test_an_identity_matches_whole_and_as_text(shop, signer, expected):
    keyless(shop, **signer)
    policy = next(yaml.safe_load_all(shop("export", "kyverno", "--kind", "ClusterPolicy").out))
    entry = policy["spec"]["rules"][-1]["verifyImages"][0]["attestors"][0]["entries"][0]
    assert entry["keyless"]["subjectRegExp"] == expected


def test_what_kyverno_cannot_check_is_refused(shop):
    assert "no image by digest" in shop("export", "kyverno", "--sidecar", "proxy:1", code=2).err
    wrong_file = shop("export", "kyverno", "--tuf-mirror", "https://tuf.invalid", "--tuf-root", "keys/ci.key", code=1)
    assert "no TUF root" in wrong_file.err
    assert base64.b64encode((shop.cwd / "keys/ci.key").read_bytes()).decode() not in wrong_file.out
    keyless(shop, identityPattern="^(?!fork).*$")
    assert "RE2" in shop("export", "kyverno", "--kind", "ClusterPolicy", code=1).err
    keyless(shop, ("ci", "evals"), identity=WORKFLOW)
    assert "one form" in shop("export", "kyverno", "--kind", "ClusterPolicy", code=2).err
    keyless(shop, (), identity=WORKFLOW)
    assert "publisher" in shop("export", "kyverno", code=1).err
