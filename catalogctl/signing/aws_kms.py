"""Signs with a key in AWS KMS: awskms://[ENDPOINT]/KEY, where KEY is an id, alias/NAME or the ARN of either."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from cryptography.hazmat.primitives.serialization import load_der_public_key

from catalogctl.model.errors import Denied, Unreachable, UsageError, missing_extra
from catalogctl.signing import kms
from catalogctl.signing.keys import public_key_of

try:
    from botocore import config, exceptions, session  # type: ignore[import-untyped, unused-ignore]
except ImportError:
    raise missing_extra("aws", "a key in AWS KMS") from None

_URI = re.compile(
    r"awskms://(?P<endpoint>[\w.-]+(?::\d+)?)?/"
    r"(?P<key>[\w-]+|alias/[\w/-]+|arn:[\w-]+:kms:(?P<region>[\w-]+):\d+:(?:key|alias)/[\w/-]+)",
    re.ASCII,
)
_MAX_RAW_BYTES = 4096
_REFUSALS = ("AccessDenied", "ExpiredToken", "InvalidSignature", "UnrecognizedClient", "IncompleteSignature")
_ACCESS_HINT = "Use AWS credentials that allow kms:GetPublicKey and kms:Sign on this key."


class AwsSigner(kms.KmsSigner):
    def __init__(self, uri: str) -> None:
        if not (parts := _URI.fullmatch(uri)):
            hint = "Write awskms:///KEY-ID, awskms:///alias/NAME or awskms:///ARN, with three slashes."
            raise UsageError("that is not the name of a key in AWS KMS", hint=hint)
        self._uri = uri
        with self._translating_errors("read the key"):
            self._client = session.get_session().create_client(
                "kms",
                # cosign reads AWS_REGION, which botocore does not.
                region_name=parts["region"] or os.environ.get("AWS_REGION") or None,
                endpoint_url=parts["endpoint"] and f"https://{parts['endpoint']}",
                config=config.Config(
                    connect_timeout=kms.CONNECT_SECONDS,
                    read_timeout=kms.READ_SECONDS,
                    retries={"mode": "standard", "total_max_attempts": 3},
                ),
            )
            key = self._client.get_public_key(KeyId=parts["key"])
            self._arn = key["KeyId"]  # An alias can move, so signing uses the key's own ARN.
            kind = (key.get("KeySpec") or key["CustomerMasterKeySpec"], key["KeyUsage"])
            loaded = load_der_public_key(key["PublicKey"]) if kind == ("ECC_NIST_P256", "SIGN_VERIFY") else None
        if loaded is None:
            hint = "Make one with `aws kms create-key --key-spec ECC_NIST_P256 --key-usage SIGN_VERIFY`."
            raise kms.wrong_key_type(uri, " for ".join(kind), hint)
        self.principal = public_key_of(loaded, uri)

    def _sign_remotely(self, data: bytes) -> bytes:
        # AWS takes a digest of any message, but some emulators of it take only the message itself.
        message, kind = (data, "RAW") if len(data) <= _MAX_RAW_BYTES else (hashlib.sha256(data).digest(), "DIGEST")
        with self._translating_errors("sign"):
            answer = self._client.sign(
                KeyId=self._arn, Message=message, MessageType=kind, SigningAlgorithm="ECDSA_SHA_256"
            )
            return bytes(answer["Signature"])

    @contextmanager
    def _translating_errors(self, action: str) -> Iterator[None]:
        place = self._uri
        try:
            yield
        except exceptions.NoRegionError:
            raise UsageError("no AWS region is set", place=place, hint="Set AWS_REGION, or use the ARN.") from None
        except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
            raise Denied("there are no AWS credentials", place=place, hint=_ACCESS_HINT) from None
        except exceptions.ClientError as error:
            # Only the code is shown, because the message of a refused request can quote the session token.
            code = str(error.response.get("Error", {}).get("Code"))
            if code.startswith(_REFUSALS):
                raise Denied(f"these credentials may not {action}: {code}", place=place, hint=_ACCESS_HINT) from None
            if code == "UnsupportedOperationException":
                raise kms.wrong_key_type(place, "symmetric", "Use a key with the spec ECC_NIST_P256.") from None
            hint = "Check the key's name and region, and that it is enabled."
            raise Unreachable(f"could not {action}: {code}", place=place, hint=hint) from None
        except Exception as error:
            hint = "Check the endpoint, the network and the AWS profile."
            raise Unreachable(f"could not {action}: {type(error).__name__}", place=place, hint=hint) from None
