"""Reading mail. Listing changes nothing; showing is `begin_showing`, then the output, then `mark_read`."""

from collections.abc import Iterable, Sequence

from agentwatch import errors, limits
from agentwatch.machine.items import intake
from agentwatch.machine.machine import Machine
from agentwatch.machine.store import marks, messages, notices, outbox, receipts, status, stored_channels, threads
from agentwatch.machine.store.messages import Filter, Message, Page
from agentwatch.machine.store.threads import Showing
from agentwatch.machine.tunnel import owners
from agentwatch.program import RUN_VARIABLE
from agentwatch.wire.items import Draft
from agentwatch.wire.routes import READ, RECEIPT, UNREAD


def find(machine: Machine, prefix: str, agent: str | None) -> Message | None:
    """The message that an id names in that agent's shell."""
    return messages.find(machine.store, prefix, agent, owners.open_to(machine, agent))


def named_by(machine: Machine, prefix: str, agent: str | None) -> list[Message]:
    """The messages that reading an id shows.

    A ring names a notice by the id of its mail. So if the mail has an unread notice, that is shown in its place.
    """
    among = owners.open_to(machine, agent)
    found = messages.find(machine.store, prefix, agent, among)
    waiting = notices.unread_about(machine.store, found.id if found else prefix)
    if found is None:
        return [notice for notice in waiting if among is None or notice.agent in among]
    return [notice for notice in waiting if notice.agent == found.agent] or [found]


def inbox(machine: Machine, agent: str, limit: int) -> Page:
    return messages.unread(machine.store, Filter(agent), limit)


def count_unread(machine: Machine, agent: str) -> int:
    return inbox(machine, agent, limit=0).more


def unannounced(machine: Machine, which: Filter, limit: int) -> Page:
    return messages.unread(machine.store, which, limit, announced=False)


def count_announced(machine: Machine, agent: str) -> int:
    """Count the unread mail that `wait mail` has listed."""
    return messages.unread(machine.store, Filter(agent), limit=0, announced=True).more


def unanswered(machine: Machine, agent: str) -> list[Message]:
    """Mail that was read in the last 7 days and has no reply, in the order of reading."""
    found = messages.unanswered(machine.store, agent, machine.clock() - limits.HOLD)
    return [mail for mail in found if mail.takes_a_reply]


def answer_to(machine: Machine, mail: Message) -> Message | None:
    return messages.one(machine.store, mail.answered_by, mail.agent) if mail.answered_by else None


def interrupted(machine: Machine, agent: str, read_since: int | None, limit: int) -> Page:
    """Mail that a `mail get` began to show and never finished, and with `read_since` what was read since."""
    return messages.interrupted(machine.store, agent, read_since, limit)


def begin_showing(machine: Machine, shown: Iterable[Message]) -> None:
    with machine.transaction():
        for message in shown:
            messages.mark_being_shown(machine.store, message, machine.clock())
            # A ring may have named it because its receipt was lost, as a build from before teams loses a member's.
            if message.folder == messages.IN and message.state == READ and message.link and not message.purpose:
                receipts.owe(machine.store, message.id, message.link, READ)


def mark_read(machine: Machine, shown: Showing) -> None:
    """Mark what was shown as read. If a ring started this run, note which run, so that `give_back` can undo it."""
    with machine.transaction():
        threads.note_shown(machine.store, shown)
        take_as_read(machine, shown.messages, machine.home.environ.get(RUN_VARIABLE))


def take_as_read(machine: Machine, read: Iterable[Message], run: str | None = None) -> None:
    """Mark messages as read and owe their receipts, in the caller's transaction."""
    store, now = machine.store, machine.clock()
    for message in read:
        if message.is_unread and messages.mark_read(store, message.id, now, run, message.agent):
            store.note("read", id=message.id, agent=message.agent)
            if message.purpose:
                marks.owe(store, message, now)
            elif machine.is_tunnel and (local := messages.sent(store, message.id)):
                status.confirm(store, local, "read", now)
                outbox.keep_local_uploads(store, local.id, message.attached_until(now))
            else:
                receipts.owe(store, message.id, message.link, READ)
            if message.kind == "notice" and not message.is_quiet:
                notices.silence(store, message.place.reply_to or "")
    if machine.is_caught_up:  # The exchange would do this in a commit of its own, which is five more syncs.
        intake.post_receipts(machine)


def mark_unread(machine: Machine, read: Sequence[Message]) -> None:
    """Put mail back into the inbox. A mark in the box says so to other stores, and has the doorbell remind of it."""
    store = machine.store
    with machine.transaction():
        intake.post_receipts(machine)  # The read marks go first, since the later mark counts.
        for mail in read:
            store.note("unread", id=mail.id, agent=mail.agent)
            if mail.purpose == "job":
                raise errors.Usage(
                    f"{mail.id} is a job, and is never in the inbox.",
                    f"To hand it back: agentwatch job release {mail.id}",
                )
            if channel := stored_channels.get(store, mail.link):
                mark = Draft(RECEIPT, machine.party(), mail.agent, None, UNREAD, (mail.id,), is_quiet=mail.is_quiet)
                intake.post(machine, mark._replace(team=channel.root))
            elif (link := machine.link_or_pair(mail.link)) or mail.kind == "notice":
                to = link.party(mail.sender.agent) if link else machine.party()
                mark = Draft(RECEIPT, to, mail.agent, mail.link, UNREAD, (mail.id,), is_quiet=mail.is_quiet)
                intake.post(machine, mark)
            else:
                messages.mark_unread(store, mail.id, None if mail.is_quiet else machine.clock())
    for mail in read:
        (machine.home.told / mail.agent / mail.id).unlink(missing_ok=True)  # So that a hook tells of it again.


def give_back(machine: Machine, run: str, rung: Iterable[str]) -> list[Message]:
    """Make unread what a failed run read, or was rung for, and did not answer.

    Expired mail rings no more, or an agent that always fails would be woken for it for ever.
    """
    store, now = machine.store, machine.clock()
    taken = [*messages.read_by(store, run), *filter(None, (messages.received(store, id) for id in rung))]
    dropped = [
        mail for mail in dict.fromkeys(taken) if mail.state == READ and not (mail.answered_by or mail.purpose == "job")
    ]
    mark_unread(machine, [mail._replace(is_quiet=mail.is_quiet or mail.expires_at <= now) for mail in dropped])
    return dropped


def mark_page(machine: Machine, message: Message, page: int) -> None:
    with machine.transaction():
        messages.mark_page_shown(machine.store, message, page)


def mark_announced(machine: Machine, printed: Iterable[Message]) -> None:
    with machine.transaction():
        for message in printed:
            messages.mark_announced(machine.store, message)
