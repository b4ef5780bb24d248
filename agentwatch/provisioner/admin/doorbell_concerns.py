"""Concerns about doorbells, an agent's or a queue's."""

from collections.abc import Iterator

from sqlalchemy import Connection, select

from agentwatch import limits
from agentwatch.doorbell import policy
from agentwatch.provisioner.admin.concerns import Concern
from agentwatch.provisioner.storage import tables
from agentwatch.provisioner.storage.tables import doorbells
from agentwatch.times import rfc3339

_WORDS = {
    policy.FAILING: "is failing: {answer}. Check its address and its secret, then test it.",
    policy.PAUSED: "does not ring: {answer}. Switch it on again at its platform, or remove the doorbell.",
    policy.OFF: "is off: {answer}. Set it again, or remove it.",
    policy.LIMITED: "is held up: {answer}. Check the platform's limits, then test it.",
    policy.READY: "has not rung since it failed. Test it.",
}


def every(db: Connection, now: int) -> Iterator[Concern]:
    """A failure counts until a ring succeeds, even if the doorbell is set anew."""
    its_rings = select(tables.rings.c.ok).filter_by(machine=doorbells.c.machine, agent=doorbells.c.agent)
    last_rang = its_rings.order_by(tables.rings.c.seq.desc()).limit(1).scalar_subquery()
    teams = set(db.scalars(select(tables.teams.c.name)))
    for doorbell in db.execute(select(doorbells).where((doorbells.c.state != policy.READY) | last_rang.is_(False))):
        agent, wait = f"{doorbell.machine}/{doorbell.agent}", (doorbell.retry_at or now) - now
        may_pass = {
            policy.READY: True,
            policy.FAILING: doorbell.failures < limits.ALERT_FAILURES and wait <= limits.LONG_RING_DELAY,
            policy.LIMITED: wait <= limits.LONG_RING_DELAY,
        }.get(doorbell.state, False)
        words = _WORDS[doorbell.state].format(answer=doorbell.answer)
        if wait > limits.LONG_RING_DELAY or (wait > 0 and doorbell.state == policy.LIMITED):
            words += f" The next try is at {rfc3339(doorbell.retry_at)}."
        if doorbell.machine in teams:
            text = f"The doorbell of the queue {agent} {words}"
            yield Concern("doorbell", agent, text, None, may_pass, doorbell.machine, doorbell.agent)
        else:
            yield Concern("doorbell", agent, f"The doorbell of {agent} {words}", doorbell.machine, may_pass)
