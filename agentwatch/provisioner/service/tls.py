"""The certificate of a provisioner that speaks TLS itself."""

import ssl
from pathlib import Path
from typing import NamedTuple

from agentwatch.errors import BadCertificate


class Certificate(NamedTuple):
    chain: Path
    key: Path

    def load_into(self, context: ssl.SSLContext) -> None:
        try:
            context.load_cert_chain(self.chain, self.key, password="")  # Without one, OpenSSL would ask.
        except ssl.SSLError as error:
            is_mismatch = error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH")
            fault = "do not belong together" if is_mismatch else "are not a certificate and its key"
            raise BadCertificate(f"{self.chain} and {self.key} {fault}.") from error
        except OSError as error:
            raise BadCertificate(f"Cannot read {self.chain} or {self.key}: {error.strerror}.") from error

    def check(self) -> None:
        """Load the files into a spare context. A load that fails halfway would leave the real one without a key."""
        self.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))

    def changed_at(self) -> list[int | None]:
        return [path.stat().st_ctime_ns if path.exists() else None for path in self]
