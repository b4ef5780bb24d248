"""What an exchange tells a machine about its teams. One that is in none hears nothing."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, select

from agentwatch.provisioner.storage.tables import descriptions, members, team_tokens, teams
from agentwatch.provisioner.teams import seats
from agentwatch.provisioner.teams.seats import Seat
from agentwatch.wire.http.seats import SEATED, Census, Known, Profile, Standing, Version


def of_machine(
    db: Connection, machine: str, known: Iterable[Known], now: int, *, with_census: bool
) -> tuple[Standing, ...]:
    by_root, found = {each.root: each for each in known}, []
    for root, seat in seats.of_machine(db, machine, now).items():
        census = _census(db, root, now) if with_census and seat.state == SEATED else None
        found.append(of_seat(db, machine, seat, by_root.get(root, Known(root)))._replace(census=census))
    return tuple(found)


def of_seat(db: Connection, machine: str, seat: Seat, known: Known) -> Standing:
    row, version = {"root": seat.root, "machine": machine}, Version(seat.number or 0, seat.hash or "")
    charter = db.scalar(select(teams.c.charter).filter_by(root=seat.root)) if version > known.version else None
    token = db.scalar(select(members.c.kept_token).filter_by(**row)) if seat.since > known.since else None
    is_news = seat.profile not in (None, known.profile)
    described = db.scalars(select(descriptions.c.item).filter_by(**row)).all() if is_news else ()
    return Standing(seat.root, seat.state, version, seat.since, charter, token, Profile(seat.profile, tuple(described)))


def memberships_of(db: Connection, asker: str, wanted: Sequence[str], now: int) -> tuple[bytes, ...]:
    """The memberships of those machines, in each team where both they and the asker have a seat."""
    if not wanted:
        return ()
    roots = [root for root, seat in seats.of_machine(db, asker, now).items() if seat.state == SEATED]
    query = select(members.c.membership).select_from(seats.JOINED).where(seats.STATE == SEATED)
    return tuple(db.scalars(query.where(members.c.root.in_(roots), members.c.machine.in_(wanted)), {"now": now}))


def _census(db: Connection, root: str, now: int) -> Census:
    is_stopped = team_tokens.c.is_suspended | team_tokens.c.ended_at.is_not(None)
    stopped = db.scalars(select(team_tokens.c.id).filter_by(root=root).where(is_stopped)).all()
    most = db.execute(select(teams.c.seats).filter_by(root=root)).scalar_one()
    return Census(most, seats.taken(db, root, now), tuple(stopped))
