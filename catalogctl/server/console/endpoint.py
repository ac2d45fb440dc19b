"""One chat completion from an OpenAI-compatible endpoint, bounded in time and size."""

import json
import re
import time
from contextlib import suppress
from typing import Any

from catalogctl.lint.secrets.scan import mask_secrets
from catalogctl.model.errors import CatalogError, Unreachable, UsageError
from catalogctl.server.api.access import is_loopback

MAX_SECONDS = 60
MAX_ANSWER_BYTES = 1024 * 1024
_URL = re.compile(r"(https?)://(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]+))(?::[0-9]{1,5})?(?:/[A-Za-z0-9._~%/-]*)?")


class Endpoint:
    def __init__(self, url: str, api_key: str = "") -> None:
        match, api_key = _URL.fullmatch(url), api_key.strip()
        if not match:
            # It is not repeated, as it may hold a credential.
            raise UsageError(
                "the endpoint is not http(s)://HOST[:PORT][/PATH]", hint="Write it like http://127.0.0.1:8000/v1."
            )
        if not re.fullmatch(r"[!-~]*", api_key):
            raise UsageError("the API key is not one word of printable ASCII", hint="Paste it again.")
        if api_key and match[1] == "http" and not is_loopback(match[2] or match[3]):
            raise UsageError("the API key would cross the network unencrypted", hint="Use https, or no key.")
        self._url = url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self._key = api_key

    def complete(self, request: dict[str, Any]) -> dict[str, Any]:
        started = time.monotonic()
        status, data = self._post(json.dumps(request).encode(), started + MAX_SECONDS)
        if 300 <= status < 400:
            raise CatalogError("it redirects, which is not followed", place=self._url, hint="Name the final address.")
        text = data.decode(errors="replace")
        with suppress(ValueError, RecursionError):
            text = json.dumps(document := json.loads(text), indent=2, ensure_ascii=False)
            with suppress(LookupError, TypeError, AttributeError):
                message = document["choices"][0]["message"]
                calls = (call["function"] for call in message.get("tool_calls") or ())
                parts = [message.get("content"), *(f"{call['name']}({call['arguments']})" for call in calls)]
                text = "\n".join(filter(None, parts)) or text
        if self._key:
            text = text.replace(self._key, "[the API key]").replace(json.dumps(self._key)[1:-1], "[the API key]")
        return {"status": status, "text": mask_secrets(text), "seconds": time.monotonic() - started}

    def _post(self, body: bytes, deadline: float) -> tuple[int, bytes]:
        import urllib3

        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {self._key}"} if self._key else {})
        timeout, data = urllib3.Timeout(connect=10, total=MAX_SECONDS), b""
        try:
            with (
                urllib3.PoolManager(retries=False, timeout=timeout) as pool,
                pool.request("POST", self._url, body, headers=headers, redirect=False, preload_content=False) as answer,
            ):
                while chunk := answer.read1(65_536, decode_content=False):
                    data += chunk
                    if len(data) > MAX_ANSWER_BYTES or time.monotonic() > deadline:
                        cause = f"the answer is past the limit of 1 MiB or {MAX_SECONDS} seconds"
                        raise CatalogError(cause, place=self._url, hint="Ask for a shorter one.")
                return answer.status, data
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = f"the endpoint did not answer ({type(error).__name__})"
            raise Unreachable(cause, place=self._url, hint="Check the address, and that it is running.") from None
