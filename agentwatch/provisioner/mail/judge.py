"""Accepts, postpones or refuses each post of one exchange, judging by its route alone."""

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from sqlalchemy import Connection

from agentwatch import limits
from agentwatch.errors import Malformed
from agentwatch.limits import Quotas
from agentwatch.provisioner.channels import jobs, leases
from agentwatch.provisioner.channels.channel_posts import ChannelPosts
from agentwatch.provisioner.core import audit, rates, trace_log
from agentwatch.provisioner.core.rates import Rate
from agentwatch.provisioner.machines import presence
from agentwatch.provisioner.mail import attachments, boxes, follow_ups, links, receipts, room, selection
from agentwatch.provisioner.mail.verdicts import NotTaken
from agentwatch.provisioner.storage.rows import BoxRow, TraceEvent, UnreadRow
from agentwatch.provisioner.teams.member_mail import MemberMail
from agentwatch.provisioner.webhooks import ring_queue
from agentwatch.provisioner.webhooks.wake_forecast import WakeForecast
from agentwatch.times import HOUR, LAST_TIME, MINUTE
from agentwatch.wire import routes
from agentwatch.wire.http.exchange import HELD, LATER, REFUSED, Post, Verdict, Wake
from agentwatch.wire.names import Address
from agentwatch.wire.reasons import BEHIND, COPIES_PER_MINUTE, POSTS_PER_MINUTE, Reason
from agentwatch.wire.routes import Route

_TRACED_REFUSALS = Rate("traced_refusals", limits.TRACED_REFUSALS, HOUR)


class Taken(NamedTuple):
    verdicts: tuple[Verdict, ...] = ()
    touched: frozenset[str] = frozenset()  # Boxes with new entries.
    rings_now: bool = False  # A doorbell is due for the mail.
    crowded_out: tuple[str, ...] = ()  # As in the reply.
    stirred: frozenset[str] = frozenset()  # Teams' boxes and queues that long polls should look at.


class Outbox(NamedTuple):
    """The posts of one exchange."""

    sender: BoxRow
    posts: Sequence[Post]


def route_of(post: Post) -> Route | None:
    try:
        return Route.of(post.item)
    except Malformed:
        return None


