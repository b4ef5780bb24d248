"""Secrets that people carry around: one line that needs no quoting, in a shell or in a .env file."""

import re
from typing import NamedTuple

from agentwatch.errors import Malformed
from agentwatch.wire.encoding import Json, Purpose, base32, from_base64, hashed, to_base64, to_json
from agentwatch.wire.fields import Fields
from agentwatch.wire.names import WRAPPING

_CHECK_LENGTH = 8  # Tells a secret that was cut or mistyped from another one.


class SecretLine(NamedTuple):
    """One kind of secret: its prefix, a JSON object in base64, a dot and a check."""

    prefix: str
    purpose: Purpose

    def write(self, record: Json) -> str:
        content = to_base64(to_json(record))
        return f"{self.prefix}{content}.{self._check(content)}"

    def read(self, typed: str) -> Fields | None:
        """None if the text has no such secret. Raise `Malformed` if it has a damaged one."""
        _, prefix, rest = re.sub(r"\s", "", typed).partition(self.prefix)  # An editor or a chat may have wrapped it.
        if not prefix:
            return None
        content, _, check = rest.strip(WRAPPING).partition(".")
        if check != self._check(content):
            raise Malformed("the check does not match")
        return Fields.parse(from_base64(content))

    def _check(self, content: str) -> str:
        return base32(hashed(self.purpose, content.encode(errors="replace")), _CHECK_LENGTH)


IDENTITY = SecretLine("agentwatch-identity-1.", "identity")
TEAM_TOKEN = SecretLine("agentwatch-team-1.", "token")
