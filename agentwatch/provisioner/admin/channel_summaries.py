"""Queues and topics as the operator sees them: counts and ages, never a job or a post."""

from typing import NamedTuple

from sqlalchemy import Connection

from agentwatch.provisioner.channels import channels
from agentwatch.provisioner.storage.rows import ChannelRow, DoorbellRow
from agentwatch.provisioner.webhooks import doorbell_config
from agentwatch.wire.http.channels import Summary


class Queue(NamedTuple):
    channel: ChannelRow
    counts: Summary
    doorbell: DoorbellRow | None


def of_queues(db: Connection, team: str, now: int) -> list[Queue]:
    bells = {doorbell.agent: doorbell for doorbell in doorbell_config.every(db, team)}
    queues = channels.every(db, team, "queue")
    return [Queue(queue, channels.summary(db, queue, now), bells.get(queue.name)) for queue in queues]


def of_topics(db: Connection, team: str, now: int) -> list[Summary]:
    return channels.summaries(db, team, "topic", now)
