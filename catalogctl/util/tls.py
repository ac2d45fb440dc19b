"""Checks servers' certificates alike on every version of Python, and says what to do about one that is refused."""

import os
import ssl

# These are OpenSSL's X509_V_ERR codes.
_OUT_OF_DATE = (9, 10)
_FOR_ANOTHER_HOST = (62, 64)


def client_context() -> ssl.SSLContext:
    """Returns a context that trusts the system's authorities, or those in SSL_CERT_FILE and SSL_CERT_DIR."""
    context = ssl.create_default_context()
    # Python 3.13 refuses an authority with no key usage extension, which Docker, Go and older Pythons accept. Harbor's
    # guide makes such a one. Signatures, dates and names are checked all the same.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def certificate_hint(error: ssl.SSLCertVerificationError) -> str:
    if error.verify_code in _OUT_OF_DATE:
        return "Renew the certificate, or correct this machine's clock."
    if error.verify_code in _FOR_ANOTHER_HOST:
        return "Use a host name that the certificate lists as a subject alternative name."
    file = os.environ.get("SSL_CERT_FILE")
    if not file:
        return "If a private authority signed it, name that authority's certificate in SSL_CERT_FILE."
    if not os.access(file, os.R_OK):
        return "SSL_CERT_FILE names no file that can be read. Correct it."
    return "SSL_CERT_FILE is set. Check that it has the root authority and any intermediate ones, as PEM."