class Judge:
    """Takes the posts of one exchange, in order."""

    def __init__(self, db: Connection, outbox: Outbox, quotas: Quotas, now: int, is_rationed: bool) -> None:
        self._db, self._quotas, self._now, self._is_rationed = db, quotas, now, is_rationed
        self._sender, self._posts = outbox
        self.routes = list(map(route_of, outbox.posts))
        self.mailed: dict[str, UnreadRow] = {}  # By id.
        self.have_read: set[Address] = set()  # Agents for whom some mail has stopped ringing.
        self._verdicts: list[Verdict] = []
        self._touched: set[str] = set()
        self._stalled: set[str | None] = set()  # Links with a post that waits. Nothing overtakes it.
        self._turned_down: set[str] = set()  # Their copies must not pass for those of another mail with that id.
        self._forecast = WakeForecast(db, quotas, now)
        self._members = MemberMail(db, self._sender, now)
        self._for_channels: ChannelPosts | None = None

    @property
    def _channels(self) -> ChannelPosts:
        """Made on demand, since most exchanges have nothing for a team."""
        own = self._sender.fingerprint
        self._for_channels = self._for_channels or ChannelPosts(self._db, own, self._members, self._quotas, self._now)
        return self._for_channels

    def take_posts(self) -> None:
        self._verdicts = list(map(self._take, self._posts, self.routes))

    def taken(self, due: Set[Address]) -> Taken:
        """`due` has the agents whose doorbells are to ring now."""
        stirred = frozenset(self._for_channels.close() if self._for_channels else ())
        written = [
            route if route and route.type in routes.WRITTEN and verdict.state == HELD else None
            for route, verdict in zip(self.routes, self._verdicts, strict=True)
        ]
        repeats = [route.id for route in written if route and route.id not in self.mailed]
        wakes = self._forecast.of_ids(self._sender.fingerprint, repeats) | self._forecast.of(self.mailed.values())
        verdicts = tuple(
            self._for_its_writer(route, wakes) if route else verdict
            for route, verdict in zip(written, self._verdicts, strict=True)
        )
        rings_now = bool(stirred) or any((mail.machine, mail.agent) in due for mail in self.mailed.values())
        return Taken(verdicts, frozenset(self._touched), rings_now, stirred=stirred)

    def _for_its_writer(self, held: Route, wakes: Mapping[str, Wake]) -> Verdict:
        return (
            self._channels.verdict(held) if held.type in routes.TO_A_CHANNEL else Verdict(HELD, wake=wakes.get(held.id))
        )

    def _take(self, post: Post, route: Route | None) -> Verdict:
        if route is None:
            return Verdict(REFUSED, Reason("malformed"))
        try:
            if not self._is_repeat(route):
                (self._store_and_trace if route.type in routes.WRITTEN else self._store)(post, route)
        except NotTaken as refusal:
            if refusal.verdict.state == LATER:
                if route.type not in routes.HOLD_UP_NOTHING:
                    self._stalled.add(route.link)
            else:
                self._turned_down.add(route.id)
                if route.attachments:  # Or a few typing errors would fill the sender's box for a day.
                    attachments.drop(self._db, self._sender.fingerprint, route.attachments)
            return refusal.verdict
        return Verdict(HELD)

    def _is_repeat(self, route: Route) -> bool:
        if (route.sender.machine, route.sender_key) != (self._sender.machine, self._sender.fingerprint):
            raise NotTaken(REFUSED, "malformed")
        earlier = boxes.posted_digests(self._db, route.sender_key, route.id, self._now)
        if earlier and earlier[0] != route.digest:
            raise NotTaken(REFUSED, "key_conflict")
        may_come_again = route.work.round or route.work.is_result
        return bool(earlier) and not (may_come_again and self._channels.is_of_a_later_round(route))

    def _store_and_trace(self, post: Post, route: Route) -> None:
        try:
            self._store(post, route)
        except NotTaken as refusal:
            self._trace_refusal(route, refusal.verdict)
            raise
        trace_log.start(self._db, route, "posted", _remarks(post, route), self._now)

    def _trace_refusal(self, route: Route, verdict: Verdict) -> None:
        assert verdict.reason is not None
        if verdict.reason.code == BEHIND:  # The trace of the post that it waits for has the cause.
            return
        event: TraceEvent = "postponed" if verdict.state == LATER else "refused"
        why = verdict.reason._replace(until=None).words(route.recipient)
        detail = f"{route.sender.machine} was told: {why}"
        if trace_log.repeat(self._db, [route.id], event, detail, self._now) and not self._spend(_TRACED_REFUSALS):
            trace_log.start(self._db, route, event, detail, self._now)

    def _store(self, post: Post, route: Route) -> None:
        now = self._now
        is_link_item = route.type in routes.LINK_ITEMS
        largest = limits.ITEM_BYTES if route.type in routes.WITH_TEXT else limits.TEXTLESS_BYTES
        if len(post.item) > largest:
            raise NotTaken(REFUSED, Reason("too_large", largest))
        if route.expires_at <= now and not (is_link_item or route.type == routes.FOLLOW):
            raise NotTaken(REFUSED, "expired")
        if route.link in self._stalled or (post.after and not self._is_held(post.after)):
            raise NotTaken(LATER, BEHIND)
        if spent := self._spend(*_rates_of(route, self._quotas)):
            raise NotTaken(LATER, spent)

        if route.type in (*routes.TO_A_CHANNEL, *routes.ABOUT_A_CHANNEL):
            self._channels.take(post, route)
        elif route.work.is_result:
            self._store_result(post, route)
        else:
            self._store_for_a_machine(post, route)
        self._touched.add(route.sender_key)

    def _store_result(self, post: Post, route: Route) -> None:
        """It ends its job in the same transaction, always has room, and is held even if the job's sender is gone."""
        job, attached = self._channels.job_of(route), attachments.size_of_mail(self._db, route)
        is_wanted = leases.finish(self._db, job, route, self._now)
        box = boxes.find(self._db, route.recipient_key)
        if is_wanted and box and not box.ended:
            route = route._replace(is_quiet=route.is_quiet or jobs.is_batch_open(self._db, job))
            self._append(post, route, self._targets(route), attached, None)
            # A sender with no disk believes a result only beside its job.
            boxes.keep_longer(self._db, job.sender_key, job.id, None, min(route.expires_at, self._now + limits.HOLD))
        else:
            content = boxes.Content(route.id, self._now + limits.HOLD, post.item, thread=selection.thread_of(route))
            boxes.append(self._db, boxes.Addition(route.sender_key, route.sender_key, content))

    def _store_for_a_machine(self, post: Post, route: Route) -> None:
        is_link_item, is_copy = route.type in routes.LINK_ITEMS, route.type == routes.COPY
        if route.work.job:
            self._channels.job_of(route)
        self._members.check(post, route)
        targets, signed = self._targets(route), links.signed(self._db, route)
        if is_link_item and links.end_of(self._db, route) <= self._now:
            raise NotTaken(REFUSED, "no_link")
        attached, is_owed = 0, self._is_owed(route, signed)
        if not is_owed:
            self._check_link(post, route, signed)
            self._check_gateway(route)
            # After a restore, the list of agents may be older than the mail.
            if route.type in routes.LETTERS and not post.again and not presence.exists(self._db, route.recipient):
                raise NotTaken(REFUSED, "unknown_agent")
            attached = attachments.size_of_mail(self._db, route)
            for box, extra in zip(targets, (attached, 0), strict=False):  # The sender paid as it uploaded.
                size = len(post.item) + extra
                if full := room.lack(self._db, box, route.sender_key, size, self._quotas, is_copy=is_copy):
                    # These wait for room: somebody counts on them already, and nobody would hear of a refusal.
                    waits = route.type in (routes.STATEMENT, routes.RECEIPT, routes.NOTICE)
                    raise NotTaken(LATER if waits else REFUSED, full)
        payer = None
        if is_owed and route.type == routes.RECEIPT:
            payer = room.NOBODY if any(signed.values()) else route.recipient_key
        self._append(post, route, targets, attached, payer)
        if is_link_item:
            self._sign(route, signed)

    def _is_held(self, id: str) -> bool:
        is_stored = bool(boxes.posted_digests(self._db, self._sender.fingerprint, id, self._now))
        return is_stored and id not in self._turned_down

    def _targets(self, route: Route) -> list[str]:
        """The boxes that get the post: the recipient's, then the sender's own."""
        theirs, own = route.recipient_key, route.sender_key
        if route.team and route.type == routes.RECEIPT and not self._members.passes_on(route):
            return [own]
        recipient = boxes.find(self._db, theirs)
        if recipient is None:  # It may have registered after the backup that this database comes from.
            raise NotTaken(LATER, "link_unknown")
        if recipient.machine != route.recipient.machine:
            raise NotTaken(REFUSED, "malformed")
        is_removal = route.type == routes.STATEMENT and route.state == routes.REMOVED
        if recipient.ended and route.type != routes.RECEIPT and not is_removal:
            raise NotTaken(REFUSED, recipient.ended)
        is_unread_mark = route.type == routes.RECEIPT and route.state == routes.UNREAD
        # A read mark or a removal matters to its sender even when nobody is left to hear of it.
        return [own] if recipient.ended or route.link is None or is_unread_mark else [theirs, own]

    def _is_owed(self, route: Route, signed: dict[str, bool]) -> bool:
        """Whether the post is a first receipt or statement that its recipient is owed. These always have room.

        So a full box still learns what was read, and can end the link that filled it.
        """
        if route.type == routes.RECEIPT and not self._is_rationed:
            return True  # The connector's, which sends each only once.
        if route.type == routes.RECEIPT:
            return receipts.brings_news(self._db, route)
        if route.type != routes.STATEMENT or route.recipient_key not in signed:
            return False
        return route.sender_key not in signed or (route.state == routes.REMOVED and not signed[route.sender_key])

    def _check_link(self, post: Post, route: Route, signed: dict[str, bool]) -> None:
        if route.link is None or route.team:
            return
        is_link_item, is_removed = route.type in routes.LINK_ITEMS, any(signed.values())
        is_first_word = is_link_item and route.sender_key not in signed
        if is_removed and route.type != routes.RECEIPT and not is_first_word:
            raise NotTaken(REFUSED, "no_link")
        needs_link = not is_link_item and route.type not in routes.ASKING
        if len(signed) < 2 and needs_link:  # After a restore, the other side has yet to post its statement.
            raise NotTaken(LATER, "link_unknown")
        # What needs no standing link, or is kept for ever, is rationed.
        offers = Rate("offers_per_hour", self._quotas.offers_per_hour, HOUR)
        if (is_removed or not needs_link) and (spent := self._spend(offers)):
            is_unasked = route.type in routes.SELF_NAMING and not post.again
            raise NotTaken(REFUSED if is_unasked else LATER, spent)

    def _check_gateway(self, route: Route) -> None:
        if route.type == routes.REQUEST and not presence.has_gateway(self._db, route.recipient.machine):
            raise NotTaken(REFUSED, "no_gateway")
        if route.type == routes.CALL and not presence.is_awake(self._db, route.recipient.machine, self._now):
            raise NotTaken(REFUSED, "asleep")

    def _append(self, post: Post, route: Route, targets: list[str], attached: int, payer: str | None) -> None:
        is_link_item = route.type in routes.LINK_ITEMS
        keep_until = min(LAST_TIME if is_link_item else route.expires_at, self._now + limits.HOLD)
        link, via = (route.link, None) if is_link_item else (None, route.link)
        thread = selection.thread_of(route)
        content = boxes.Content(
            route.id, keep_until, post.item, route.digest, link, payer=payer, via=via, thread=thread
        )
        if route.type == routes.AGENT_LIST:
            selection.outdate_lists(self._db, route)
        waits_for_a_sender = route.type == routes.RECEIPT and len(targets) > 1 and not self._members.is_short_lived
        theirs = (content.with_long_hold() if waits_for_a_sender else content)._replace(attached=attached)
        if len(targets) > 1 and theirs.keep_until > (end := links.end_of(self._db, route)):  # Nothing could verify it.
            theirs = theirs._replace(keep_until=end, keep_if_pulled=None)
        own = boxes.Addition(route.sender_key, route.sender_key, content) if len(targets) > 1 else None
        number = boxes.append(self._db, boxes.Addition(targets[0], route.sender_key, theirs), own, route.ids)
        self._touched.add(targets[0])
        if route.attachments:
            attachments.keep(self._db, route.sender_key, route.attachments, keep_until)
        if route.type == routes.MAIL:
            context = route.context
            is_listening = self._forecast.is_heard(route.recipient, str(route.sender), context.thread, context.reply_to)
            self.mailed[route.id] = ring_queue.add(self._db, route, number, keep_until, is_listening, self._now)
            follow_ups.note_mail(self._db, route, keep_until, self._now)
        elif route.type == routes.NOTICE:
            ring_queue.add_notice(self._db, route.sender, route.sender_key, route.ids[0], number, self._now)
        elif route.type == routes.RECEIPT and route.state == routes.UNREAD:
            ring_queue.add_again(self._db, route, number, self._now)
            trace_log.add_receipt(self._db, route, "unread", self._now)
        elif route.type == routes.RECEIPT:
            self.have_read |= receipts.apply(self._db, route, number, self._now)

    def _sign(self, route: Route, signed: dict[str, bool]) -> None:
        removed = signed.get(route.sender_key, False) or route.state == routes.REMOVED
        links.sign(self._db, route, is_removed=removed, now=self._now)
        if removed != signed.get(route.sender_key):
            if removed and route.recipient_key in signed:
                for box in (route.sender_key, route.recipient_key):
                    room.release(self._db, box, route.link)
            verb = "removed" if removed else "offered" if route.type == routes.OFFER else "accepted"
            detail = f"{verb} a link with {route.recipient.machine}"
            by = audit.machine(self._sender.machine, self._now)
            audit.record(self._db, by, f"link.{verb}", self._sender.machine, detail)

    def _spend(self, *wanted: Rate) -> Reason | None:
        """Use one unit of each quota. If any is used up, use none and return the reason."""
        key, counted = self._sender.fingerprint, wanted if self._is_rationed else ()
        for rate in counted:
            if spent := rates.lack(self._db, key, rate, self._now):
                return spent
        for rate in counted:
            rates.spend(self._db, key, rate, self._now)
        return None


def _rates_of(route: Route, quotas: Quotas) -> list[Rate]:
    every_post = Rate(POSTS_PER_MINUTE, quotas.posts_per_minute, MINUTE)
    if route.type != routes.COPY:
        return [every_post]
    return [Rate(COPIES_PER_MINUTE, (quotas.posts_per_minute + 1) // 2, MINUTE), every_post]  # It leaves room for mail.


def _remarks(post: Post, route: Route) -> str:
    facts = {
        f"{len(post.item):,} bytes, sealed": True,
        "with attachments": route.attachments,
        "quiet": route.is_quiet,
        f"about the job {route.work.job}": route.work.job,
        f"a reply to {route.context.reply_to}": route.context.reply_to and not route.work.job,
        f"retry {route.work.round}": route.work.round,
        "posted again, since the provisioner had lost it": post.again,
    }
    return "; ".join(words for words, is_so in facts.items() if is_so)
