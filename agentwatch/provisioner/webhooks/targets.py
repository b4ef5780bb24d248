"""Webhook requests, and the checks on the URLs that they go to."""

import base64
import json
import re
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

from sqlalchemy import Connection

from agentwatch import errors
from agentwatch.doorbell import addresses, chats, kinds
from agentwatch.doorbell.kinds import Extras
from agentwatch.provisioner.core import settings
from agentwatch.provisioner.core.vault import Vault
from agentwatch.provisioner.storage.rows import DoorbellRow
from agentwatch.wire.http.urls import web_url

_LOGIN = re.compile(r"([^/]*//)([^/?#\s]*)@(.*)", re.DOTALL)


class WebhookRequest(NamedTuple):
    kind: str
    url: str
    locked_secret: str
    may_be_private: bool
    id: str
    body: bytes
    locked_extras: str | None = None


def request_to(db: Connection, doorbell: DoorbellRow, id: str, body: bytes) -> WebhookRequest:
    may_be_private = settings.allows_private(db)
    return WebhookRequest(doorbell.kind, doorbell.url, doorbell.secret, may_be_private, id, body, doorbell.extras)


def url_and_login(typed: str) -> tuple[str, str]:
    """The URL without its `user:password@`, and that login, if any, as Basic auth sends it."""
    login = ""
    if found := _LOGIN.fullmatch(typed):
        typed, (user, _, password) = found[1] + found[3], found[2].encode(errors="surrogateescape").partition(b":")
        login = base64.b64encode(unquote_to_bytes(user + b":" + password)).decode() if user or password else ""
    try:
        return web_url(typed).geturl(), login
    except errors.Usage:  # Its message quotes the text, which may be a secret that was pasted in the wrong place.
        raise errors.Usage(
            "The URL is not a web address.",
            "Write it as https://HOST/PATH or https://USER:PASSWORD@HOST/PATH, with no space. "
            "In a password, write / ? # as %2F %3F %23.",
        ) from None


def admit(db: Connection, kind: str, url: str, secret: str, extras: Extras) -> None:
    """Raise if the request is plainly forbidden, or cannot be made. Each one checks the resolved address again."""
    parts, is_bearer = urlsplit(url), kinds.is_bearer(kind, secret)
    private = addresses.refusal_of_host(parts.hostname or "")
    if private and not settings.allows_private(db):
        raise errors.PrivateAddress(f"{parts.hostname} is a {private} address.")
    if extras.login and (is_bearer or "authorization" in extras.headers):
        raise errors.Usage(
            "The URL's user name and password need the Authorization header, and the key has that already.",
            "Give only one of the two.",
        )
    sends_key = is_bearer or extras.login or kind not in (kinds.WEBHOOK, chats.NTFY)
    if sends_key and parts.scheme == "http" and not private:
        raise errors.Usage("Over plain HTTP, anyone on the way could read the key or the password.", "Use https://.")


def lock_extras(db: Connection, vault: Vault, extras: Extras) -> str | None:
    return vault.lock(db, json.dumps(extras._asdict())) if any(extras) else None


def unlock_extras(vault: Vault, locked: str | None) -> Extras:
    return Extras(**json.loads(vault.unlock(locked))) if locked else Extras()


def host_of(url: str) -> str:
    """The only part of a URL that is ever shown, since its path is often a secret."""
    return urlsplit(url).netloc


def same_host(url: str, other: str) -> bool:
    """Whether both URLs have the same scheme and host, so that a secret for one may go to the other."""
    return urlsplit(url)[:2] == urlsplit(other)[:2]
