"""The rules for posts between members. Nothing is stored for a pair: both ends only need their seats."""

from functools import cache, partial

from sqlalchemy import Connection

from agentwatch.provisioner.mail import boxes, receipts
from agentwatch.provisioner.storage.rows import BoxRow
from agentwatch.provisioner.teams import seats
from agentwatch.provisioner.teams.seats import Seat
from agentwatch.wire import routes
from agentwatch.wire.http.exchange import LATER, REFUSED, Post
from agentwatch.wire.http.seats import IDLE, LEFT, REMOVED, SEATED
from agentwatch.wire.reasons import GONE, NO_SEAT, TOKEN_ENDED
from agentwatch.wire.routes import Route
from agentwatch.wire.teams.tokens import SEND

Objection = tuple[str, str]  # A verdict's state, and its reason's code.


class MemberMail:
    """Judges one machine's posts. Valid for one transaction."""

    def __init__(self, db: Connection, sender: BoxRow, now: int) -> None:
        self._db, self._sender = db, sender
        self._seats = cache(partial(seats.of_machine, db, now=now))
        self._shared_seat = seats.shared_seat(db, sender.machine, now)

    @property
    def is_short_lived(self) -> bool:
        """Whether the sender came by a shared token. Nothing of its gets the long hold."""
        return self._shared_seat is not None

    def objection(self, post: Post, route: Route) -> Objection | None:
        if route.type in (routes.RECEIPT, routes.NOTICE):  # Whoever still has mail may read it, and hear of failures.
            return None
        if route.team is None:  # When a token ends, its machines must not go on as ordinary ones.
            return _lack_of_a_seat(self._shared_seat) if self._shared_seat else None
        if route.type not in routes.BETWEEN_MEMBERS:
            return REFUSED, "malformed"
        own = self._seats(self._sender.machine).get(route.team)
        if own is None or own.state != SEATED:
            return _lack_of_a_seat(own)
        if route.type in routes.LETTERS and SEND not in (own.can or "").split():
            return REFUSED, "not_permitted"
        theirs = self._recipients_seat(route)
        if theirs is None and (post.again or not boxes.find(self._db, route.recipient_key)):
            return LATER, "absent"  # It may have joined after the backup that this database comes from.
        if theirs is None or not (theirs.state == SEATED or (theirs.state == IDLE and post.again)):
            return REFUSED, GONE
        if route.type in routes.LETTERS and not (post.again or theirs.shows(route.recipient.agent)):
            return REFUSED, "unknown_agent"
        return None

    def passes_on(self, receipt: Route) -> bool:
        """Whether a receipt goes to the other member. If not, it is only a read mark in its signer's box."""
        own = self._seats(self._sender.machine).get(receipt.team or "")
        if own and own.state == SEATED and self._recipients_seat(receipt):
            return True
        return receipts.brings_news(self._db, receipt) and boxes.find(self._db, receipt.recipient_key) is not None

    def _recipients_seat(self, route: Route) -> Seat | None:
        seat = self._seats(route.recipient.machine).get(route.team or "")
        return seat if seat and seat.box == route.recipient_key else None


def _lack_of_a_seat(seat: Seat | None) -> Objection | None:
    if seat is None or seat.state == IDLE:
        return LATER, NO_SEAT  # The machine asks for it again in the same command.
    if seat.state in (LEFT, REMOVED):
        return REFUSED, NO_SEAT
    return None if seat.state == SEATED else (REFUSED, TOKEN_ENDED)
