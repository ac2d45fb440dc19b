"""A real console process, and a catalog in which the key `desk` is an operator."""

import contextlib
import shutil

import urllib3

from catalogctl.model.digests import short
from tests.support.shop import BUNDLE, PRODUCT, Shop

TOOLSET = "toolset/support-tools-v4"


def key(name):
    return "--key", f"keys/{name}.key"


def make_shop(folder, *, roles=(), labels=None, registry=None):
    """Its first bundle is in production everywhere. `desk` has the other `roles` too."""
    shop = Shop.make(folder / "shop", registry or str(folder / "registry"))
    for suffix in ("key", "pub"):
        shutil.move(shop.cwd / f"keys/eval-lead.{suffix}", shop.cwd / f"keys/desk.{suffix}")
    policy = shop.read("trust.yaml")
    signers = {name: item for name, item in policy["signers"].items() if name != "eval-lead"}
    members = {role: names for role, names in policy["roles"].items() if role != "eval-platform"}
    members |= {role: [*members.get(role, ()), "desk"] for role in ("operator", *roles)}
    shop.update("trust.yaml", signers=signers | {"desk": {"key": "keys/desk.pub"}}, roles=members)
    if labels:
        shop.update("trust.yaml", labels=labels)
    shop.first = shop.push()
    if not labels:
        shop("promote", BUNDLE, "--to", "production", "--all-cells")
    return shop


def release(shop, version, line, *options, to="production"):
    shop.set_spec(f"bundles/{BUNDLE}.yaml", catalogVer=version)
    return shop.release(line, *options, to=to)


def hand_over(shop, definition=TOOLSET):
    shop("own", PRODUCT, definition, "--by", "operator", *key("ci"))


class Outage:
    """Inside `with`, the registry refuses every connection. Afterwards it answers again, with the same data."""

    def __init__(self, registry):
        self._registry = registry
        self.location = f"{registry.url}/shop"

    def __enter__(self):
        self._registry.__exit__()

    def __exit__(self, *_):
        self._registry.listen_again()


class Console:
    def __init__(self, link, pid=None):
        self.link, self.pid = link, pid
        self.origin, _, self.token = link.partition("/#token=")

    def post(self, route, headers=None, **body):
        headers = {"Authorization": f"Bearer {self.token}"} if headers is None else headers
        body = {"product": PRODUCT, **body}
        return urllib3.request("POST", f"{self.origin}/api/{route}", json=body, headers=headers, retries=False)

    def ask(self, route, **body):
        return self.post(route, **body).json()


@contextlib.contextmanager
def console(shop, *options):
    with shop.spawn("console", "--no-browser", *options) as process:
        try:
            link = next((line.strip() for line in process.stdout if line.startswith("http")), None)
            assert link, process.stderr.read()
            yield Console(link, process.pid)
        finally:
            process.terminate()
        assert (process.communicate(timeout=20)[1], process.returncode) == ("", 0)


def named(verb, digest):
    return f"{verb} {short(digest).removeprefix('sha256:')}"
