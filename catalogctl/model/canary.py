"""Which sticky keys get a canary. Every process and every language must agree, so this never changes."""

import hashlib


def bucket(product: str, key: str) -> float:
    """A place in [0, 100). The key gets the canary if this is below its percent."""
    hashed = hashlib.sha256(f"{product}\n{key}".encode(errors="surrogatepass")).digest()
    return int.from_bytes(hashed[:4]) * 100 / 2**32
