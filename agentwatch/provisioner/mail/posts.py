"""Takes the posts of a group of exchanges: load, decide, store. `judge.py` has the rules for each post."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import Connection

from agentwatch.provisioner.core import rates, settings, traffic
from agentwatch.provisioner.machines import presence
from agentwatch.provisioner.mail import boxes, follow_ups, links, receipts, room
from agentwatch.provisioner.mail.judge import Judge, Outbox, Taken
from agentwatch.provisioner.storage.rows import BoxRow
from agentwatch.provisioner.teams import seats
from agentwatch.provisioner.webhooks import doorbell_state, ring_queue
from agentwatch.wire import routes
from agentwatch.wire.http.exchange import Post
from agentwatch.wire.names import Address
from agentwatch.wire.reasons import POSTS_PER_MINUTE
from agentwatch.wire.routes import Route


def take(db: Connection, sender: BoxRow, posts: Sequence[Post], now: int, *, is_rationed: bool = True) -> Taken:
    return take_all(db, [Outbox(sender, posts)], now, is_rationed=is_rationed)[0]


def take_all(db: Connection, outboxes: Sequence[Outbox], now: int, *, is_rationed: bool = True) -> list[Taken]:
    """Load what the posts will be judged by, judge each in turn, and then plan each doorbell once."""
    quotas = settings.quotas(db)
    judges = [Judge(db, outbox, quotas, now, is_rationed) for outbox in outboxes]
    _load(db, [route for judge in judges for route in judge.routes if route], now)
    for judge in judges:
        judge.take_posts()
    recipients = [Address(mail.machine, mail.agent) for judge in judges for mail in judge.mailed.values()]
    traffic.count_mail(db, Counter(agent.machine for agent in recipients), now)
    ring_queue.replan(db, {agent for judge in judges for agent in judge.have_read}, now)
    due = doorbell_state.plan_all(db, set(recipients), now)
    return [judge.taken(due) for judge in judges]


def _load(db: Connection, posted: Sequence[Route], now: int) -> None:
    mails = [route for route in posted if route.type == routes.MAIL]
    recipients = {mail.recipient for mail in mails}
    boxes.load(db, (route.recipient_key for route in posted))
    boxes.load_posted(db, ((route.sender_key, route.id) for route in posted))
    room.load(db, (share for route in posted for share in _shares_of(route)))
    rates.load(db, (route.sender_key for route in posted), POSTS_PER_MINUTE)
    links.load(db, posted)
    seats.load(db, (end.machine for route in posted if route.team for end in (route.sender, route.recipient)), now)
    presence.load_agents(db, recipients, now)
    doorbell_state.load(db, recipients)
    traffic.load(db, (agent.machine for agent in recipients), now)
    follow_ups.load(db, ((mail.recipient_key, mail.context.reply_to) for mail in mails if mail.context.reply_to))
    receipts.load(db, (route for route in posted if route.type == routes.RECEIPT))


def _shares_of(route: Route) -> list[tuple[str, str]]:
    """The boxes and payers that a post usually counts against."""
    payer = route.recipient_key if route.type == routes.RECEIPT else route.sender_key
    return [(route.sender_key, payer), (route.recipient_key, payer)]
