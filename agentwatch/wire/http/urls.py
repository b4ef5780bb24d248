"""Web addresses as operators type them."""

import ipaddress
from urllib.parse import SplitResult, urlsplit

from agentwatch.errors import Usage

_LONGEST_HOST = 253  # That DNS allows.


def web_url(typed: str) -> SplitResult:
    """An http or https URL, with its scheme and host in lower case."""
    text = typed.strip().strip("\"'<>")
    try:
        url = urlsplit(text)
        usable = url.scheme in ("http", "https") and 0 < len(url.hostname or "") <= _LONGEST_HOST and url.port != 0
        (url.hostname or "").encode("idna")
    except ValueError:
        usable = False
    if not usable or not text.isprintable() or " " in text:
        raise Usage(f"{typed!r} is not a web address.", "Write it as https://HOST or http://127.0.0.1:PORT.")
    if "@" in url.netloc:
        raise Usage("The address holds a user name or password.", "Give the address without them.")
    return url._replace(netloc=url.netloc.lower(), fragment="")


def provisioner_url(typed: str) -> str:
    url = web_url(typed)
    if url.scheme == "http" and not is_loopback(url.hostname or ""):
        raise Usage(f"{url.geturl()} is plain HTTP to another host.", "Use https://, or a loopback address.")
    return url._replace(path=url.path.rstrip("/"), query="").geturl()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
