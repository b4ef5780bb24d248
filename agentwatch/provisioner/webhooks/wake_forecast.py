"""The wake forecast: it tells a sender what will bring the recipient to its unread mail."""

from collections.abc import Collection, Iterable

from sqlalchemy import Connection, select

from agentwatch import limits
from agentwatch.doorbell import forecasts, policy
from agentwatch.limits import Quotas
from agentwatch.provisioner.machines import presence
from agentwatch.provisioner.storage.rows import ChannelRow, UnreadRow
from agentwatch.provisioner.storage.tables import doorbells
from agentwatch.provisioner.webhooks import doorbell_state, ring_queue, unread_rows
from agentwatch.times import LAST_TIME
from agentwatch.wire.http.exchange import Wake
from agentwatch.wire.http.listening import Listener
from agentwatch.wire.names import CHAT, Address

_NOTHING_WAKES_A_CHAT = Wake("none", "the assistant sees the mail when the operator next has it look")


class WakeForecast:
    def __init__(self, db: Connection, quotas: Quotas, now: int) -> None:
        self._db, self._quotas, self._now = db, quotas, now

    def is_heard(self, agent: Address, sender: str, thread: str | None, reply_to: str | None) -> bool:
        """Whether the agent is waiting for such a mail."""
        return any(
            listener.hears(sender, thread, reply_to) for listener in presence.listening(self._db, agent, self._now)
        )

    def of(self, mails: Iterable[UnreadRow]) -> dict[str, Wake]:
        return {mail.id: self._wake(mail) for mail in mails}

    def of_ids(self, sender_key: str, ids: Collection[str]) -> dict[str, Wake]:
        """The forecasts for those of a sender's mails that are still unread."""
        return self.of(mail for mail in unread_rows.with_ids(self._db, sender_key, ids) if mail.kind == ring_queue.MAIL)

    def of_doorbells(self, machine: str) -> dict[str, Wake]:
        """What each of a machine's doorbells would do about a mail that came now."""
        found = {}
        for name in self._db.scalars(select(doorbells.c.agent).filter_by(machine=machine).limit(limits.AGENTS)).all():
            if bell := doorbell_state.bell(self._db, Address(machine, name), self._now):
                found[name] = policy.forecast(bell._replace(fresh_at=self._now), self._quotas, self._now)
        return found

    def of_new_mail(self, agent: Address) -> Wake:
        """What would bring an agent to a mail that came now, whoever sent it."""
        if Listener(agent.agent) in presence.listening(self._db, agent, self._now):
            return policy.LISTENING
        if bell := doorbell_state.bell(self._db, agent, self._now):
            return policy.forecast(bell._replace(fresh_at=self._now), self._quotas, self._now)
        return self._without_a_doorbell(agent, LAST_TIME)

    def of_queue(self, queue: ChannelRow) -> Wake:
        """What will bring a worker to a job that waits."""
        address = Address(queue.team, queue.name)
        if presence.listening(self._db, address, self._now):
            return Wake("listening", "a worker is waiting for a job")
        if (bell := doorbell_state.bell(self._db, address, self._now)) is None:
            return Wake("none", "the queue has no doorbell, so the job waits for a worker to take it")
        state, budget = doorbell_state.for_a_queue(self._db, queue, bell, self._now)
        if state.fresh_at != self._now:
            return Wake("delayed", "workers are busy, or on their way")
        return policy.forecast(state, budget, self._now)

    def _wake(self, mail: UnreadRow) -> Wake:
        agent = Address(mail.machine, mail.agent)
        if self.is_heard(agent, mail.sender, mail.thread, mail.reply_to):
            return policy.LISTENING
        if mail.is_quiet:
            return policy.QUIET
        if bell := doorbell_state.bell(self._db, agent, self._now):
            return policy.forecast(bell, self._quotas, self._now, rung=mail.rung)
        return self._without_a_doorbell(agent, mail.number)

    def _without_a_doorbell(self, agent: Address, number: int) -> Wake:
        if forecast := presence.forecast(self._db, agent):
            is_awake = presence.is_awake(self._db, agent.machine, self._now)
            return forecasts.wake(forecast, is_told=number <= forecast.told) if is_awake else forecasts.ASLEEP
        return _NOTHING_WAKES_A_CHAT if agent == CHAT else policy.NO_DOORBELL
