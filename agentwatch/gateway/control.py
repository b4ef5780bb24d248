"""Reaching this machine's own gateway. The API token opens two routes, and neither can give anything away."""

from typing import NamedTuple

from agentwatch import errors, limits, statefile
from agentwatch.machine.net.transport import HttpTransport
from agentwatch.machine.state import keyfiles, lock
from agentwatch.machine.state.home import Home
from agentwatch.wire.fields import UNICODE, Fields
from agentwatch.wire.http.requests import Request

HEALTH = "/api/health"
RESTART = "/api/restart"
STARTING = "It has not reached the provisioner yet."


class Health(NamedTuple):
    version: str
    pid: int
    started_at: int
    connected: bool
    problems: tuple[str, ...]

    @classmethod
    def from_json(cls, f: Fields) -> "Health":
        problems = f.texts("problems", UNICODE, most=10_000)
        return cls(f.text("version"), f.number("pid"), f.number("started_at"), f.flag("connected"), problems)


def is_running(home: Home) -> bool:
    return lock.is_held(home.gateway_lock)


def announce(home: Home, url: str) -> None:
    statefile.write(home.gateway_address, {"url": url})


def url(home: Home) -> str:
    """The running gateway's URL. A program that has taken a stopped gateway's port must not be sent the token."""
    found = statefile.read(home.gateway_address, lambda fields: fields.text("url"), "the gateway's next start makes it")
    if found is None or not is_running(home):
        raise errors.GatewayDown("The gateway is not running.")
    return found


def health(home: Home) -> Health:
    return _call(home, Request("GET", HEALTH))


def restart(home: Home) -> Health:
    """Ask the gateway to restart. Return the health of the process that is about to end."""
    return _call(home, Request("POST", RESTART))


def _call(home: Home, request: Request) -> Health:
    transport, hint = HttpTransport(url(home), limits.ANSWER_TIMEOUT), "See its log. If it is stuck, end it."
    try:
        response = transport.send(request, {"authorization": f"Bearer {keyfiles.api_token(home)}"}, 0)
        return Health.from_json(Fields.parse(response.body))
    except (errors.Unreachable, errors.Malformed) as error:
        raise errors.GatewayDown(f"The gateway runs, but gives no usable answer at {transport.url}.", hint) from error
