"""The file names in a release. They are kept out of `manifests`, which imports `cryptography`."""

import hashlib
import re
from typing import NamedTuple

CHANNELS = {"stable": "latest.json", "unstable": "unstable.json"}  # With the names of their manifests.

CHANNEL = re.compile("|".join(CHANNELS))
KEY = re.compile(r"[0-9a-f]{64}")  # In hex, which cannot start with a dash: people pass it as an argument.
SHA256 = re.compile(r"[0-9a-f]{64}")
VERSION = re.compile(r"[0-9][0-9A-Za-z.+-]{0,63}")
FILE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,199}")
PINNED_INSTALLER = re.compile(r"install-[0-9a-f]{64}\.sh")


def pinned_installer(sha256: str) -> str:
    return f"install-{sha256}.sh"


def sha256_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Download(NamedTuple):
    name: str
    length: int
    sha256: str

    @classmethod
    def of(cls, name: str, data: bytes) -> "Download":
        return cls(name, len(data), sha256_of(data))

    def matches(self, data: bytes) -> bool:
        return self == Download.of(self.name, data)
