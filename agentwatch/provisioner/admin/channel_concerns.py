"""Concerns about a team's queues and topics: jobs that nobody takes, and the box that holds them."""

from collections.abc import Iterator

from sqlalchemy import Connection

from agentwatch import limits
from agentwatch.doorbell import policy
from agentwatch.provisioner.admin.concerns import Concern
from agentwatch.provisioner.channels import queue_state
from agentwatch.provisioner.mail import room
from agentwatch.provisioner.storage.rows import ChannelRow
from agentwatch.provisioner.teams import teams
from agentwatch.provisioner.webhooks import doorbell_state
from agentwatch.times import in_words, rfc3339


def every(db: Connection, now: int) -> list[Concern]:
    return [*_untaken(db, now), *_boxes(db)]


def _untaken(db: Connection, now: int) -> Iterator[Concern]:
    for queue, count, since in queue_state.untaken(db, now):
        address, jobs = str(queue_state.address_of(queue)), f"{count:,} waiting job{'s' * (count != 1)}"
        text = f"The queue {address} has {jobs}, and has had no worker for {in_words(now - since)}."
        yield Concern("untaken_jobs", address, f"{text} {_step(db, queue, now)}", team=queue.team, queue=queue.name)


def _step(db: Connection, queue: ChannelRow, now: int) -> str:
    address = queue_state.address_of(queue)
    start = f"on a member: agentwatch job run {address} -- COMMAND"
    if (bell := doorbell_state.bell(db, address, now)) is None:
        return f"Give it a doorbell, or start a worker {start}"
    if bell.state != policy.READY:
        return f"Mend its doorbell, or start a worker {start}"
    _, budget = doorbell_state.for_a_queue(db, queue, bell, now)
    if (due := policy.next_ring(bell._replace(fresh_at=now), budget, now) or now) > now:
        return (
            f"Its rings for the hour are spent until {rfc3339(due)}. Check that they start workers. "
            f"For more, run: agentwatch provisioner doorbell set {address} --rings-per-hour N"
        )
    return f"Check that its doorbell's rings start workers, with a token that may take jobs. Or start one {start}"


def _boxes(db: Connection) -> Iterator[Concern]:
    for team in teams.every(db):
        for _, (token, quota, limit) in room.crowded(db, team.name):
            whose = f" for the members of the token {token}, which may fill half" if token else ""
            text = (
                f"The box of the team {team.name} is full or nearly so{whose} ({quota}: {limit:,}), and then refuses "
                f"{'their ' if token else ''}jobs and posts. A job leaves it when it ends, and a post after "
                f"{in_words(limits.HOLD)}. To raise the limit, run: agentwatch provisioner limits {quota}=N"
            )
            yield Concern("full_box", f"{team.name} {token} {quota}", text, team=team.name)
