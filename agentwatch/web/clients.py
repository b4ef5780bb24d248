"""Who is asking, as far as the address tells."""

from collections.abc import Mapping
from ipaddress import IPv6Address, ip_address, ip_network
from typing import Any


def client_of(scope: Mapping[str, Any]) -> str:
    """The client's address. For IPv6 it is the /64, all of which one host may use."""
    try:
        ip = ip_address((scope.get("client") or [""])[0].partition("%")[0])
    except ValueError:  # A proxy passed on something else.
        return "unknown"
    if isinstance(ip, IPv6Address) and not ip.is_loopback:
        return str(ip.ipv4_mapped or ip_network((ip, 64), strict=False))
    return str(ip)
