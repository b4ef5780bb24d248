"""Recognises private addresses, so that a doorbell cannot be used to reach the provisioner's own network."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_CARRY_IPV4 = (ip_network("64:ff9b::/96"), ip_network("::ffff:0:0/96"))  # In their last 32 bits.
_IPV6_UNICAST = ip_network("2000::/3")
_IETF_IPV4 = ip_network("192.0.0.0/24")  # Older Pythons take most of it for global.


def refusal(address: str) -> str | None:
    """The kind of a non-public address, or None for a public one."""
    ip = _innermost(ip_address(address))
    if ip.is_loopback or ip.is_unspecified:  # A connection to 0.0.0.0 reaches this host.
        return "loopback"
    if ip.is_link_local:
        return "link-local"
    is_unicast = ip in _IPV6_UNICAST if ip.version == 6 else not ip.is_multicast and ip not in _IETF_IPV4
    return None if is_unicast and ip.is_global else "private"


def refusal_of_host(host: str) -> str | None:
    """As `refusal`, for a host name, as far as can be told without a DNS lookup."""
    if f".{host.rstrip('.')}".endswith(".localhost"):
        return "loopback"
    try:
        return refusal(host)
    except ValueError:
        return None


def _innermost(ip: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    if isinstance(ip, IPv4Address):
        return ip
    if any(ip in network for network in _CARRY_IPV4):
        return IPv4Address(ip.packed[-4:])
    return ip.sixtofour or ip
