import json
import secrets
import select
import socket
import threading
from contextlib import suppress

import pytest
from lightkube.models.meta_v1 import ObjectMeta
from lightkube.resources.core_v1 import ConfigMap, Namespace

from catalogctl.cluster import kube_client
from catalogctl.cluster.kube_client import Informer, connect, kube_errors
from catalogctl.model.errors import Denied, InvalidInput, Unreachable
from tests.support.worker import wait_until


class Maps:
    """Config maps with a label of their own."""

    def __init__(self, cluster):
        self.client, self.namespace, self.labels = cluster.client, cluster.namespace(), {"t": secrets.token_hex(4)}
        self.informers = []

    def follow(self, client=None):
        informer = Informer(client or self.client, ConfigMap, labels=f"t={self.labels['t']}")
        self.informers.append(informer)
        wait_until(lambda: informer.synced, explain=lambda: informer.error)
        return informer

    def put(self, name, text=""):
        metadata = ObjectMeta(name=name, namespace=self.namespace, labels=self.labels)
        self.client.apply(ConfigMap(metadata=metadata, data={"text": text}), field_manager="tests")

    def delete(self, name):
        self.client.delete(ConfigMap, name, namespace=self.namespace)


@pytest.fixture
def maps(cluster):
    yield (made := Maps(cluster))
    for informer in made.informers:
        informer.stop()


def names(informer):
    return {item["metadata"]["name"] for item in informer.items()}


def rewritten(cluster, path, old, new):
    path.write_text(cluster.kubeconfig.read_text().replace(old, new))
    return path


def test_an_informer_lists_in_pages_and_follows_changes(maps, monkeypatch):
    monkeypatch.setattr(kube_client, "PAGE_SIZE", 2)
    for name in "abc":
        maps.put(name)
    informer = maps.follow()
    assert names(informer) == {"a", "b", "c"}
    maps.client.patch(ConfigMap, "a", {"data": {"text": "one\x85line"}}, namespace=maps.namespace)
    maps.delete("b")
    wait_until(lambda: names(informer) == {"a", "c"})
    assert informer.get(maps.namespace, "a")["data"] == {"text": "one\x85line"}
    assert informer.error is None


def test_an_informer_survives_a_restart_and_an_expired_version(cluster, maps, monkeypatch):
    maps.put("a")
    informer = maps.follow()
    cluster.stop_api_server()
    try:
        wait_until(lambda: informer.error)
        assert names(informer) == {"a"}
    finally:
        cluster.start_api_server()
    maps.put("b")
    maps.delete("a")
    wait_until(lambda: names(informer) == {"b"} and not informer.error)

    # The restarted server has no history, so it answers 410 to an early version.
    real, lists = Informer._list, []

    def first_is_expired(self):
        lists.append(version := real(self))
        return "1" if len(lists) == 1 else version

    monkeypatch.setattr(Informer, "_list", first_is_expired)
    late = maps.follow()
    wait_until(lambda: len(lists) > 1)
    maps.put("c")
    wait_until(lambda: names(late) == {"b", "c"})


def test_an_informer_leaves_a_connection_that_went_silent(cluster, maps, tmp_path, monkeypatch):
    monkeypatch.setattr(kube_client, "_WATCH_SECONDS", 1)
    opened, silent = [], []

    def relay(near):
        with near, socket.create_connection(("127.0.0.1", cluster.port)) as far, suppress(OSError):
            while data := (source := select.select([near, far], [], [])[0][0]).recv(65536):
                if near not in silent:
                    (far if source is near else near).sendall(data)

    def accept():
        with suppress(OSError):
            while True:
                opened.append(listener.accept()[0])
                threading.Thread(target=relay, args=(opened[-1],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        url = f"https://127.0.0.1:{listener.getsockname()[1]}"
        informer = maps.follow(connect(rewritten(cluster, tmp_path / "config", cluster.url, url)))
        silent.extend(opened)
        maps.put("a")
        wait_until(lambda: names(informer) == {"a"})
        assert len(opened) > len(silent)


def test_a_server_on_loopback_is_not_asked_through_a_proxy(cluster, maps, monkeypatch):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{refusing.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        client = connect(cluster.kubeconfig)
        assert client.get(Namespace, maps.namespace).metadata.name == maps.namespace
        assert maps.follow(client).error is None


def test_failures_are_told_apart(cluster, tmp_path):
    token = json.loads(cluster.kubeconfig.read_text())["users"][0]["user"]["token"]
    with pytest.raises(Denied, match="401"), kube_errors():
        connect(rewritten(cluster, tmp_path / "config", token, "wrong")).get(Namespace, "default")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(Unreachable, match="did not answer"), kube_errors():
            connect(rewritten(cluster, tmp_path / "config", cluster.url, url)).get(Namespace, "default")
    with pytest.raises(InvalidInput, match="elsewhere"):
        connect(cluster.kubeconfig, "elsewhere")


@pytest.mark.parametrize("text", [None, "", "[]", "token: [hidden", "clusters: hidden"])
def test_a_bad_kubeconfig_is_named_and_not_quoted(tmp_path, text):
    if text is not None:
        (tmp_path / "config").write_text(text)
    with pytest.raises(InvalidInput) as raised:
        connect(tmp_path / "config")
    assert raised.value.place == str(tmp_path / "config")
    assert "hidden" not in raised.value.message
