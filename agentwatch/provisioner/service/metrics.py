"""`/metrics`, for Prometheus. Gauges come from the database, so every process gives the same; counters are its own."""

import os
import socket
from collections import Counter as Tally
from collections.abc import Iterable, Mapping

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from sqlalchemy import Connection, func, select
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from agentwatch.errors import AgentwatchError
from agentwatch.provisioner.admin import attention, channel_summaries
from agentwatch.provisioner.admin.concerns import KINDS
from agentwatch.provisioner.core import tokens
from agentwatch.provisioner.service.context import ServiceContext
from agentwatch.provisioner.service.polls import Polls
from agentwatch.provisioner.storage import tables
from agentwatch.provisioner.teams import summaries
from agentwatch.provisioner.webhooks import doorbell_config
from agentwatch.provisioner.webhooks.ring_queue import IS_MAIL
from agentwatch.times import SECOND
from agentwatch.web.clients import bearer_token

_API = (
    *("exchange", "wait", "upload", "download", "register", "unregister"),
    *("seat", "who", "channel", "lease", "provisioner"),
)
_NAMED_ROUTES = (*(f"/v1/{name}" for name in _API), "/healthz", "/metrics", "/mcp")
_BUCKETS = (0.005, 0.025, 0.1, 0.5, 2.5, 10)


class Metrics:
    def __init__(self, context: ServiceContext, polls: Polls) -> None:
        self._context, self._process = context, f"{socket.gethostname()}:{os.getpid()}"
        self._own = own = CollectorRegistry()
        labels = ("process", "route", "status")
        self._requests = Counter("agentwatch_requests", "Requests answered.", labels, registry=own)
        self._rings = Counter("agentwatch_rings", "Tries of a ring.", ("process", "state"), registry=own)
        self._exchanges = Histogram(
            "agentwatch_exchange_seconds", "Time to answer an exchange.", ["process"], registry=own, buckets=_BUCKETS
        )
        open_polls = Gauge("agentwatch_open_polls", "Long polls that wait.", ["process"], registry=own)
        open_polls.labels(self._process).set_function(polls.count)

    def routes(self) -> list[Route]:
        return [Route("/metrics", self._scrape)]

    def count_request(self, path: str, status: int, seconds: float) -> None:
        self._requests.labels(self._process, path if path in _NAMED_ROUTES else "other", status).inc()
        if path == "/v1/exchange":
            self._exchanges.labels(self._process).observe(seconds)

    def count_ring(self, state: str) -> None:
        self._rings.labels(self._process, doorbell_config.STATES[state]).inc()

    async def _scrape(self, request: Request) -> Response:
        writer, clock = self._context.writer, self._context.clock
        try:
            if not await writer.read(lambda db: tokens.is_valid(db, tokens.METRICS, bearer_token(request), clock())):
                words = "This needs the bearer token from: agentwatch provisioner metrics-token\n"
                return PlainTextResponse(words, 401, {"www-authenticate": "Bearer"})
            shared = await writer.read(self._gauges)
        except AgentwatchError:
            return PlainTextResponse("The provisioner cannot use its database.\n", 503)
        return Response(generate_latest(shared) + generate_latest(self._own), media_type=CONTENT_TYPE_LATEST)

    def _gauges(self, db: Connection) -> CollectorRegistry:
        registry, now = CollectorRegistry(), self._context.clock()

        def gauge(name: str, meaning: str, value: float | None) -> None:
            Gauge(f"agentwatch_{name}", meaning, registry=registry).set(value or 0)

        def tally(name: str, meaning: str, label: str, every: Iterable[str], counts: Mapping[str, int]) -> None:
            family = Gauge(f"agentwatch_{name}", meaning, [label], registry=registry)
            for value in every:
                family.labels(value).set(counts[value])

        states = Tally[str](db.scalars(select(tables.machines.c.state)))
        tally("machines", "Machines.", "state", ("reserved", "registered", "revoked"), states)
        bells = Tally(doorbell_config.STATES[state] for state in db.scalars(select(tables.doorbells.c.state)))
        tally("doorbells", "Doorbells.", "state", doorbell_config.STATES.values(), bells)
        concerns = Tally(concern.kind for concern in attention.concerns(db, self._context.paths, now))
        tally("concerns", "What needs attention.", "kind", KINDS, concerns)

        # Only the operator adds teams. Tokens and members are no labels, since others decide how many there are.
        teams = {summary.team.name: summary for summary in summaries.every(db, now)}
        seats = {name: summary.team.seats for name, summary in teams.items()}
        tally("team_seats", "The most members that a team may have.", "team", teams, seats)
        taken = {name: summary.taken for name, summary in teams.items()}
        tally("team_members", "Members that have a seat.", "team", teams, taken)
        live = {name: len(summary.tokens) for name, summary in teams.items()}
        tally("team_tokens", "Tokens that are neither revoked nor expired.", "team", teams, live)
        _add_channels(registry, db, teams, now)

        unread, boxes = tables.unread.c, tables.boxes.c
        mails, oldest = db.execute(
            select(func.count(), func.min(unread.arrived_at)).where(IS_MAIL, unread.expires_at > now)
        ).one()
        gauge("unread_mails", "Mail with no read receipt.", mails)
        gauge("oldest_unread_seconds", "Age of the oldest such mail.", oldest and (now - oldest) / SECOND)
        entries, size = db.execute(select(func.sum(boxes.entries), func.sum(boxes.bytes))).one()
        gauge("box_entries", "Entries in all boxes.", entries)
        gauge("box_bytes", "Bytes in all boxes.", size)
        return registry


def _add_channels(registry: CollectorRegistry, db: Connection, teams: Iterable[str], now: int) -> None:
    """Members name the channels, but a team has only so many."""

    def family(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"agentwatch_{name}", meaning, ("team", *labels), registry=registry)

    jobs = family("queue_jobs", "Jobs that wait, are taken, or have failed and are still on record.", "queue", "state")
    oldest = family("queue_oldest_waiting_seconds", "Age of the oldest job that waits.", "queue")
    followers = family("topic_followers", "Agents that follow a topic and have a seat.", "topic")
    for team in teams:
        for _, queue, _ in channel_summaries.of_queues(db, team, now):
            for state, count in (("waiting", queue.waiting), ("taken", queue.taken), ("failed", queue.failed)):
                jobs.labels(team, queue.name, state).set(count)
            oldest.labels(team, queue.name).set(queue.oldest and (now - queue.oldest) / SECOND)
        for topic in channel_summaries.of_topics(db, team, now):
            followers.labels(team, topic.name).set(topic.followers)
