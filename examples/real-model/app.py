"""An application that knows no prompt: `catalogctl serve` at CATALOG_URL gives it each request."""

import os
import sys

import urllib3
from model import reply_to

wanted = {"product": "help-desk", "conversation": [{"role": "user", "content": sys.argv[1]}]}
answer = urllib3.request("POST", f"{os.environ['CATALOG_URL']}/v1/request", json=wanted)
if answer.status != 200:
    sys.exit(answer.json()["error"]["message"])
print(repr(reply_to(answer.json()["request"])), "from", answer.json()["bundle_digest"])
