"""Webhook requests, and the checks on the URLs that they go to."""

from typing import NamedTuple
from urllib.parse import urlsplit

from sqlalchemy import Connection

from agentwatch import errors
from agentwatch.doorbell import addresses, kinds
from agentwatch.provisioner.core import settings
from agentwatch.provisioner.storage.rows import DoorbellRow
from agentwatch.wire.http.urls import web_url


class WebhookRequest(NamedTuple):
    kind: str
    url: str
    locked_secret: str
    may_be_private: bool
    id: str
    body: bytes


def request_to(db: Connection, doorbell: DoorbellRow, id: str, body: bytes) -> WebhookRequest:
    return WebhookRequest(doorbell.kind, doorbell.url, doorbell.secret, settings.allows_private(db), id, body)


def url_of(typed: str) -> str:
    try:
        return web_url(typed).geturl()
    except errors.Usage:  # Its message quotes the text, which may be a secret that was pasted in the wrong place.
        raise errors.Usage(
            "The URL is not a web address.", "Write it as https://HOST/PATH, with no user name, password or space."
        ) from None


def admitted(db: Connection, kind: str, typed: str) -> str:
    """Return the URL, or raise if it is plainly forbidden. Each request checks the resolved address again."""
    url = url_of(typed)
    parts = urlsplit(url)
    private = addresses.refusal_of_host(parts.hostname or "")
    if private and not settings.allows_private(db):
        raise errors.PrivateAddress(f"{parts.hostname} is a {private} address.")
    if kind != kinds.WEBHOOK and parts.scheme == "http" and not private:
        raise errors.Usage("Over plain HTTP, anyone on the way could read the routine's key.", "Use https://.")
    return url


def host_of(url: str) -> str:
    """The only part of a URL that is ever shown, since its path is often a secret."""
    return urlsplit(url).netloc


def same_host(url: str, typed: str) -> bool:
    """Whether both URLs have the same scheme and host, so that a secret for one may go to the other."""
    return urlsplit(url)[:2] == urlsplit(url_of(typed))[:2]
