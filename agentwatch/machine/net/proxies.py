"""Which proxy a URL goes through. httpx's own choice would fail on a variable that does not even apply to it."""

import ipaddress
import os
import sys
from contextlib import suppress
from typing import NamedTuple


class Proxy(NamedTuple):
    url: str  # It may hold a password.
    source: str  # The variable's name.


def for_url(url: str, *, is_only_way_out: bool) -> Proxy | None:
    """A sandbox's proxy `is_only_way_out`, even to the addresses that the sandbox lists in NO_PROXY."""
    if sys.platform == "linux" and not {"https_proxy", "all_proxy"} & {name.lower() for name in os.environ}:
        return None  # macOS also has proxies in its settings.
    from urllib import parse, request  # Slow to import.

    settings, target = request.getproxies(), parse.urlsplit(url)
    scheme = next((scheme for scheme in ("https", "all") if settings.get(scheme)), None)
    if scheme is None:
        return None
    if not is_only_way_out and (
        request.proxy_bypass(target.netloc) or _is_listed(target.hostname, settings.get("no", ""))
    ):
        return None
    value, variable = settings[scheme].strip(), f"{scheme}_proxy"
    return Proxy(
        value if "://" in value else f"http://{value}", variable if variable in os.environ else variable.upper()
    )


def _is_listed(host: str | None, no_proxy: str) -> bool:
    """Whether NO_PROXY has the host in a form that urllib does not know: `*` in a list, IPv6, or a network."""
    for entry in map(str.strip, no_proxy.split(",")):
        with suppress(ValueError):
            if entry == "*" or ipaddress.ip_address(host or "") in ipaddress.ip_network(
                entry.strip("[]"), strict=False
            ):
                return True
    return False
