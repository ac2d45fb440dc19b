"""Checks the ConfigMaps that an engine's pod mounts. A pod only names them, so each is judged as it is written."""

import msgspec

from catalogctl.cluster.engine_pod import (
    TEMPLATE_FILE,
    TEMPLATE_MAP_PREFIX,
    TRUST_FILE,
    TRUST_MAP_PREFIX,
    template_map_name,
)
from catalogctl.cluster.label_cache import LabelCache
from catalogctl.model.digests import digest_of, is_digest
from catalogctl.model.errors import CatalogError
from catalogctl.model.parse_yaml_json import parse_document

CONFIG_MAP = "ConfigMap"


class _Named(msgspec.Struct):
    name: str = ""


class _ConfigMap(msgspec.Struct, rename="camel"):
    metadata: _Named
    data: dict[str, str] = {}
    binary_data: dict[str, str] = {}


def config_map_problem(new: object, old: object, labels: LabelCache) -> str | None:
    """Says why a ConfigMap may not be written, or returns None. Raises ValueError if it cannot be read."""
    written = msgspec.convert(new, _ConfigMap)
    if old is not None and written == msgspec.convert(old, _ConfigMap):
        return None
    name = written.metadata.name
    if name.startswith(TRUST_MAP_PREFIX):
        return _trust_problem(_only_file(written, TRUST_FILE), labels)
    if name.startswith(TEMPLATE_MAP_PREFIX) and is_digest(f"sha256:{name.removeprefix(TEMPLATE_MAP_PREFIX)}"):
        text = _only_file(written, TEMPLATE_FILE)
        if text is None or template_map_name(digest_of(text.encode())) != name:
            return f"it does not hold only the chat template that its name is the digest of, as {TEMPLATE_FILE}"
    return None


def _only_file(config_map: _ConfigMap, name: str) -> str | None:
    return config_map.data[name] if list(config_map.data) == [name] and not config_map.binary_data else None


def _trust_problem(text: str | None, labels: LabelCache) -> str | None:
    """The text is never loaded as a policy, which could name files of the controller's."""
    if text is None:
        return f"it holds other files than {TRUST_FILE}"
    try:
        document = parse_document(text.encode(), TRUST_FILE).value
    except CatalogError:
        return f"{TRUST_FILE} is not YAML"
    versions = labels.policy_versions
    is_root = isinstance(document, dict) and document.get("kind") == "TrustRoot"
    if versions is None and is_root:
        return f"{TRUST_FILE} is a root, and the controller has a policy file: restart it with one from `export root`"
    if versions is None:
        return None if document == labels.policy.document else f"{TRUST_FILE} is not the controller's policy"
    # Any version is a safe root, as a gateway follows the chain from there to its end.
    if is_root and document.get("digest") in versions:
        return None
    return f"{TRUST_FILE} is not a root of the published policy that the controller follows"
