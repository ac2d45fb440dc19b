"""A resolver that is made before gevent patches the process, on a registry that speaks HTTPS."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from catalogctl.util.http_client import bounded_request
from tests.support.fake_registry import FakeRegistry
from tests.support.private_ca import server_context
from tests.support.published_stage import PublishedStage
from tests.support.stage import Stage
from tests.support.worker import wait_until
from tests.support.world import A, B, C

APP = """
from catalogctl import CatalogError, Resolver

resolver = Resolver({location!r}, trust={trust!r}, ttl={ttl}, preload="shop/us", state_dir="state")

def app(environ, start_response):
    if environ["PATH_INFO"] == "/nudge":
        resolver.nudge(wait=20)
    start_response("200 OK", [])
    try:
        release = resolver.resolve("shop", environ["QUERY_STRING"] or "us")
    except CatalogError as error:
        return [error.code.encode()]
    return [f"{{release.render()[0]['content']}} {{release.source}}".encode()]

if __name__ == "__main__":
    from gevent import monkey
    monkey.patch_all()
    import socket, sys
    from gevent.pywsgi import WSGIServer
    listener = socket.socket(fileno=int(sys.argv[1]))
    listener.setblocking(False)
    WSGIServer(listener, app, log=None).serve_forever()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("server", "ttl", "kind"),
    [("gunicorn", 0.3, Stage), ("gunicorn", 3600, Stage), ("no fork", 0.3, Stage), ("gunicorn", 0.3, PublishedStage)],
)
def test_it_follows(stage_at, tmp_path, monkeypatch, server, ttl, kind):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    log = tmp_path / "log"
    with (
        FakeRegistry(tls=server_context(tmp_path)) as registry,
        socket.create_server(("127.0.0.1", 0)) as listener,
        log.open("w") as output,
    ):
        stage = stage_at(f"{registry.host}/catalog", kind)
        stage.release(A, B, scopes=["us", "eu", "ap"])
        trust = "root.json" if kind is PublishedStage else "trust.json"
        (tmp_path / "app.py").write_text(APP.format(location=stage.location, trust=trust, ttl=ttl))
        arguments = ["app.py", str(listener.fileno())]
        if server == "gunicorn":
            arguments = ["-m", "gunicorn", "-k", "gevent", "--preload", "-b", f"fd://{listener.fileno()}", "app:app"]

        def get(cell="us", path="/" if ttl < 1 else "/nudge"):
            url = f"http://127.0.0.1:{listener.getsockname()[1]}{path}?{cell}"
            return bounded_request("GET", url, headers={}, seconds=60, max_bytes=10_000).body.decode()

        streams = {"stdout": output, "stderr": output, "pass_fds": [listener.fileno()]}
        with subprocess.Popen([sys.executable, *arguments], cwd=tmp_path, **streams) as process:
            try:
                assert get().startswith("B"), log.read_text()
                stage.rollback()
                wait_until(lambda: get() == "A published", explain=log.read_text)
                # A refresh that was under way during the patching may have failed, and says so.
                start_up = log.read_text()
                with ThreadPoolExecutor(8) as pool:
                    assert {text[0] for text in pool.map(get, ["eu", "ap"] * 4)} == {"B"}, log.read_text()
                stage.release(C)
                wait_until(lambda: get() == "C published", explain=log.read_text)
                if kind is PublishedStage:
                    stage.revoke(B.digest)
                    wait_until(lambda: get("eu") == "revoked", explain=log.read_text)
            finally:
                process.terminate()
    assert "Traceback" not in log.read_text().removeprefix(start_up)
    assert "catalogctl-tick" not in log.read_text()


HALF_PATCHED = """
import sys
from gevent import monkey
from catalogctl import Resolver

resolver = Resolver(sys.argv[1], trust="trust.json", ttl=3600, preload="shop/us", state_dir="state")
monkey.patch_thread()
resolver.reload()
monkey.patch_all(thread=False)
resolver.reload()
print(resolver.resolve("shop", "us").source)
"""


def test_it_follows_after_a_refresh_in_the_middle_of_the_patching(stage_at, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with FakeRegistry(tls=server_context(tmp_path)) as registry:
        answer = registry.answer

        def answer_and_close(exchange):
            answered = answer(exchange)
            answered.headers = answered.headers | {"Connection": "close"}
            return answered

        # Only a new connection uses the TLS context.
        registry.answer = answer_and_close
        stage = stage_at(f"{registry.host}/catalog", Stage)
        stage.release(A, scopes=["us"])
        command = [sys.executable, "-c", HALF_PATCHED, stage.location]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.stdout == "published\n", done.stderr[-1000:]
