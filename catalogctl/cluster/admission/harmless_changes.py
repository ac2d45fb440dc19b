"""Lists what may be added to the containers of `export vllm`, because it cannot change an answer.

docs/reference/admission.md has the same lists. Whatever is not here is refused.
"""

import re
from collections.abc import Mapping

from catalogctl.cluster.engine_pod import ENGINE, GATEWAY
from catalogctl.model.value import Value

# These fields of a container are not compared.
FREE_FIELDS = frozenset({"imagePullPolicy", "ports", "resizePolicy", "resources", "terminationMessagePolicy"})

# The clouds' webhooks for workload identity add these variables, and a token under /var/run/secrets, to each container.
_IDENTITY = (
    "AWS_(ROLE_ARN|WEB_IDENTITY_TOKEN_FILE|REGION|DEFAULT_REGION|STS_REGIONAL_ENDPOINTS"
    "|CONTAINER_CREDENTIALS_FULL_URI|CONTAINER_AUTHORIZATION_TOKEN_FILE)"
    "|AZURE_(CLIENT_ID|TENANT_ID|FEDERATED_TOKEN_FILE|AUTHORITY_HOST)"
)
_TOKEN_FOLDERS = r"/var/run/secrets(/\w[\w.-]*)+"


class Additions(Value):
    # These are the flags that may follow the export's arguments, each with a pattern for its value, or "" for none.
    flags: Mapping[str, str] = {}
    # These patterns are for names of variables, and for paths of read-only mounts.
    variables: re.Pattern[str] = re.compile(_IDENTITY)
    mounts: re.Pattern[str] = re.compile(_TOKEN_FOLDERS)


_BY_CONTAINER = {
    # VLLM_LOGGING_CONFIG_PATH and --log-config-file are left out, as a logging config can name code to run.
    ENGINE: Additions(
        flags={
            "--disable-log-stats": "",
            "--disable-uvicorn-access-log": "",
            "--uvicorn-log-level": "[a-z]+",
            "--gpu-memory-utilization": r"[0-9.]+",
        },
        variables=re.compile(
            f"VLLM_(LOGGING_LEVEL|LOG_STATS_INTERVAL|NO_USAGE_STATS|DO_NOT_TRACK)|DO_NOT_TRACK|NCCL_DEBUG|{_IDENTITY}"
        ),
    ),
    GATEWAY: Additions(
        # A longer --ttl than a minute would hold up a rollback.
        flags={"--ttl": r"[1-5]?[0-9](\.[0-9]+)?|60", "--grace": "[0-9]+", "--handler": ".+", "--variable": ".+"},
        variables=re.compile(
            "CATALOG_(SETTLE|TIMEOUT|ATTEMPT_SECONDS|APP_IMAGE)|(OPENAI|ANTHROPIC)_API_KEY|(HTTPS?|NO)_PROXY"
            rf"|SSL_CERT_(FILE|DIR)|OTEL_(?!PYTHON_)\w+|{_IDENTITY}"
        ),
        mounts=re.compile(f"/etc/catalogctl/ca|{_TOKEN_FOLDERS}"),
    ),
}
_FOR_CHECKS = Additions()


def additions_to(container: str) -> Additions:
    return _BY_CONTAINER.get(container, _FOR_CHECKS)
