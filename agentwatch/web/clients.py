"""Identifies the client of a request from its address and headers."""

from collections.abc import Mapping
from ipaddress import IPv6Address, ip_address, ip_network
from typing import Any

from starlette.requests import Request


def client_of(scope: Mapping[str, Any]) -> str:
    """The client's address. For IPv6 it is the /64, all of which one host may use."""
    try:
        ip = ip_address((scope.get("client") or [""])[0].partition("%")[0])
    except ValueError:  # A proxy passed on something else.
        return "unknown"
    if isinstance(ip, IPv6Address) and not ip.is_loopback:
        return str(ip.ipv4_mapped or ip_network((ip, 64), strict=False))
    return str(ip)


def bearer_token(request: Request) -> str:
    """The request's bearer token, or an empty string."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""
