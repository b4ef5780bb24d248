"""Signed requests: how the provisioner knows which key is asking."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from agentwatch import limits
from agentwatch.errors import BadSignature, ClockSkew, Malformed, NotRegistered
from agentwatch.wire.encoding import from_base64, to_base64
from agentwatch.wire.keys import SIGNATURE_BYTES, PublicKeys, SecretKeys
from agentwatch.wire.release.downloads import sha256_of

DIGEST = "agentwatch-digest"  # With a large body.
_HEADERS = ("agentwatch-keys", "agentwatch-provisioner", "agentwatch-time", "agentwatch-signature")
_MARK_CHARS = 16


class Request(NamedTuple):
    method: str
    target: str  # The path from /v1/ on, with the query.
    body: bytes = b""


def sign(request: Request, keys: SecretKeys, provisioner: str, now: int) -> dict[str, str]:
    """The headers to send with the request."""
    claims, digest = (str(keys.public), provisioner, str(now)), sha256_of(request.body)
    signature = keys.sign("request", _covered(request, *claims, digest))
    headers = dict(zip(_HEADERS, (*claims, to_base64(signature)), strict=True))
    return headers | {DIGEST: digest} if len(request.body) > limits.SMALL_BODY else headers


def audience(headers: Mapping[str, str]) -> str | None:
    """The id of the provisioner that a request is signed for, or None if it does not claim to be signed."""
    return headers[_HEADERS[1]] if all(name in headers for name in _HEADERS) else None


def mark(headers: Mapping[str, str]) -> str:
    """A value that identifies the request. The answer repeats it, so it cannot pass for another request's."""
    return headers.get(_HEADERS[3], "")[:_MARK_CHARS]


def verify(request: Request, headers: Mapping[str, str], provisioner: str, now: int) -> PublicKeys:
    """Check the signature and return the signer's keys. This does not check that they are registered."""
    return _verify(request, sha256_of(request.body), headers, provisioner, now)


def verify_head(request: Request, headers: Mapping[str, str], provisioner: str, now: int) -> PublicKeys:
    """Check the signature before the body is read, trusting the digest header. `verify` has to follow."""
    return _verify(request, headers.get(DIGEST, ""), headers, provisioner, now)


def _verify(request: Request, digest: str, headers: Mapping[str, str], provisioner: str, now: int) -> PublicKeys:
    signer, audience, time, signature = (headers.get(name, "") for name in _HEADERS)
    try:
        keys, proof = PublicKeys.parse(signer), from_base64(signature, SIGNATURE_BYTES)
    except Malformed as error:
        raise BadSignature("The request is not signed.") from error
    if not re.fullmatch(r"[0-9]{1,15}", time):
        raise ClockSkew("The request has no valid time.")
    if not keys.signed("request", _covered(request, signer, audience, time, digest), proof):
        raise BadSignature("The request's signature does not match it.")
    if audience != provisioner:
        raise NotRegistered(
            "This is not the provisioner that the machine registered with. "
            "If it has lost its database, its operator should restore a backup first."
        )
    if abs(int(time) - now) > limits.CLOCK_SKEW:
        raise ClockSkew("The request's time is too far from the provisioner's.")
    return keys


def _covered(request: Request, *claims: str) -> bytes:
    lines = (request.method, request.target, *claims)
    return "\n".join(lines).encode(errors="backslashreplace")
