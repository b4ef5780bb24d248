"""A doorbell as the operator gave it, and what that comes to once it is checked."""

from typing import NamedTuple

from agentwatch.doorbell import custom, github, kinds
from agentwatch.doorbell.kinds import Extras
from agentwatch.errors import Usage
from agentwatch.provisioner.core.vault import Vault
from agentwatch.provisioner.storage.rows import DoorbellRow
from agentwatch.provisioner.webhooks import targets

OWN_FIELDS = {kinds.GITHUB: ("repo", "workflow", "ref"), kinds.CUSTOM: ("headers", "body")}


class DoorbellInput(NamedTuple):
    """With the same kind and host as before, a secret, headers or a body that is left out stays."""

    url: str | None
    kind: str | None = None  # Guessed from the other fields.
    secret: str | None = None  # With none to keep, a webhook gets a new one.
    repo: str | None = None
    workflow: str | None = None
    ref: str | None = None
    headers: str | None = None
    body: str | None = None


class Checked(NamedTuple):
    kind: str
    url: str
    secret: str
    is_secret_new: bool
    extras: Extras


def checked(typed: DoorbellInput, before: DoorbellRow | None, vault: Vault) -> Checked:
    named = _named_kind(typed)
    url, login = targets.url_and_login(_default_url(named, before) if typed.url is None else typed.url)
    kind, given, kept = named or kinds.guess(url), typed.secret, None
    is_alike = before is not None and kind == (before.kind if named else kinds.guess(before.url))
    if before and is_alike and given is None and targets.same_host(before.url, url):
        kind, given, kept = (
            before.kind,
            vault.unlock(before.secret) or None,
            targets.unlock_extras(vault, before.extras),
        )

    extras = Extras(login)
    if kind == kinds.GITHUB:
        url, extras = github.dispatch_url(url, typed.repo, typed.workflow), Extras(login, github.typed_ref(typed.ref))
    secret = kinds.given_or_new(kind, given)
    if kind == kinds.CUSTOM:
        extras = _custom(typed, url, kept)._replace(login=login)
    return Checked(kind, url, secret, kind == kinds.WEBHOOK and given is None, extras)


def _named_kind(typed: DoorbellInput) -> str | None:
    """The kind that was given, or that a field of its own implies."""
    named = typed.kind
    for kind, fields in OWN_FIELDS.items():
        if field := next((name for name in fields if getattr(typed, name) is not None), None):
            if named not in (None, kind):
                raise Usage(f"A {named} doorbell takes no {field}.", f"Leave that out, or choose the kind {kind}.")
            named = kind
    return named


def _default_url(kind: str | None, before: DoorbellRow | None) -> str:
    if kind != kinds.GITHUB:
        raise Usage("The doorbell needs a URL.", "On the command line, give it with --url URL.")
    if before and before.kind == kind and not targets.same_host(before.url, github.API):
        raise Usage(  # Or a new token for an Enterprise server would go to github.com.
            f"The doorbell needs a URL, since its workflow is at {targets.host_of(before.url)}.",
            f"Give that API's address again, or {github.API} to move it.",
        )
    return github.API


def _custom(typed: DoorbellInput, url: str, kept: Extras | None) -> Extras:
    if custom.has_placeholder(url):
        raise Usage("Nothing is filled into a URL.", "Move the placeholder to the body or a header.")
    body = kept.body if typed.body is None and kept is not None else typed.body
    if body is None:
        raise Usage(
            "A custom request needs its body.",
            "On the command line, give it with --body-file FILE. If the receiver wants nothing, write {}.",
        )
    headers = kept.headers if typed.headers is None and kept is not None else custom.typed_headers(typed.headers or "")
    return Extras(headers=headers, body=custom.typed_body(body, headers))
