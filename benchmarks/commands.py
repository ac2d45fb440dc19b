"""The commands that `growth` leaves out, on a real registry with a published policy, at two sizes."""

import json
import shlex
from contextlib import contextmanager
from datetime import UTC, datetime

import yaml

from benchmarks.growth import FIRST, ONE_CELL, Job
from benchmarks.harness import CATALOGCTL, DELAY_SECONDS, require, table

SIZES = (2, 20)
_WAVES = 2
_ACCOUNT = "111122223333"
_EXPORTS = {
    "root": "",
    "trust": "",
    "promptfoo": f"{FIRST} --url http://127.0.0.1:8000/v1 --model m",
    "crds": "",
    "resources": "--cell cell-0",
    "admission": "--image catalogctl:1 --cert-manager --trust root.yaml",
    "kustomize": "",
    "kyverno": "",
    "network-policy": "",
    "rbac": "--namespace serve-support",
    "iam": f"--for s3 --account {_ACCOUNT} --bucket example-catalog",
    "status-token": "--token-file token",
    "alerts": "",
    "vllm": f"{ONE_CELL} --image catalogctl:1 --gateway-registry example.com/catalog",
}


class RegistryJob(Job):
    """A job whose registry is behind `proxy`. Its first release is in production, and its policy is published."""

    def __init__(self, bench, proxy, products):
        super().__init__(bench, products)
        self.proxy = proxy
        waves = [{"cells": self.cells[number::_WAVES], "percent": 5} for number in range(_WAVES)]
        self.write("catalog.yaml", json.dumps({"registry": f"{proxy.url}/source", "cells": self.cells, "waves": waves}))
        policy = yaml.safe_load((self.root / "trust.yaml").read_text())
        policy["roles"] |= {"on-call": ["ci"], "operator": ["lead"], "releaser": ["ci", "lead"]}
        policy["admins"] = {"signers": ["lead"], "threshold": 1}
        policy["labels"]["trial"] = {"eval": {"minScore": 0.9}, "approvals": {"security": 1}}
        self.write("trust.yaml", json.dumps(policy))
        self(None, "push --to production --all-cells")
        self("policy publish", "policy publish --key lead.key")
        self(None, "export root -o root.yaml")

    def __call__(self, name, line):
        env = {"CATALOG_KEY": "ci.key", "COSIGN_PASSWORD": ""}
        cost = self.bench.process(CATALOGCTL, *shlex.split(line), cwd=self.root, env=env, proxy=self.proxy)
        if name:
            self.costs[name] = cost
        return cost.output

    def push_release(self, release):
        """Returns each product's new bundle."""
        self.write_products(release)
        return {each["id"]: each["digest"] for each in json.loads(self(None, "push --json"))["bundles"]}


@contextmanager
def registry_job(bench, products):
    with bench.registry() as (_, proxy):
        yield RegistryJob(bench, proxy, products)


def run(bench):
    small, large = (_costs(bench, products) for products in SIZES)
    title = f"{SIZES[0]} and {SIZES[1]} products in 40 cells, {DELAY_SECONDS * 1000:g} ms added to each request"
    yield cost_table(title, "command", small, large)


def cost_table(title, subject, small, large):
    rows = [
        (
            f"`{name}`",
            f"{one.seconds:.2f} / {other.seconds:.2f}",
            f"{one.cpu_seconds:.2f} / {other.cpu_seconds:.2f}",
            f"{one.requests:,} / {other.requests:,}",
            f"{one.round_trips} / {other.round_trips}",
        )
        for (name, one), other in zip(small.items(), large.values(), strict=True)
    ]
    return table(title, (subject, "seconds", "CPU seconds", "requests", "round trips"), rows)


def _costs(bench, products):
    with registry_job(bench, products) as job:
        for steps in (_set_up, _release, _audit, _mirror, _revoke):
            steps(job)
        return job.costs


def _set_up(job):
    job("init", f"init {job.bench.new_folder()}")
    job("keygen", "keygen spare")
    job("doctor", "doctor")
    job.write("token", "a-token-for-this-benchmark-only")
    for name, options in _EXPORTS.items():
        job(f"export {name}", f"export {name} {options}")


def _release(job):
    digests = job.push_release(2)
    stamp = '<properties><property name="catalog_bundle_digest" value="{}"/></properties>'
    cases = (
        f'<testcase name="{product} {number}">{stamp.format(digest)}</testcase>'
        for product, digest in digests.items()
        for number in range(100)
    )
    job.write("result.xml", f"<testsuite>{''.join(cases)}</testsuite>")
    bundles = " ".join(digests)
    job("compare, every product", "compare --eval result.xml")
    job("attest, every product", f"attest {bundles} --eval result.xml --key evals.key")
    job("approve --pending", "approve --pending --role security --for trial --key lead.key")
    job("promote --pending, with gates", "promote --pending --to trial --all-cells")
    job("rollout, one product", f"rollout {FIRST}")
    job("rollout --pending", "rollout --pending")
    served = json.loads(job(None, f"resolve {job.products[-1]}/cell-39:production --json"))
    require(served["bundle_digest"] == digests[job.products[-1]], "the rollout reached the last cell")
    job("own", f"own {FIRST} toolset/{FIRST} --by operator")
    job("pull --owned", "pull --owned")


def _audit(job):
    today = datetime.now(UTC).date()
    job("policy log", "policy log")
    job("log --signer", "log --signer lead.pub")
    events = job("watch --once, every move so far", "watch --once --json --from 2020-01-01").splitlines()
    require(len(events) > len(job.products) * _WAVES, "the watch told of every wave")
    job("report", f"report --from 2020-01-01 --to {today} -o {job.bench.new_folder()}")
    job("forget", f"forget {FIRST}:production")


def _mirror(job):
    mirror = f"{job.proxy.url}/mirror"
    job("copy", f"copy --to {mirror}")
    job("copy, nothing changed", f"copy --to {mirror}")
    job(None, f"rollback {ONE_CELL} --registry {mirror} --force-mirror --reason Outage")
    job("mirror rejoin", f"mirror rejoin {mirror}")
    job("mirror detach", f"mirror detach {mirror}")


def _revoke(job):
    job("renew, the policy", "renew catalog-policy")
    job.write_products(release=3)
    job(None, f"push {FIRST} --to production --all-cells")
    served = json.loads(job(None, f"resolve {ONE_CELL} --json"))
    job("revoke, one product's prompt", f"revoke {served['prompt_digest']} --reason Leak")
