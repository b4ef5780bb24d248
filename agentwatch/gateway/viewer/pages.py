"""A user's sessions, and their threads. Looking marks nothing read."""

from starlette.responses import Response

from agentwatch import errors, limits
from agentwatch.gateway.sessions import describe
from agentwatch.gateway.station import Station
from agentwatch.machine.links import requesting
from agentwatch.machine.mail import reading
from agentwatch.machine.store import messages, threads
from agentwatch.machine.tunnel import owners
from agentwatch.web.visit import Visit
from agentwatch.wire.ids import typed_id


def sessions(station: Station, user: str, visit: Visit) -> Response:
    with station.visit() as machine:
        own = [session for session in machine.sessions if session.user == user]
        unread = {session.name: reading.count_unread(machine, session.name) for session in own}
        last = threads.latest(machine.store, owners.names_of(machine, user), limits.ROWS)
        latest = [(message, messages.text_of(machine.store, message)[:200]) for message in last]
        waiting = len(requesting.waiting_for(machine, user)) + len(machine.links.offers_received(machine.clock()))
        name = machine.name
    return visit.page(
        "sessions.html",
        machine=name,
        user=user,
        sessions=describe(station.home, own),
        unread=unread,
        latest=latest,
        waiting=waiting,
        problems=station.troubles,
    )


def thread(station: Station, user: str, visit: Visit) -> Response:
    id = typed_id(visit.path_params["id"])
    with station.visit() as machine:
        own = owners.names_of(machine, user)
        stored = [message for name in own for message in threads.load(machine.store, name, id).messages]
        # Several sessions can have one message. Its recipient's row says best what became of it.
        once = {m.id: m for m in sorted(stored, key=lambda m: (m.folder != messages.COPY, m.folder == messages.IN))}
        found = threads.Thread(id, sorted(once.values(), key=lambda message: (message.sent_at, message.seq)))
        participants = dict.fromkeys(each for name in own for each in threads.participants(machine.store, name, id))
        shown = [(message, messages.text_of(machine.store, message)) for message in found.messages[-limits.ROWS :]]
    if not shown:
        raise errors.UnknownId(f"No session of {user} holds a thread {id}.", "The first page lists the latest.")
    return visit.page("thread.html", thread=found, participants=participants, shown=shown)
