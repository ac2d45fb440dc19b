"""Nothing here enforces a NetworkPolicy, so `passes` reads them by Kubernetes' rules."""

from ipaddress import ip_address, ip_network
from typing import NamedTuple

import pytest
import yaml

ROLE, CLASS, SHADOW = "platform.example.com/role", "tool.corp/class", "tool.corp/shadow"
EGRESS = {
    "pay": {"sideEffects": ["money"], "namespaceLabels": {ROLE: "pay"}, "podLabels": {"app": "proxy"}, "ports": [8443]},
    "balance": {"sideEffects": ["read"], "namespaceLabels": {ROLE: "pay"}, "ports": [8443]},
    "search": {"sideEffects": ["read"], "cidrs": ["192.0.2.0/24", "2001:db8::1"], "ports": [443]},
    "undecided": {"sideEffects": ["read"], "ports": [80]},
    "none": {"sideEffects": ["read"], "cidrs": ["0.0.0.0/0"]},
}
HERE = {"kubernetes.io/metadata.name": "tools"}


class End(NamedTuple):
    labels: dict
    namespace: dict = HERE
    address: str = "10.0.0.1"


DNS = End({"k8s-app": "kube-dns"}, {"kubernetes.io/metadata.name": "kube-system"})
PROXY = End({"app": "proxy"}, {ROLE: "pay"})
TARGETS = {
    "dns": (DNS, "UDP", 53),
    "dns-tcp": (DNS, "TCP", 53),
    "other-dns": (End(DNS.labels), "UDP", 53),
    "proxy": (PROXY, "TCP", 8443),
    "proxy-admin": (PROXY, "TCP", 9000),
    "proxy-neighbour": (End({"app": "ledger"}, PROXY.namespace), "TCP", 8443),
    "proxy-lookalike": (End(PROXY.labels), "TCP", 8443),
    "search": (End({}, {}, "192.0.2.7"), "TCP", 443),
    "internet": (End({}, {}, "203.0.113.7"), "TCP", 443),
    "plain-http": (End({}, {}, "203.0.113.7"), "TCP", 80),
}


def selects(selector, labels):
    def holds(term):
        key, values = term["key"], term.get("values", ())
        outcomes = {"Exists": key in labels, "DoesNotExist": key not in labels, "NotIn": labels.get(key) not in values}
        return outcomes[term["operator"]]

    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        map(holds, selector.get("matchExpressions", ()))
    )


def passes(policies, way, own, other, protocol, port):
    def is_peer(peer):
        if "ipBlock" in peer:
            return ip_address(other.address) in ip_network(peer["ipBlock"]["cidr"])
        namespaces = peer.get("namespaceSelector", {"matchLabels": HERE})
        return selects(namespaces, other.namespace) and selects(peer.get("podSelector", {}), other.labels)

    def allows(rule):
        peers, ports = rule.get("to" if way == "Egress" else "from"), rule.get("ports")
        return (not peers or any(map(is_peer, peers))) and (not ports or {"protocol": protocol, "port": port} in ports)

    specs = [p["spec"] for p in policies if way in p["spec"]["policyTypes"] and selects(p["spec"]["podSelector"], own)]
    return not specs or any(allows(rule) for spec in specs for rule in spec.get(way.lower(), ()))


def exported(shop, egress=EGRESS):
    shop.update("trust.yaml", egress=egress)
    return list(yaml.safe_load_all(shop("export", "network-policy").out))


@pytest.mark.parametrize(
    ("labels", "reached"),
    [
        ({CLASS: "pay"}, "dns dns-tcp proxy"),
        ({CLASS: "balance"}, "dns dns-tcp proxy proxy-neighbour"),
        ({CLASS: "search", ROLE: "tool-runner"}, "dns dns-tcp search"),
        ({CLASS: "search", SHADOW: "true"}, "dns dns-tcp search"),
        ({CLASS: "pay", SHADOW: "true"}, ""),
        ({CLASS: "pay", SHADOW: "yes"}, ""),
        ({CLASS: "balance", SHADOW: "true"}, ""),
        ({CLASS: "undecided"}, ""),
        ({CLASS: "none"}, ""),
        ({CLASS: "misspelt"}, ""),
        ({ROLE: "tool-runner"}, ""),
        ({SHADOW: "true"}, ""),
        ({ROLE: "web"}, " ".join(TARGETS)),
    ],
)
def test_who_reaches_what(shop, labels, reached):
    policies = exported(shop)
    assert [name for name, target in TARGETS.items() if passes(policies, "Egress", labels, *target)] == reached.split()


def test_only_its_namespace_calls_a_runner_and_no_runner_does(shop):
    callers = [End({"app": "agent"}), End({"app": "agent"}, {}), End({CLASS: "search"}), End({SHADOW: "true"})]
    policies = exported(shop)
    assert [passes(policies, "Ingress", {CLASS: "pay"}, end, "TCP", 80) for end in callers] == [True, *[False] * 3]


def test_a_shadow_is_kept_from_a_range_that_overlaps_one_that_writes(shop):
    policies = exported(shop, EGRESS | {"admin": {"sideEffects": ["read", "admin"], "cidrs": ["192.0.2.128/25"]}})
    assert not passes(policies, "Egress", {CLASS: "search", SHADOW: "true"}, *TARGETS["search"])
    assert "Shadow runners of search reach nothing" in shop("export", "network-policy").err


def test_the_order_of_classes_changes_nothing(shop):
    assert exported(shop) == exported(shop, dict(reversed(EGRESS.items())))


@pytest.mark.parametrize(
    "written", [{"cidrs": ["10.0.0.1/8"]}, {"cidrs": ["example.com"]}, {"podLabels": {"a b": "c"}}, {"ports": []}]
)
def test_a_bad_destination_is_refused(shop, written):
    shop.update("trust.yaml", egress={"bad": {"sideEffects": ["read"], **written}})
    assert "in the egress class bad" in shop("export", "network-policy", code=1).err


@pytest.mark.slow
def test_the_api_server_accepts_them(shop, cluster):
    namespace = cluster.namespace()
    cluster.apply(shop("export", "network-policy", "--namespace", namespace).out)
    shop.update("trust.yaml", egress=EGRESS)
    cluster.apply(shop("export", "network-policy", "--namespace", namespace).out)
    assert len(cluster.kubectl("get", "networkpolicies", "-n", namespace, "-o", "name").stdout.split()) == 9


def test_a_builtin_tool_is_named_as_beyond_any_policy(shop):
    before = shop("export", "network-policy")
    shop.write({"tools/hosted.yaml": {"tools": [{"name": "search", "builtin": {"anthropic": {"type": "web_search"}}}]}})
    after = shop("export", "network-policy")
    assert after.out == before.out
    assert "built-in tools search" in after.err and "built-in" not in before.err
