"""The wake forecast: it tells a sender what will bring the recipient to its unread mail."""

from collections.abc import Collection, Iterable
from functools import cache, partial

from sqlalchemy import Connection, select

from agentwatch import limits
from agentwatch.doorbell import forecasts, policy
from agentwatch.limits import Quotas
from agentwatch.provisioner.machines import presence
from agentwatch.provisioner.storage.rows import ChannelRow, UnreadRow, all_rows
from agentwatch.provisioner.storage.tables import doorbells, unread
from agentwatch.provisioner.webhooks import doorbell_state, ring_queue
from agentwatch.times import LAST_TIME
from agentwatch.wire.http.exchange import Wake
from agentwatch.wire.http.listening import Listener
from agentwatch.wire.names import CHAT, Address

_NOTHING_WAKES_A_CHAT = Wake("none", "the assistant sees the mail when the operator next has it look")


class WakeForecast:
    """Computes forecasts, looking each agent up only once. Valid for one transaction."""

    def __init__(self, db: Connection, quotas: Quotas, now: int) -> None:
        self._db, self._quotas, self._now = db, quotas, now
        self._listeners = cache(partial(presence.listening, db, now=now))
        self.bell = cache(partial(doorbell_state.bell, db, now=now))
        self._forecast = cache(partial(presence.forecast, db))
        self._is_awake = cache(partial(presence.is_awake, db, now=now))

    def is_heard(self, agent: Address, sender: str, thread: str | None, reply_to: str | None) -> bool:
        """Whether the agent is waiting for such a mail."""
        return any(listener.hears(sender, thread, reply_to) for listener in self._listeners(agent))

    def of(self, mails: Iterable[UnreadRow]) -> dict[str, Wake]:
        return {mail.id: self._wake(mail) for mail in mails}

    def of_ids(self, sender_key: str, ids: Collection[str]) -> dict[str, Wake]:
        """The forecasts for those of a sender's mails that are still unread."""
        if not ids:
            return {}
        query = select(unread).filter_by(sender_key=sender_key, kind=ring_queue.MAIL).where(unread.c.id.in_(ids))
        return self.of(all_rows(UnreadRow, self._db.execute(query)))

    def of_doorbells(self, machine: str) -> dict[str, Wake]:
        """What each of a machine's doorbells would do about a mail that came now."""
        found = {}
        for name in self._db.scalars(select(doorbells.c.agent).filter_by(machine=machine).limit(limits.AGENTS)).all():
            if bell := self.bell(Address(machine, name)):
                found[name] = policy.forecast(bell._replace(fresh_at=self._now), self._quotas, self._now)
        return found

    def of_new_mail(self, agent: Address) -> Wake:
        """What would bring an agent to a mail that came now, whoever sent it."""
        if Listener(agent.agent) in self._listeners(agent):
            return policy.LISTENING
        if bell := self.bell(agent):
            return policy.forecast(bell._replace(fresh_at=self._now), self._quotas, self._now)
        return self._without_a_doorbell(agent, LAST_TIME)

    def of_queue(self, queue: ChannelRow) -> Wake:
        """What will bring a worker to a job that waits."""
        address = Address(queue.team, queue.name)
        if self._listeners(address):
            return Wake("listening", "a worker is waiting for a job")
        if (bell := self.bell(address)) is None:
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
        if bell := self.bell(agent):
            return policy.forecast(bell, self._quotas, self._now, rung=mail.rung)
        return self._without_a_doorbell(agent, mail.number)

    def _without_a_doorbell(self, agent: Address, number: int) -> Wake:
        if forecast := self._forecast(agent):
            is_told = number <= forecast.told
            return forecasts.wake(forecast, is_told=is_told) if self._is_awake(agent.machine) else forecasts.ASLEEP
        return _NOTHING_WAKES_A_CHAT if agent == CHAT else policy.NO_DOORBELL
