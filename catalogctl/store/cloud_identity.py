"""Logs in to ECR, Google Artifact Registry or ACR with the identity that the cloud gives this process.

The registry's host chooses the cloud. Each pattern matches only hosts that the cloud itself runs, since the host gets a
token. The libraries' messages can quote a token, so errors give only their class or code.
"""

import os
import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec
from urllib3.util import Url

from catalogctl.model.errors import CatalogError, Denied, missing_extra
from catalogctl.model.limits import MIB
from catalogctl.store.credentials import Credentials
from catalogctl.store.response import quotable
from catalogctl.store.transport import RegistryRequest, Transport

# The region has a strict form, because `NAME.s3.amazonaws.com` is a bucket that anyone can own.
_ECR = re.compile(
    r"[0-9]{12}\.dkr[.-]ecr(?P<fips>-fips)?\.(?P<region>[a-z]+(?:-[a-z]+)+-[0-9]+)"
    r"\.(?:amazonaws\.com|amazonaws\.com\.cn|on\.aws|on\.amazonwebservices\.com\.cn)"
)
_GOOGLE = re.compile(r"(?:[a-z0-9-]+\.)?gcr\.io|[a-z0-9-]+-docker\.pkg\.dev")
_AZURE = re.compile(r"(?:[a-z0-9-]+\.)+azurecr\.(?:io|cn|us)")
_AZURE_TOKEN_USER = "00000000-0000-0000-0000-000000000000"
_TIMEOUT_SECONDS = 10


class _Cloud(NamedTuple):
    name: str
    extra: str
    hosts: re.Pattern[str]
    log_in: Callable[[Url, Transport], Credentials]


class _AcrExchange(msgspec.Struct):
    refresh_token: str


def cloud_credentials(root: Url, transport: Transport) -> Credentials | None:
    """Returns new credentials for the registry at `root`, or None if no cloud runs it. Raises if the login fails."""
    cloud = next((each for each in _CLOUDS if each.hosts.fullmatch(root.netloc or "")), None)
    if cloud is None or root.scheme != "https":
        return None
    try:
        return cloud.log_in(root, transport)
    except ImportError:
        raise missing_extra(cloud.extra, f"a login with this machine's {cloud.name} identity") from None
    except CatalogError:
        raise
    except Exception as error:
        raise _login_failed(cloud.name, type(error).__name__) from None


def _login_failed(cloud: str, cause: str) -> Denied:
    return Denied(
        f"the login with this machine's {cloud} identity failed: {quotable(cause)}",
        hint="Give the workload an identity that may use the registry.",
    )


def _log_in_to_ecr(root: Url, transport: Transport) -> Credentials:
    from botocore import config, exceptions, session  # type: ignore[import-untyped, unused-ignore]

    host = _ECR.fullmatch(root.netloc or "")
    assert host
    settings = config.Config(
        connect_timeout=_TIMEOUT_SECONDS,
        read_timeout=_TIMEOUT_SECONDS,
        retries={"mode": "standard", "total_max_attempts": 3},
        use_fips_endpoint=True if host["fips"] else None,
    )
    client = session.get_session().create_client("ecr", region_name=host["region"], config=settings)
    try:
        answer = client.get_authorization_token()
    except exceptions.ClientError as error:
        raise _login_failed("AWS", str(error.response.get("Error", {}).get("Code"))) from None
    return Credentials.from_basic(msgspec.convert(answer["authorizationData"][0]["authorizationToken"], bytes))


def _log_in_to_google(root: Url, transport: Transport) -> Credentials:
    import google.auth
    from google.auth.transport.requests import Request

    identity, _ = google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])
    identity.refresh(Request())  # type: ignore[no-untyped-call, unused-ignore]
    return Credentials("oauth2accesstoken", str(identity.token))


def _log_in_to_azure(root: Url, transport: Transport) -> Credentials:
    """Gets a token from Microsoft Entra, and exchanges it at the registry for one of the registry's own."""
    from azure.identity import DefaultAzureCredential

    with DefaultAzureCredential() as identity:
        token = identity.get_token("https://containerregistry.azure.net/.default").token
    fields = {"grant_type": "access_token", "service": root.host, "access_token": token}
    if tenant := os.environ.get("AZURE_TENANT_ID"):
        fields["tenant"] = tenant
    response = transport.send(
        RegistryRequest(
            "POST",
            root._replace(path="/oauth2/exchange"),
            {"Content-Type": "application/x-www-form-urlencoded"},
            body=urlencode(fields).encode(),
            limit=MIB,
            secret_body=True,
        )
    )
    if not response.ok:
        raise _login_failed("Azure", f"the registry answered {response.status} to its token")
    return Credentials(_AZURE_TOKEN_USER, msgspec.json.decode(response.body, type=_AcrExchange).refresh_token)


_CLOUDS = (
    _Cloud("AWS", "aws", _ECR, _log_in_to_ecr),
    _Cloud("Google", "google", _GOOGLE, _log_in_to_google),
    _Cloud("Azure", "azure", _AZURE, _log_in_to_azure),
)
