"""Takes the posts that are for a team's topic or queue, or about one."""

from collections.abc import Sequence
from functools import cache, partial

from sqlalchemy import Connection

from agentwatch import limits
from agentwatch.limits import Quotas
from agentwatch.provisioner.channels import channels, jobs, leases, queue_state, team_box, topics
from agentwatch.provisioner.mail import attachments, boxes, room, selection
from agentwatch.provisioner.mail.verdicts import NotTaken
from agentwatch.provisioner.storage.rows import ChannelRow, JobRow
from agentwatch.provisioner.teams import teams
from agentwatch.provisioner.teams.member_mail import MemberMail
from agentwatch.provisioner.webhooks import doorbell_state
from agentwatch.provisioner.webhooks.wake_forecast import WakeForecast
from agentwatch.times import LAST_TIME
from agentwatch.wire import routes
from agentwatch.wire.http.channels import Kind
from agentwatch.wire.http.exchange import HELD, LATER, REFUSED, Post, Verdict, Wake
from agentwatch.wire.names import Address
from agentwatch.wire.reasons import CANCELLED, DUPLICATE, LEASE_LOST, STALE_KEY, UNKNOWN_CHANNEL, Reason
from agentwatch.wire.routes import Route
from agentwatch.wire.teams.charters import Charter
from agentwatch.wire.teams.tokens import TAKE


