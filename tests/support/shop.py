"""A copy of examples/shop with keys, and the commands that most tests begin with."""

import json
import shutil

import yaml
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from catalogctl.signing.keys import generate_key, public_key_of, public_pem
from tests.support.cli import ROOT, Cli

PRODUCT = "support-agent"
BUNDLE = "support-agent-us-east"
PRODUCTION = f"{PRODUCT}/us-east:production"
PROMPT = "prompts/support-system.md"
NO_GATES = {"staging": {}, "canary": {}, "production": {}}


class Shop(Cli):
    """Commands sign as `release`, unless they are given `--key keys/NAME.key`."""

    @classmethod
    def make(cls, folder, registry=None, labels=NO_GATES):
        """With `labels=None` the policy keeps the example's gates. Keys are plain PEM, which opens at once."""
        shutil.copytree(ROOT / "examples" / "shop", folder, ignore=shutil.ignore_patterns("keys", ".catalog"))
        shop = cls(folder, {"CATALOG_KEY": "keys/release.key"})
        (folder / "keys").mkdir()
        for name in shop.read("trust.yaml")["signers"]:
            key = generate_key()
            private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
            (folder / "keys" / f"{name}.key").write_bytes(private)
            (folder / "keys" / f"{name}.pub").write_text(public_pem(public_key_of(key.public_key())))
        if labels is not None:
            shop.update("trust.yaml", labels=labels)
        if registry:
            shop.update("catalog.yaml", registry=registry)
        return shop

    def read(self, name):
        return yaml.safe_load((self.cwd / name).read_text())

    def update(self, name, **keys):
        """Replaces top-level keys of a YAML file."""
        (self.cwd / name).write_text(json.dumps(self.read(name) | keys, indent=2))

    def write(self, files):
        """Writes each value as JSON, or as it is if it is text."""
        for name, value in files.items():
            (self.cwd / name).parent.mkdir(exist_ok=True)
            (self.cwd / name).write_text(value if isinstance(value, str) else json.dumps(value, indent=2))

    def set_spec(self, name, **keys):
        self.update(name, spec=self.read(name)["spec"] | keys)

    def edit_prompt(self, line):
        with (self.cwd / PROMPT).open("a") as prompt:
            prompt.write(f"{line}\n")

    def push(self, line=None):
        """Publishes the bundle, with one more line in its prompt if one is given, and returns its digest."""
        if line:
            self.edit_prompt(line)
        return self.json("push", BUNDLE, "--key", "keys/ci.key")["bundles"][0]["digest"]

    def release(self, line=None, *options, to="production"):
        digest = self.push(line)
        self("promote", BUNDLE, "--to", to, *options)
        return digest

    def serves(self, ref=PRODUCTION):
        return self.json("resolve", ref)["bundle_digest"]

    def stored(self):
        """Every file of the embedded registry."""
        return {path: path.read_bytes() for path in (self.cwd / ".catalog").rglob("*") if path.is_file()}
