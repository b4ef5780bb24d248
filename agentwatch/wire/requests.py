"""Signed requests: how the provisioner knows which key is asking."""

import hashlib
import re
from collections.abc import Mapping
from typing import NamedTuple

from agentwatch import limits
from agentwatch.errors import BadSignature, ClockSkew, Malformed, NotRegistered
from agentwatch.wire.encoding import from_base64, to_base64
from agentwatch.wire.keys import SIGNATURE_BYTES, PublicKeys, SecretKeys

_HEADERS = ("agentwatch-keys", "agentwatch-provisioner", "agentwatch-time", "agentwatch-signature")


class Request(NamedTuple):
    method: str
    target: str  # The path from /v1/ on, with the query.
    body: bytes = b""


def sign(request: Request, keys: SecretKeys, provisioner: str, now: int) -> dict[str, str]:
    """The headers to send with the request."""
    claims = (str(keys.public), provisioner, str(now))
    signature = keys.sign("request", _covered(request, *claims))
    return dict(zip(_HEADERS, (*claims, to_base64(signature)), strict=True))


def claimed(headers: Mapping[str, str]) -> tuple[PublicKeys, str]:
    """The keys that a request says it is from, and the provisioner that it says it is for. Nothing is proven yet."""
    signer, audience = (headers.get(name, "") for name in _HEADERS[:2])
    try:
        return PublicKeys.parse(signer), audience
    except Malformed as error:
        raise BadSignature("The request is not signed.") from error


def verify(request: Request, headers: Mapping[str, str], provisioner: str, now: int) -> PublicKeys:
    """The keys that signed the request. Whether they are registered is another question."""
    signer, audience, time, signature = (headers.get(name, "") for name in _HEADERS)
    try:
        keys, proof = PublicKeys.parse(signer), from_base64(signature, SIGNATURE_BYTES)
    except Malformed as error:
        raise BadSignature("The request is not signed.") from error
    if not re.fullmatch(r"[0-9]{1,15}", time):
        raise ClockSkew("The request has no valid time.")
    if not keys.signed("request", _covered(request, signer, audience, time), proof):
        raise BadSignature("The request's signature does not match it.")
    if audience != provisioner:
        raise NotRegistered("This is not the provisioner that the machine registered with.")
    if abs(int(time) - now) > limits.CLOCK_SKEW:
        raise ClockSkew("The request's time is too far from the provisioner's.")
    return keys


def _covered(request: Request, *claims: str) -> bytes:
    lines = (request.method, request.target, *claims, hashlib.sha256(request.body).hexdigest())
    return "\n".join(lines).encode(errors="backslashreplace")