class ChannelPosts:
    """Those of one exchange, from the key `own`. Its scope has each team that a route's `channel` names."""

    def __init__(self, db: Connection, own: str, members: MemberMail, quotas: Quotas, now: int) -> None:
        self._db, self._own, self._members, self._quotas, self._now = db, own, members, quotas, now
        self._roots: set[str] = set()  # Of the teams whose boxes grew.
        self._channel = partial(queue_state.find, db)
        self._mail_key = cache(self._read_mail_key)
        self._verdict = cache(self._judge)
        self._queues: set[ChannelRow] = set()  # Those that got or lost a job.

    def is_of_a_later_round(self, route: Route) -> bool:
        """Whether a job or a result is new, though the sender's box has one with its id."""
        job = jobs.find(self._db, route.team or "", route.work.job or route.id)
        if route.work.is_result:
            return job is not None and job.state == "taken" and job.lease == route.work.lease
        return route.type == routes.JOB and (job is None or job.round < route.work.round)

    def take(self, post: Post, route: Route) -> None:
        if route.type == routes.FOLLOW:
            self._follow(post, route)
        elif route.type == routes.CANCELLATION:
            self._cancel(post, route)
        else:
            self._add(post, route)

    def job_of(self, mail: Route) -> JobRow:
        """The job that a worker's result or question is about. Raise unless the worker may still finish it."""
        self._members.require_seat(mail, TAKE)
        job = jobs.find(self._db, mail.team or "", mail.work.job or "")
        if job is None or not leases.may_finish(job, mail.sender.machine, mail.work.lease):
            raise NotTaken(REFUSED, LEASE_LOST)
        if (job.sender, job.sender_key, job.queue) != (str(mail.recipient), mail.recipient_key, _address(mail).agent):
            raise NotTaken(REFUSED, "malformed")
        return job

    def close(self) -> set[str]:
        """Plan the queues' doorbells, and return what long polls should look at."""
        for queue in self._queues:
            doorbell_state.plan(self._db, queue_state.address_of(queue), self._now)
        return {*map(team_box.id_of, self._roots), *(team_box.id_of_queue(q.root, q.name) for q in self._queues)}

    def verdict(self, route: Route) -> Verdict:
        """For a job or a post that is held. Call after `close`."""
        return self._verdict(_address(route), route.sender, route.is_quiet)

    def _add(self, post: Post, route: Route) -> None:
        db, now, is_job = self._db, self._now, route.type == routes.JOB
        kind: Kind = "queue" if is_job else "topic"
        seat = self._members.require_seat(route, channels.PERMISSIONS[kind])
        channel = self._require(post, route, kind)
        if route.recipient_key != self._mail_key(channel.team):
            raise NotTaken(LATER, STALE_KEY)
        content = self._content(post, route)
        is_new = not is_job or self._is_new_job(route)
        box, attached = team_box.opened(db, channel.team, channel.root), attachments.size_of_mail(db, route)
        theirs = boxes.Addition(box.fingerprint, seat.token, content._replace(attached=attached, thread=None))
        own = boxes.Addition(self._own, self._own, content)
        for each in (theirs, own):
            if full := room.lack(db, each.box, each.sender, len(post.item) + each.content.attached, self._quotas):
                raise NotTaken(REFUSED, full)
        attachments.keep(db, route.sender_key, route.attachments, content.keep_until)
        if not is_new:
            boxes.append(db, own)
            return
        number = boxes.append(db, theirs, own)
        self._roots.add(channel.root)
        if is_job:
            jobs.add(db, route, seat.token, number, content.keep_until, now)
            self._queues.add(channel)
        else:
            topics.add_post(db, route, number, self._date(post, route), content.keep_until, rings=not route.is_quiet)

    def _is_new_job(self, route: Route) -> bool:
        """A later round opens even a job that is done here: its sender may have no result that it can believe."""
        earlier = jobs.find(self._db, route.team or "", route.id)
        if earlier and earlier.sender_key != route.sender_key:
            raise NotTaken(REFUSED, "malformed")
        if earlier and earlier.state == "cancelled" and earlier.round >= route.work.round:
            raise NotTaken(REFUSED, CANCELLED)  # Behind its cancellation in the sender's box, it would seem open.
        if earlier:
            return earlier.round < route.work.round
        if route.work.key and (twin := jobs.with_key(self._db, route.team or "", route.work.key)):
            raise NotTaken(REFUSED, Reason(DUPLICATE, id=twin.id) if twin.digest == route.digest else "key_conflict")
        return True

    def _cancel(self, post: Post, route: Route) -> None:
        """It always has room, and needs no live token: it is about the machine's own job."""
        seat, job = self._members.require_row(route), jobs.find(self._db, route.team or "", route.ids[0])
        is_open = job is not None and job.sender_key == route.sender_key and job.state in jobs.OPEN
        self._append_own(self._content(post, route), route.ids, has_room=is_open)
        if job is None:  # After a restore. The job may yet be posted again.
            jobs.add(self._db, route, seat.token, 0, self._now + limits.HOLD, self._now)
        elif is_open and job.round <= route.work.round:
            jobs.settle(self._db, job, "cancelled", self._now)
            self._queues.update(filter(None, [self._channel(Address(_address(route).machine, job.queue))]))

    def _follow(self, post: Post, route: Route) -> None:
        """A follow brings nothing without a seat, and has to stand when that comes back, as it does on the machine."""
        self._members.require_row(route)
        if topics.is_overtaken(self._db, route):  # It only has to come back, or it would stay in its machine's outbox.
            self._append_own(self._content(post, route)._replace(keep_until=self._now + limits.CLOCK_SKEW), ())
            return
        is_on = route.state != routes.REMOVED
        if is_on:
            self._require(post, route, "topic")
        content = self._content(post, route)._replace(keep_until=LAST_TIME if is_on else self._now + limits.HOLD)
        number = self._append_own(content, [topics.subject_of(route)])
        topics.set_follow(self._db, route, number, self._date(post, route), self._now)

    def _append_own(self, content: boxes.Content, mentioned: Sequence[str], *, has_room: bool = False) -> int:
        if not has_room and (full := room.lack(self._db, self._own, self._own, len(content.item or b""), self._quotas)):
            raise NotTaken(LATER, full)
        return boxes.append(self._db, boxes.Addition(self._own, self._own, content), mentioned=mentioned)

    def _require(self, post: Post, route: Route, kind: Kind) -> ChannelRow:
        """The post's channel. If a restore has lost it, what was held for it before brings it back."""
        address = _address(route)
        if (channel := self._channel(address)) is None and post.again and route.type != routes.FOLLOW:
            channel = channels.add(self._db, address, route.team or "", kind)
        if channel is None or channel.kind != kind:
            raise NotTaken(LATER if channel is None and post.again else REFUSED, UNKNOWN_CHANNEL)
        return channel

    def _content(self, post: Post, route: Route) -> boxes.Content:
        keep_until = min(route.expires_at, self._now + limits.HOLD)
        return boxes.Content(route.id, keep_until, post.item, route.digest, thread=selection.thread_of(route))

    def _date(self, post: Post, route: Route) -> int:
        """What is posted again after a restore keeps its place in time, which decides who gets a post.

        So does a follow that had to wait: it may stand for an earlier one that a restore has lost.
        """
        keeps_its_place = post.again or route.type == routes.FOLLOW
        return min(self._now, route.expires_at - limits.HOLD) if keeps_its_place else self._now

    def _read_mail_key(self, team: str) -> str:
        return Charter.parse(teams.require(self._db, team).charter or b"").mail_keys.fingerprint

    def _judge(self, address: Address, sender: Address, is_quiet: bool) -> Verdict:
        if (channel := self._channel(address)) is None:
            return Verdict(HELD)
        if channel.kind == "queue":
            return Verdict(HELD, wake=WakeForecast(self._db, self._quotas, self._now).of_queue(channel))
        readers = [
            each for each in topics.followers(self._db, channel.root, channel.name, self._now) if each.agent != sender
        ]
        rung = 0 if is_quiet else sum(each.rings for each in readers)
        detail = f"{len(readers)} follower{'s' * (len(readers) != 1)}" + (f", {rung} with a ring" if rung else "")
        return Verdict(HELD, wake=Wake("ringing" if rung else "none", detail), followers=len(readers))


def _address(route: Route) -> Address:
    assert route.channel is not None
    return route.channel
