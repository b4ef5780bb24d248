"""The provisioner's half of an exchange: take what the machine brings, then answer with its box."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from agentwatch import limits
from agentwatch.provisioner.channels import channels, jobs, topics
from agentwatch.provisioner.core import settings
from agentwatch.provisioner.machines import machines, presence
from agentwatch.provisioner.mail import boxes, links, pages, posts, room, selection
from agentwatch.provisioner.mail.judge import Outbox, Taken, route_of
from agentwatch.provisioner.mail.pages import PageRequest
from agentwatch.provisioner.storage.rows import BoxRow
from agentwatch.provisioner.storage.tables import unread
from agentwatch.provisioner.teams import seats, standings
from agentwatch.provisioner.webhooks import ring_queue
from agentwatch.provisioner.webhooks.wake_forecast import WakeForecast
from agentwatch.wire.guards import LoopLimits
from agentwatch.wire.http.exchange import LATER, Checkup, Entry, ExchangeRequest, ExchangeResponse, Verdict
from agentwatch.wire.keys import PublicKeys
from agentwatch.wire.names import Address
from agentwatch.wire.reasons import DISK_FULL, Reason
from agentwatch.wire.routes import Route

_FEW_ENTRIES = 8


class Ask(NamedTuple):
    keys: PublicKeys
    request: ExchangeRequest


class _Arrival(NamedTuple):
    outbox: Outbox
    retired: set[str]
    crowded_out: tuple[str, ...] = ()
    pulled: int = 0  # The cursor's number, if that is worth recording.


def is_read_only(db: Connection, keys: PublicKeys, request: ExchangeRequest, now: int) -> bool:
    """Whether there is nothing to take."""
    return not request.posts and presence.news(db, machines.box_of(db, keys).machine, request, now) is None


def scope(machine: str, request: ExchangeRequest) -> set[str]:
    """The machines whose rows the exchange may change.

    A post is taken only from the sender that it names. So that one is in, even if a restore has outdated `machine`.
    """
    ends = (end for route in _routes(request) for end in (route.sender, route.recipient, route.channel) if end)
    return {machine, *(end.machine for end in ends)}


def settle_all(db: Connection, asks: Sequence[Ask], now: int) -> list[tuple[Taken, ExchangeResponse | None]]:
    """Take what some machines bring. Those whose answers are brief get them too, and the others need `answer`."""
    settings.load(db)
    boxes.load(db, (keys.fingerprint for keys, _ in asks))
    taken = _take_all(db, [(machines.box_of(db, keys), request) for keys, request in asks], now)
    brief = [_brief_page(machines.box_of(db, keys), request) for keys, request in asks]
    seats.load(db, (page.box.machine for page in brief if page), now)
    pages.load(db, [page for page in brief if page])
    return [(each, page and answer(db, *ask, each, now)) for ask, each, page in zip(asks, taken, brief, strict=True)]


def postpone(db: Connection, keys: PublicKeys, request: ExchangeRequest) -> Taken:
    """Replaces `settle_all` while the disk is full: every post has to wait, but the machine can still pull."""
    is_known = _are_cursors_known(db, machines.box_of(db, keys), request)
    return Taken((Verdict(LATER, Reason(DISK_FULL)),) * len(request.posts) if is_known else ())


def answer(db: Connection, keys: PublicKeys, request: ExchangeRequest, taken: Taken, now: int) -> ExchangeResponse:
    box = machines.box_of(db, keys)
    # If there are verdicts, the cursor was known a moment ago, even if these very posts or the sweep have
    # since replaced its tag.
    rewound = not taken.verdicts and not _are_cursors_known(db, box, request)
    newest = boxes.tip(box) if box.last_number else None
    selected = None if rewound else _selected(db, box, request, now)
    start = None if rewound or request.only else request.cursor
    wanted = PageRequest(box, start, request.page_bytes)
    entries, more = pages.page(db, wanted, now) if selected is None else (selected, False)
    forecast = WakeForecast(db, quotas := settings.quotas(db), now)
    response = ExchangeResponse(
        taken.verdicts,
        entries,
        more,
        rewound,
        keys=machines.keys_of(db, request.keys_of),
        wakes=forecast.of_ids(box.fingerprint, request.wakes_of),
        moved_to=settings.url(db) if request.address in settings.former_urls(db) else None,
        loop_limits=LoopLimits.of(quotas),
        checkup=_checkup(db, box, forecast, now) if request.wants_checkup else Checkup(),
        crowded_out=taken.crowded_out,
        # After the entries, so that no letter is newer than the charter that comes with it.
        teams=standings.of_machine(db, box.machine, request.teams, now, with_census=request.wants_checkup),
        memberships=standings.memberships_of(db, box.machine, request.members_of, now),
    )
    if request.forgotten_after is not None:
        response = response._replace(forgotten=links.forgotten(db, box.fingerprint, request.forgotten_after, now))
    if request.wants_checksum:
        response = response._replace(checksum=presence.checksum(db, box.machine, request))
    if request.channel:
        response = response._replace(channel_kind=channels.kind_for(db, box.machine, Address.of(request.channel), now))
    if request.wants_taken:
        response = response._replace(taken=jobs.taken_of(db, box.fingerprint, now))
    if request.feeds and not (more or rewound):  # A machine's read marks have to come before the posts that they name.
        feed, more_feed = topics.feed(db, box.machine, request.feeds, now, request.page_bytes)
        response = response._replace(feed=feed, more_feed=more_feed)
    if selected is not None:
        return response._replace(is_selection=True, tip=newest)
    if not more:
        return response
    ahead = (
        pages.ahead(db, box, entries[-1].cursor.number, request.wanted, now, request.page_bytes)
        if request.wanted
        else ()
    )
    return response._replace(tip=boxes.tip(box), ahead=ahead)


def _take_all(db: Connection, asks: Sequence[tuple[BoxRow, ExchangeRequest]], now: int) -> list[Taken]:
    presence.load_machines(db, {box.machine for box, _ in asks})
    boxes.load_tags(db, ((box, cursor) for box, request in asks for cursor in (request.cursor, request.tip)))
    arrivals = [_arrive(db, box, request, now) for box, request in asks]
    boxes.note_pulled(db, ((each.outbox.sender.fingerprint, each.pulled) for each in arrivals if each.pulled))
    taken = posts.take_all(db, [each.outbox for each in arrivals], now)
    for machine, retired in ((each.outbox.sender.machine, each.retired) for each in arrivals if each.retired):
        # After the posts, which may refuse that mail and so ring its senders.
        gone = [name for name in retired if not presence.exists(db, Address(machine, name))]  # One may be back already.
        ring_queue.settle(db, now, unread.c.machine == machine, unread.c.agent.in_(gone))
    return [each._replace(crowded_out=arrival.crowded_out) for each, arrival in zip(taken, arrivals, strict=True)]


def _arrive(db: Connection, box: BoxRow, request: ExchangeRequest, now: int) -> _Arrival:
    """Record what an exchange says about its machine, and return what is left to do."""
    if news := presence.news(db, box.machine, request, now):
        presence.record(db, box.machine, news, request, now)
    retired = news.retired if news else set()
    if not _are_cursors_known(db, box, request):  # Its posts would overtake earlier ones that this database has lost.
        return _Arrival(Outbox(box, ()), retired)
    pulled = request.cursor.number if request.cursor and not request.only else 0
    if news:
        return _Arrival(Outbox(box, request.posts), retired, (*news.dropped, *news.left_out), pulled)
    return _Arrival(Outbox(box, request.posts), retired, pulled=pulled if pulled >= box.pulled + limits.PULL_LAG else 0)


def _brief_page(box: BoxRow, request: ExchangeRequest) -> PageRequest | None:
    """None unless `answer` can run in the writer's transaction: it reads little, and nothing outside the scope."""
    behind = box.last_number - (request.cursor.number if request.cursor else 0)
    is_brief = 0 <= behind <= _FEW_ENTRIES and not (request.wakes_of or request.only or request.feeds)
    return PageRequest(box, request.cursor, request.page_bytes) if is_brief else None


def _selected(db: Connection, box: BoxRow, request: ExchangeRequest, now: int) -> tuple[Entry, ...] | None:
    if request.only is None:
        return None
    most_bytes = min(request.page_bytes * limits.BATCH_BYTES // limits.FIRST_BATCH_BYTES, limits.BATCH_BYTES)
    return selection.entries_for(db, box, request.only, {route.id for route in _routes(request)}, now, most_bytes)


def _routes(request: ExchangeRequest) -> Iterator[Route]:
    return filter(None, map(route_of, request.posts))


def _are_cursors_known(db: Connection, box: BoxRow, request: ExchangeRequest) -> bool:
    return boxes.knows(db, box, request.cursor) and boxes.knows(db, box, request.tip)


def _checkup(db: Connection, box: BoxRow, forecast: WakeForecast, now: int) -> Checkup:
    crowding = tuple(each for _, each in room.crowded(db, box.machine))
    doorbells, ended = forecast.of_doorbells(box.machine), machines.ended_peers(db, box.fingerprint, now)
    return Checkup(doorbells, ended, crowding, copy_seen_at=machines.require(db, box.machine).copy_seen_at)
