"""Checks the shape of Sigstore's trusted root without the sigstore library, which is slow to import."""

from typing import Any

ROOT_HINT = "Use the trusted_root.json of the Sigstore instance that signs, unchanged."

_MEDIA_TYPE = "application/vnd.dev.sigstore.trustedroot"
_PARTS = {
    "certificateAuthorities": "certificate authority",
    "tlogs": "transparency log",
    "ctlogs": "certificate transparency log",
}


def root_problem(root: Any) -> str | None:
    if not isinstance(root, dict) or not str(root.get("mediaType")).startswith(_MEDIA_TYPE):
        return f"this is not a Sigstore trusted root, whose mediaType starts with {_MEDIA_TYPE}"
    for key, part in _PARTS.items():
        if not (isinstance(root.get(key), list) and root[key]):
            return f"the trusted root lists no {part} under {key}"
    return None
