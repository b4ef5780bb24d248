"""The rules for posts between members. Nothing is stored for a pair: both ends only need their seats."""

from functools import partial

from sqlalchemy import Connection

from agentwatch.provisioner.mail import boxes, links, receipts
from agentwatch.provisioner.mail.verdicts import NotTaken
from agentwatch.provisioner.storage.rows import BoxRow
from agentwatch.provisioner.teams import seats
from agentwatch.provisioner.teams.seats import Seat
from agentwatch.wire import routes
from agentwatch.wire.http.exchange import LATER, REFUSED, Post
from agentwatch.wire.http.seats import IDLE, SEATED
from agentwatch.wire.reasons import GONE
from agentwatch.wire.routes import Route
from agentwatch.wire.teams.tokens import SEND


class MemberMail:
    """Judges one machine's posts. Valid for one transaction."""

    def __init__(self, db: Connection, sender: BoxRow, now: int) -> None:
        self._db, self._sender, self._now = db, sender, now
        self._seats = partial(seats.of_machine, db, now=now)

    @property
    def _shared_seat(self) -> Seat | None:
        return seats.shared_seat(self._db, self._sender.machine, self._now)

    @property
    def is_short_lived(self) -> bool:
        """Whether the sender came by a shared token. Nothing of its gets the long hold."""
        return self._shared_seat is not None

    def check(self, post: Post, route: Route) -> None:
        """Raise `NotTaken` if the seats do not allow a post that is for another machine, or for the sender itself."""
        if route.type in (routes.RECEIPT, routes.NOTICE):  # Whoever still has mail may read it, and hear of failures.
            return
        if route.team is None:  # When a token ends, its machines must not go on as ordinary ones.
            if self._shared_seat:
                _require(self._shared_seat, None, None)
            if route.type in (*routes.LINK_ITEMS, *routes.ASKING) and self._has_a_short_lived_end(route):
                raise NotTaken(REFUSED, "takes_no_links")  # A link would outlast it, and get round its permissions.
            return
        if route.type not in routes.BETWEEN_MEMBERS:
            raise NotTaken(REFUSED, "malformed")
        self.require_seat(route, SEND if route.type in routes.LETTERS and not route.work.job else None)
        theirs = self._recipients_seat(route)
        if theirs is None and post.again:
            raise NotTaken(LATER, "absent")  # It may have joined after the backup that this database comes from.
        if theirs is None or not (theirs.state == SEATED or (theirs.state == IDLE and (post.again or route.work.job))):
            raise NotTaken(REFUSED, GONE)
        if route.type in routes.LETTERS and not (post.again or theirs.shows(route.recipient.agent)):
            raise NotTaken(REFUSED, "unknown_agent")
        if route.type in routes.LETTERS and not route.work.is_result and links.bars_a_team(self._db, route, self._now):
            raise NotTaken(REFUSED, "no_link")

    def require_seat(self, route: Route, permission: str | None) -> Seat:
        """The sender's seat in the post's team."""
        team = route.channel.machine if route.channel else None
        return _require(self._seats(self._sender.machine).get(route.team or ""), team, permission)

    def require_row(self, route: Route) -> Seat:
        """As `require_seat`, but the seat may have been lost. For a post that gets its sender nothing new."""
        seat = self._seats(self._sender.machine).get(route.team or "")
        return seat if seat and route.channel and seat.team == route.channel.machine else self.require_seat(route, None)

    def passes_on(self, receipt: Route) -> bool:
        """Whether a receipt goes to the other member. If not, it is only a read mark in its signer's box."""
        own = self._seats(self._sender.machine).get(receipt.team or "")
        if own and own.state == SEATED and self._recipients_seat(receipt):
            return True
        return receipts.brings_news(self._db, receipt) and boxes.find(self._db, receipt.recipient_key) is not None

    def _has_a_short_lived_end(self, route: Route) -> bool:
        return self.is_short_lived or seats.shared_seat(self._db, route.recipient.machine, self._now) is not None

    def _recipients_seat(self, route: Route) -> Seat | None:
        seat = self._seats(route.recipient.machine).get(route.team or "")
        return seat if seat and seat.box == route.recipient_key else None


def _require(seat: Seat | None, team: str | None, permission: str | None) -> Seat:
    if lack := seats.lack(seat, team, permission):
        may_come_back = seat is None or seat.state == IDLE  # The machine asks for it again in the same command.
        raise NotTaken(LATER if may_come_back else REFUSED, lack)
    assert seat is not None
    return seat
