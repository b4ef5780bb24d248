"""The provisioner's routes as a machine calls them."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from agentwatch import errors, limits
from agentwatch.machine.machine import Machine
from agentwatch.machine.net.transport import Connect, Frozen, HttpTransport, Response, Transport
from agentwatch.machine.state.clock import CorrectedClock
from agentwatch.times import SECOND
from agentwatch.wire.encoding import Json, to_json
from agentwatch.wire.fields import WORD, Fields
from agentwatch.wire.http import directory, requests, seats
from agentwatch.wire.http.channels import ChannelAnswer, ChannelRequest
from agentwatch.wire.http.claims import ClaimAnswer, ClaimRequest
from agentwatch.wire.http.exchange import Cursor, ExchangeRequest, ExchangeResponse, Feed
from agentwatch.wire.http.leases import LeaseAnswer, LeaseRequest
from agentwatch.wire.http.listening import Listener, Worker
from agentwatch.wire.http.registration import Standing
from agentwatch.wire.http.uploads import Piece, Progress
from agentwatch.wire.ids import ID
from agentwatch.wire.keys import SecretKeys

T = TypeVar("T")

# These say something about the machine. After any other error the provisioner merely counts as down.
_REFUSALS = {
    kind.code: kind
    for kind in (
        *(errors.NotRegistered, errors.NotReserved, errors.Revoked, errors.AlreadyRegistered, errors.BadInvite),
        *(errors.LiveCopy, errors.NotPermitted),
    )
}

_FAULTS = {
    errors.DiskFull.code: "has a full disk, which its operator has to mend",
    errors.BadSignature.code: "finds the request's signature wrong, so a proxy is changing its path, headers or body",
    errors.WrongPath.code: f"gets a doubled slash or a prefix before /v1/, so the address has a path too many, or "
    f"its proxy is set up wrongly. {errors.WrongPath.hint[:-1]}",
}
_GATE = "so a login page or a firewall is in the way. It has to let /v1/ and /releases/ through"
_STRANGERS = {  # Answers that are not the provisioner's own, by their status.
    **dict.fromkeys(
        (301, 302, 303, 307, 308),
        f"a redirect, {_GATE}; or the address has changed, and register --provisioner URL moves to it",
    ),
    **dict.fromkeys((401, 403, 407), f"a refusal that is not agentwatch's, {_GATE}"),
    404: "no such page, so the address is wrong, or its proxy passes on another path, or it needs an upgrade",
    413: "a refusal of the request's size, so the body limit of a proxy is too low",
}


class TooLargeForProxy(errors.Unreachable):
    """Something in front of the provisioner answered 413."""

    size = 0  # Of the request's body.


class Client:
    def __init__(self, transport: Transport, keys: SecretKeys, clock: CorrectedClock, provisioner_id: str = "") -> None:
        self._transport, self._keys, self._clock = transport, keys, clock
        self.provisioner_id = provisioner_id

    def hello(self) -> None:
        """Learn which provisioner this is, and its time."""
        self.provisioner_id = self._call("/v1/provisioner", None, lambda fields: fields.text("id", ID))

    def register(self, machine: str, role: str, invite: str | None = None) -> Standing:
        return self._call("/v1/register", {"machine": machine, "role": role, "invite": invite}, Standing.from_json)

    def unregister(self) -> int:
        """Return how many unread mails were refused."""
        return self._call("/v1/unregister", {}, lambda fields: fields.number("refused"))

    def seat(self, request: seats.SeatRequest) -> seats.Standing:
        return self._call("/v1/seat", request.to_json(), seats.Standing.from_json)

    def who(self, query: directory.Query) -> directory.Page:
        return self._call("/v1/who", query.to_json(), directory.Page.from_json)

    def channel(self, request: ChannelRequest) -> ChannelAnswer:
        return self._call("/v1/channel", request.to_json(), ChannelAnswer.from_json)

    def lease(self, request: LeaseRequest) -> LeaseAnswer:
        return self._call("/v1/lease", request.to_json(), LeaseAnswer.from_json)

    def claim(self, request: ClaimRequest) -> ClaimAnswer:
        return self._call("/v1/claim", request.to_json(), ClaimAnswer.from_json)

    def exchange(self, request: ExchangeRequest) -> ExchangeResponse:
        return self._call("/v1/exchange", request.to_json(), partial(ExchangeResponse.from_json, request=request))

    def wait(
        self, cursor: Cursor | None, listener: Listener | Worker, poll_time: int, feeds: Sequence[Feed] = ()
    ) -> bool:
        """A long poll. Return whether an exchange is due."""
        body: Json = {"cursor": cursor and cursor.to_json(), "timeout": poll_time} | listener.to_json()
        body["feeds"] = [feed.to_json() for feed in feeds] or None
        try:
            return self._call("/v1/wait", body, lambda fields: fields.flag("due"), poll_time, freezes=0)
        except Frozen:
            return True

    def upload(self, piece: Piece) -> Progress:
        return self._call("/v1/upload", piece.to_json(), Progress.from_json)

    def download(self, owner: str, id: str, number: int) -> bytes | None:
        body: Json = {"owner": owner, "id": id, "number": number}
        return self._call("/v1/download", body, lambda fields: fields.blob("chunk") if "chunk" in fields else None)

    def _call(
        self,
        path: str,
        body: Json | None,
        parse: Callable[[Fields], T],
        poll_time: int = 0,
        freezes: int = limits.FREEZES,
    ) -> T:
        """Send a request, with retries: each is safe to repeat. After a freeze it starts afresh, `freezes` times."""
        request = requests.Request("GET", path) if body is None else requests.Request("POST", path, to_json(body))
        pauses, give_up = list(limits.RETRY_PAUSES), time.monotonic() + limits.RETRY_WINDOW / SECOND
        is_corrected = False
        while True:
            headers = requests.sign(request, self._keys, self.provisioner_id, self._clock())
            try:
                return self._read(self._transport.send(request, headers, poll_time), requests.mark(headers), parse)
            except errors.ClockSkew as error:
                if is_corrected:
                    raise self._unusable("keeps rejecting this machine's time") from error
                is_corrected = True
            except Frozen:
                if not freezes:
                    raise
                return self._call(path, body, parse, poll_time, freezes - 1)
            except TooLargeForProxy as error:
                error.size = len(request.body)
                raise
            except errors.Unreachable:
                if not pauses or time.monotonic() > give_up:
                    raise
                time.sleep(pauses.pop(0) / SECOND)

    def _read(self, response: Response, mark: str, parse: Callable[[Fields], T]) -> T:
        try:
            fields = Fields.parse(response.body)
            if fields.optional_text("request") not in (None, mark):  # As from a proxy that is out of step.
                raise self._unusable("answered another request")
            now = fields.number("time")
            if response.status == 200:
                answer = parse(fields)
                self._clock.correct(now)  # Only now is it clear that a provisioner gave this time.
                return answer
            code, message = fields.child("error").text("code", WORD), fields.child("error").text("message")[:200]
        except errors.Malformed as error:
            what = _STRANGERS.get(response.status, "something other than agentwatch's reply")
            kind = TooLargeForProxy if response.status == 413 else errors.Unreachable
            raise self._unusable(f"answered {response.status} with {what}", kind) from error
        if code == errors.ClockSkew.code:
            self._clock.correct(now)
            raise errors.ClockSkew(message)
        if code in _REFUSALS:
            raise _REFUSALS[code](message)
        raise self._unusable(_FAULTS.get(code, f"answered {response.status} ({code})"))

    def _unusable(self, what: str, kind: type[errors.Unreachable] = errors.Unreachable) -> errors.Unreachable:
        return kind(
            f"The provisioner at {self._transport.url} {what}.", "Try again, and if it stays so, tell the operator."
        )


class Connection:
    """One HTTP connection for all of a visit's requests. It follows the provisioner to a new address."""

    def __init__(self, connect: Connect = HttpTransport) -> None:
        self.connect = connect
        self._transport: Transport | None = None

    def client(self, machine: Machine) -> Client:
        return Client(self.to(machine.settings.provisioner), machine.keys, machine.clock, machine.provisioner_id)

    def to(self, url: str) -> Transport:
        if self._transport is None or self._transport.url != url:
            self._transport = self.connect(url)
        return self._transport

    def close(self) -> None:
        if isinstance(self._transport, HttpTransport):
            self._transport.close()
