"""Signs with a key in Vault's transit engine: hashivault://NAME."""

import base64
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from catalogctl.model.errors import Denied, Unreachable, UsageError, missing_extra
from catalogctl.signing import kms
from catalogctl.signing.keys import load_public_key

try:
    import hvac  # type: ignore[import-untyped, unused-ignore]
except ImportError:
    raise missing_extra("vault", "a key in Vault") from None

_NAME = re.compile(r"\w(?:[\w.-]*\w)?", re.ASCII)


class VaultSigner(kms.KmsSigner):
    def __init__(self, uri: str) -> None:
        self._uri, self._name = uri, uri.removeprefix("hashivault://")
        if not _NAME.fullmatch(self._name):
            hint = "Write hashivault://NAME. The server goes in VAULT_ADDR, the mount in TRANSIT_SECRET_ENGINE_PATH."
            raise UsageError("that is not the name of a key in Vault", hint=hint)
        address = os.environ.get("VAULT_ADDR", "").strip()
        if not address.startswith(("https://", "http://")):
            raise UsageError("VAULT_ADDR is not set to a URL", place=uri, hint="Set it to https://HOST:PORT.")
        self._mount = os.environ.get("TRANSIT_SECRET_ENGINE_PATH", "").strip("/") or "transit"
        with self._translating_errors("read the key"):
            client = hvac.Client(
                address,
                token=os.environ.get("VAULT_TOKEN", "").strip() or None,
                namespace=os.environ.get("VAULT_NAMESPACE") or None,
                timeout=(kms.CONNECT_SECONDS, kms.READ_SECONDS),
            )
            self._transit = client.secrets.transit
            key = self._transit.read_key(self._name, mount_point=self._mount)["data"]
            kind, self._version = key["type"], key["latest_version"]
            pem = key["keys"][str(self._version)]["public_key"].encode() if kind == "ecdsa-p256" else None
        if pem is None:
            raise kms.wrong_key_type(uri, kind, f"Make one with `vault write {self._mount}/keys/NAME type=ecdsa-p256`.")
        self.principal = load_public_key(pem, uri)

    def _sign_remotely(self, data: bytes) -> bytes:
        with self._translating_errors("sign"):
            answer = self._transit.sign_data(
                self._name,
                hash_input=base64.b64encode(hashlib.sha256(data).digest()).decode(),
                key_version=self._version,
                hash_algorithm="sha2-256",
                prehashed=True,
                mount_point=self._mount,
            )
            return base64.b64decode(answer["data"]["signature"].rpartition(":")[2])

    @contextmanager
    def _translating_errors(self, action: str) -> Iterator[None]:
        errors, place, mount, name = hvac.exceptions, self._uri, self._mount, self._name
        try:
            yield
        except (errors.Forbidden, errors.Unauthorized):
            hint = f"Set VAULT_TOKEN to a live token that may read {mount}/keys/{name} and update {mount}/sign/{name}."
            raise Denied(f"this token may not {action}", place=place, hint=hint) from None
        except errors.InvalidPath:
            hint = "Check the key's name, and TRANSIT_SECRET_ENGINE_PATH."
            raise Unreachable(f"there is no key {name} in the engine at {mount}/", place=place, hint=hint) from None
        except Exception as error:
            # Only Vault's own words are shown: those of the HTTP library can quote the token's header.
            said = "; ".join(map(str, error.errors or ())) if isinstance(error, errors.VaultError) else ""
            raise Unreachable(
                f"could not {action}: {' '.join(said.split()) or type(error).__name__}",
                place=place,
                hint="Check VAULT_ADDR and VAULT_CACERT, and that Vault is running and unsealed.",
            ) from None
