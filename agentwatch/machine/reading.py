"""Reading mail. Listing changes nothing; showing is `hold`, then the output, then `mark_read`."""

from collections.abc import Iterable

from agentwatch.machine import intake, messages, receipts, status
from agentwatch.machine.machine import Machine
from agentwatch.machine.messages import UNREAD, Filter, Message, Page
from agentwatch.wire.routes import READ


def inbox(machine: Machine, agent: str, limit: int) -> Page:
    return messages.page(machine.store, f"agent = ? AND {UNREAD}", agent, limit=limit)


def count_unread(machine: Machine, agent: str) -> int:
    return inbox(machine, agent, limit=0).more


def unannounced(machine: Machine, which: Filter, limit: int) -> Page:
    where, values = which.sql()
    return messages.page(machine.store, f"{where} AND {UNREAD} AND NOT announced", *values, limit=limit)


def reply_to(machine: Machine, mail: Message) -> Message | None:
    """The first that its recipient sent. Another participant may name the mail too, but was not asked."""
    where = "agent = ? AND thread = ? AND folder = 'in' AND reply_to = ? AND sender = ? ORDER BY seq LIMIT 1"
    return next(
        iter(messages.select(machine.store, where, mail.agent, mail.thread, mail.id, str(mail.recipient))), None
    )


def interrupted(machine: Machine, agent: str, read_since: int | None, limit: int) -> Page:
    """Mail that a `mail get` held and never finished showing, and with `read_since` what was read since."""
    held = f"{UNREAD} AND held_at IS NOT NULL"
    if read_since is None:
        return messages.page(machine.store, f"agent = ? AND {held}", agent, limit=limit)
    return messages.page(machine.store, f"agent = ? AND ({held} OR read_at >= ?)", agent, read_since, limit=limit)


def hold(machine: Machine, shown: Iterable[Message]) -> None:
    with machine.transaction():
        for message in shown:
            machine.store.change(
                f"UPDATE messages SET held_at = ? WHERE seq = ? AND {UNREAD}", machine.clock(), message.seq
            )


def mark_read(machine: Machine, shown: Iterable[Message]) -> None:
    with machine.transaction():
        for message in shown:
            if message.is_unread and messages.mark_read(machine.store, message.id, machine.clock()):
                machine.store.note("read", id=message.id, agent=message.agent)
                if machine.is_tunnel and (local := messages.sent(machine.store, message.id)):
                    status.confirm(machine.store, local, READ)
                else:
                    receipts.owe(machine.store, message.id, message.link, READ)
        if machine.is_caught_up:  # The exchange would do this in a commit of its own, which is five more syncs.
            intake.post_receipts(machine)


def mark_page(machine: Machine, message: Message, page: int) -> None:
    """Pages count in order, so that skipping to the last does not make the mail read."""
    with machine.transaction():
        machine.store.change(
            "UPDATE messages SET pages_shown = ?1 WHERE id = ?2 AND folder = 'in' AND pages_shown = ?1 - 1",
            page,
            message.id,
        )


def mark_announced(machine: Machine, printed: Iterable[Message]) -> None:
    with machine.transaction():
        for message in printed:
            machine.store.change("UPDATE messages SET announced = 1 WHERE id = ? AND folder = 'in'", message.id)
