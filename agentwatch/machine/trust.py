"""The certificate authorities to trust, chosen as httpx would choose them, and loaded beside other work.

Reading the bundle takes as long as importing httpx. OpenSSL does it without Python's lock, so the two can overlap.
"""

import os
import ssl
import threading


class Trust:
    def __init__(self) -> None:
        self._outcome: ssl.SSLContext | Exception
        self._loading = threading.Thread(target=self._load)
        self._loading.start()

    def context(self) -> ssl.SSLContext:
        self._loading.join()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    def _load(self) -> None:
        try:
            if file := os.environ.get("SSL_CERT_FILE"):
                self._outcome = ssl.create_default_context(cafile=file)
            elif folder := os.environ.get("SSL_CERT_DIR"):
                self._outcome = ssl.create_default_context(capath=folder)
            else:
                import certifi  # It comes with httpx.

                self._outcome = ssl.create_default_context(cafile=certifi.where())
        except Exception as error:
            self._outcome = error
