"""Which TLS certificates to trust."""

import os
import ssl
import threading
from contextlib import suppress


def context() -> ssl.SSLContext:
    """The authorities that SSL_CERT_FILE and SSL_CERT_DIR name; without those, the system's and certifi's."""
    file, folder = (os.environ.get(name) or None for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"))
    found = ssl.create_default_context(cafile=file, capath=folder)
    if not (file or folder):
        import certifi  # It comes with httpx.

        found.load_verify_locations(certifi.where())
    found.verify_flags &= ~ssl.VERIFY_X509_STRICT  # With it, Python 3.13 refuses many a company's authority.
    return found


class Loading:
    """`context()` in a thread. OpenSSL takes 25 ms for a bundle, but without Python's lock, so imports can go on."""

    def __init__(self) -> None:
        self._loaded: ssl.SSLContext | None = None
        self._thread = threading.Thread(target=self._load, daemon=True)
        self._thread.start()

    def result(self) -> ssl.SSLContext:
        self._thread.join()
        return self._loaded or context()

    def _load(self) -> None:
        with suppress(Exception):  # `result` meets it again, in a thread that can raise.
            self._loaded = context()


def refusal_in(error: BaseException | None) -> ssl.SSLCertVerificationError | None:
    """The failed check of a certificate that lies behind an error of the HTTP client, if one does."""
    if error is None or isinstance(error, ssl.SSLCertVerificationError):
        return error
    return refusal_in(error.__cause__ or error.__context__)
