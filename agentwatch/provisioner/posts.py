"""The provisioner's verdict on each post, reached from its route alone."""

from sqlalchemy import Connection, delete, insert, select, update

from agentwatch import limits
from agentwatch.errors import Malformed
from agentwatch.provisioner import boxes, presence, rings, settings
from agentwatch.provisioner.database import Record
from agentwatch.provisioner.tables import entries, rates, sides, unread
from agentwatch.times import HOUR, LAST_TIME, MINUTE
from agentwatch.wire import routes
from agentwatch.wire.exchange import HELD, LATER, REFUSED, Post, Verdict
from agentwatch.wire.reasons import Reason
from agentwatch.wire.routes import Route


class _NotTaken(Exception):
    def __init__(self, state: str, code: str, limit: int | None = None) -> None:
        self.verdict = Verdict(state, Reason(code, limit))


class Desk:
    """Takes the posts of one exchange, in order."""

    def __init__(self, db: Connection, sender: Record, now: int) -> None:
        self._db, self._sender, self._now = db, sender, now
        self._quotas = settings.quotas(db)
        self._stalled: set[str | None] = set()  # Links with a post that waits. Nothing overtakes it.
        self.touched: set[str] = set()  # Boxes with new entries.

    def take(self, post: Post) -> Verdict:
        try:
            route = Route.of(post.item)
        except Malformed:
            return Verdict(REFUSED, Reason("malformed"))
        try:
            if not self._is_repeat(route):
                self._hold(post, route)
        except _NotTaken as refusal:
            if refusal.verdict.state == LATER:
                self._stalled.add(route.link)
            return refusal.verdict
        is_mail = route.type == routes.MAIL
        return Verdict(HELD, wake=rings.wake(self._db, route.sender_key, route.id, self._now) if is_mail else None)

    def _is_repeat(self, route: Route) -> bool:
        if (route.sender.machine, route.sender_key) != (self._sender.machine, self._sender.fingerprint):
            raise _NotTaken(REFUSED, "malformed")
        earlier = boxes.posted(self._db, route.sender_key, route.id, self._now)
        if earlier and earlier.digest != route.digest:
            raise _NotTaken(REFUSED, "key_conflict")
        return earlier is not None

    def _hold(self, post: Post, route: Route) -> None:
        db, now = self._db, self._now
        is_link_item = route.type in routes.LINK_ITEMS
        if len(post.item) > limits.ITEM_BYTES:
            raise _NotTaken(REFUSED, "too_large", limits.ITEM_BYTES)
        if route.expires_at <= now and not is_link_item:
            raise _NotTaken(REFUSED, "expired")
        if route.link in self._stalled or (post.after and not boxes.posted(db, route.sender_key, post.after, now)):
            raise _NotTaken(LATER, "behind")
        if not self._spend("posts_per_minute", MINUTE):
            raise _NotTaken(LATER, "posts_per_minute", self._quotas.posts_per_minute)

        targets = self._targets(route)
        signed = self._sides(route)
        if is_link_item:
            self._check_link_item(post, route, signed)
        elif route.link is not None:
            self._check_link(route, signed)
        # After a restore, the list of agents may be older than the mail.
        if route.type in routes.LETTERS and not post.again and not presence.exists(db, route.recipient):
            raise _NotTaken(REFUSED, "unknown_agent")
        if not self._always_has_room(route, signed):
            for box in targets:
                if full := boxes.lack_of_room(db, box, route.sender_key, len(post.item), self._quotas):
                    # A statement waits for room: its sender already counts on it.
                    raise _NotTaken(LATER if route.type == routes.STATEMENT else REFUSED, *full)
        self._append(post, route, targets)
        if is_link_item:
            self._sign(route, signed)

    def _targets(self, route: Route) -> list[Record]:
        """The boxes that get the post: the recipient's, then the sender's own."""
        recipient, own = boxes.find(self._db, route.recipient_key), boxes.find(self._db, route.sender_key)
        assert own is not None
        if recipient is None:  # It may have registered after the backup that this database comes from.
            raise _NotTaken(LATER, "link_unknown")
        if recipient.machine != route.recipient.machine:
            raise _NotTaken(REFUSED, "malformed")
        if recipient.ended and route.type != routes.RECEIPT and route.state != routes.REMOVED:
            raise _NotTaken(REFUSED, recipient.ended)
        # A read mark or a removal matters to its sender even when nobody is left to hear of it.
        return [own] if recipient.ended or route.link is None else [recipient, own]

    def _sides(self, route: Route) -> dict[str, bool]:
        """For each of the two keys that has signed the link, whether it removed it."""
        pair = (route.sender_key, route.recipient_key)
        query = select(sides).where(sides.c.link == route.link, sides.c.signer.in_(pair), sides.c.peer.in_(pair))
        return {side.signer: side.removed for side in self._db.execute(query)}

    def _check_link(self, route: Route, signed: dict[str, bool]) -> None:
        if any(signed.values()) and route.type != routes.RECEIPT:
            raise _NotTaken(REFUSED, "no_link")
        if len(signed) < 2:  # After a restore, the other side has yet to post its statement again.
            raise _NotTaken(LATER, "link_unknown")

    def _check_link_item(self, post: Post, route: Route, signed: dict[str, bool]) -> None:
        # Until the recipient has signed too, any link item comes from a stranger.
        if route.recipient_key not in signed and not self._spend("offers_per_hour", HOUR):
            is_new_offer = route.type == routes.OFFER and not post.again
            raise _NotTaken(REFUSED if is_new_offer else LATER, "offers_per_hour", self._quotas.offers_per_hour)

    def _always_has_room(self, route: Route, signed: dict[str, bool]) -> bool:
        """A full box must still learn what was read, and be able to end the link that filled it."""
        is_first_removal = route.state == routes.REMOVED and len(signed) == 2 and not signed[route.sender_key]
        return route.type == routes.RECEIPT or (route.type == routes.STATEMENT and is_first_removal)

    def _append(self, post: Post, route: Route, targets: list[Record]) -> None:
        is_link_item = route.type in routes.LINK_ITEMS
        keep_until = min(LAST_TIME if is_link_item else route.expires_at, self._now + limits.HOLD)
        link = route.link if is_link_item else None
        content = boxes.Content(route.sender_key, route.id, keep_until, post.item, route.digest, link)
        numbers = [boxes.append(self._db, box.fingerprint, content) for box in targets]
        self.touched.update(box.fingerprint for box in targets)
        if route.type == routes.MAIL:
            rings.add(self._db, route, numbers[0], keep_until, self._now)
        elif route.type == routes.RECEIPT and route.state in (routes.READ, routes.REFUSED):
            sent_to_reader = (unread.c.sender_key == route.recipient_key, unread.c.machine == route.sender.machine)
            rings.settle(self._db, self._now, *sent_to_reader, unread.c.id.in_(route.ids))

    def _sign(self, route: Route, signed: dict[str, bool]) -> None:
        side = {"link": route.link, "signer": route.sender_key, "peer": route.recipient_key}
        removed = signed.get(route.sender_key, False) or route.state == routes.REMOVED
        self._db.execute(delete(sides).filter_by(**side))
        self._db.execute(insert(sides).values(removed=removed, **side))
        if route.recipient_key in signed:  # Both have signed: a machine can get its links back at any time.
            pair = (route.sender_key, route.recipient_key)
            kept = update(entries).where(entries.c.link == route.link, entries.c.box.in_(pair))
            self._db.execute(kept.where(entries.c.sender.in_(pair)).values(keep_until=LAST_TIME))

    def _spend(self, quota: str, period: int) -> bool:
        key = {"box": self._sender.fingerprint, "quota": quota}
        rate = self._db.execute(select(rates).filter_by(**key)).first()
        if rate is None or not rate.since <= self._now < rate.since + period:
            self._db.execute(delete(rates).filter_by(**key))
            self._db.execute(insert(rates).values(since=self._now, used=1, **key))
            return True
        if rate.used >= getattr(self._quotas, quota):
            return False
        self._db.execute(update(rates).filter_by(**key).values(used=rate.used + 1))
        return True
