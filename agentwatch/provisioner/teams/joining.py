"""A machine's request for its seat. A shared token's membership is all that a new key needs to become a machine."""

from typing import Literal

from sqlalchemy import Connection, delete, insert, update

from agentwatch import errors, limits
from agentwatch.errors import Malformed
from agentwatch.provisioner.channels import jobs
from agentwatch.provisioner.core import audit, rates, settings
from agentwatch.provisioner.core.rates import Rate
from agentwatch.provisioner.machines import machines
from agentwatch.provisioner.mail import boxes
from agentwatch.provisioner.storage import tables
from agentwatch.provisioner.storage.rows import TeamRow
from agentwatch.provisioner.storage.tables import descriptions, members
from agentwatch.provisioner.teams import charters, seats, standings, teams, token_states
from agentwatch.times import MINUTE
from agentwatch.wire.http import seats as states
from agentwatch.wire.http.registration import MAILBOX
from agentwatch.wire.http.seats import Profile, SeatRequest, Standing
from agentwatch.wire.keys import PublicKeys
from agentwatch.wire.routes import Route
from agentwatch.wire.teams.charters import Charter, Terms
from agentwatch.wire.teams.memberships import Membership


class Application:
    """One request, checked as far as that needs no database."""

    def __init__(self, signer: PublicKeys, request: SeatRequest, client: str) -> None:
        self._request, self._client = request, client
        self._member = member = Membership.parse(request.membership)
        self._charter = Charter.verify(request.charter) if request.charter else None
        if member.keys != signer or member.root != request.known.root:
            raise Malformed("the membership is not that of the request's key in that team")
        if self._charter and (self._charter.team, self._charter.root.fingerprint) != (member.team, member.root):
            raise Malformed("the charter is another team's")
        described = request.profile.descriptions if request.profile else ()
        if max(map(len, (request.membership, request.kept_token, *described))) > limits.DESCRIPTION_BYTES:
            raise Malformed("a membership, a token or a description is past the limit")

    @property
    def scope(self) -> set[str]:
        return {self._member.team, self._member.machine}

    def decide(self, db: Connection, now: int) -> Standing:
        member, known = self._member, self._request.known
        if teams.was_removed(db, member.root):
            return Standing(member.root, states.REMOVED)
        team = self._team(db, now)
        if team is None or team.charter is None:
            return Standing(member.root, states.UNKNOWN)
        if team.root != member.root:
            return Standing(member.root, states.NAME_TAKEN)
        charter = Charter.parse(team.charter)
        if member.token not in charter.tokens:  # If the charter is too old to have it, its number says so.
            return Standing(member.root, states.ENDED, charter.version)
        if charter.tokens[member.token].machine_key not in (None, member.keys.fingerprint):
            return Standing(member.root, states.OTHER_KEY, charter.version)
        if refusal := self._seat(db, team, charter.terms_for(member), now):
            return Standing(
                member.root, refusal, charter.version, 0, team.charter if charter.version > known.version else None
            )
        if self._request.profile:
            _replace_profile(db, member, self._request.profile)
        return standings.of_seat(db, member.machine, seats.of_machine(db, member.machine, now)[member.root], known)

    def _team(self, db: Connection, now: int) -> TeamRow | None:
        """The team, after the request's charter has had its effect."""
        member, charter = self._member, self._charter
        team = teams.find(db, member.team)
        if team is None or charter is None:
            return team
        is_owner = machines.require(db, team.owner).box == member.keys.fingerprint
        is_its_charter = team.root == member.root if team.root else is_owner  # Anyone can make a root key.
        has_lost_a_race = self._request.is_edit and charter.replaces != team.hash
        if not is_its_charter or has_lost_a_race:
            return team
        by = audit.machine(team.owner, now)._replace(via=None if is_owner else "a member's charter")
        charters.adopt(db, team, charter, by)
        return teams.find(db, member.team)

    def _seat(self, db: Connection, team: TeamRow, terms: Terms, now: int) -> str | None:
        """Take, keep or give up the seat. Return why the machine has no row in the team, if it has none."""
        member, row = self._member, {"root": self._member.root, "machine": self._member.machine}
        seat = seats.of_machine(db, member.machine, now).get(member.root)
        box = machines.box_of(db, member.keys) if boxes.find(db, member.keys.fingerprint) or terms.machine else None
        if box and box.machine != member.machine:
            raise errors.AlreadyRegistered(f"This key belongs to the machine {box.machine}.")
        if self._request.leaves:
            if seat and seat.state != states.LEFT and seat.since <= member.since:
                db.execute(update(members).filter_by(**row).values(has_left=True, freed_at=now))
                self._record(db, terms, "left", now)
                jobs.after_endings(db, member.root, now)
            return None if seat else states.LEFT
        if seat and (seat.since > member.since or (seat.since == member.since and seat.state != states.IDLE)):
            return None
        if refusal := _why_unusable(db, member, terms, now):
            return refusal
        if refusal := self._admit(db, team, now, has_a_seat=seat is not None and seat.state == states.SEATED):
            return refusal
        if box is None:
            _make_machine(db, member)
        if terms.is_shared:
            seen = {"team": member.team, "idle": terms.idle, "last_seen": now}
            db.execute(update(tables.machines).filter_by(name=member.machine).values(seen))
        signed = {"membership": member.signed, "kept_token": self._request.kept_token, "since": member.since}
        values = signed | {"token": member.token, "is_shared": terms.is_shared, "has_left": False, "freed_at": None}
        if seat:
            db.execute(update(members).filter_by(**row).values(values))
        else:
            db.execute(insert(members).values(box=member.keys.fingerprint, **row, **values))
        self._record(db, terms, "joined", now)
        return None

    def _admit(self, db: Connection, team: TeamRow, now: int, *, has_a_seat: bool) -> str | None:
        """Charge the join, and find it a seat. A machine that has one only changes its token, which is charged too."""
        member = self._member
        if member.machine == team.owner:  # Only it can end the token that has filled the team.
            return None
        joins = Rate("joins_per_minute", settings.quotas(db).joins_per_minute, MINUTE)
        if rates.lack(db, member.root, joins, now):
            return states.TOO_MANY_JOINS
        if not (has_a_seat or seats.make_room(db, member.root, member.token, team.seats, now)):
            return states.FULL
        rates.spend(db, member.root, joins, now)
        return None

    def _record(self, db: Connection, terms: Terms, verb: Literal["joined", "left"], now: int) -> None:
        team, name, has_joined = self._member.team, self._member.machine, verb == "joined"
        if terms.is_shared:
            by, detail = audit.team(team, now), f"{'gained' if has_joined else 'lost'} {name}"
        else:
            by, detail = audit.machine(name, now), f"{verb} the team {team}"
        detail += f", with the token {terms.id}" if has_joined else ""
        audit.record(db, by._replace(via=self._client), f"member.{verb}", name, detail)


def _why_unusable(db: Connection, member: Membership, terms: Terms, now: int) -> str | None:
    is_too_late = not terms.is_shared and terms.expires_at <= member.since  # Not `now`: it asks again after a restore.
    return states.EXPIRED if is_too_late else token_states.why_stopped(db, member.root, member.token, now)


def _make_machine(db: Connection, member: Membership) -> None:
    if machines.find(db, member.machine):  # The operator revoked it, or two keys begin alike.
        raise errors.AlreadyRegistered(f"The name {member.machine} is taken.")
    db.execute(
        insert(tables.machines).values(
            name=member.machine, role=MAILBOX, state="registered", box=member.keys.fingerprint
        )
    )
    boxes.create(db, member.machine, member.keys)


def _replace_profile(db: Connection, member: Membership, profile: Profile) -> None:
    row = {"root": member.root, "machine": member.machine}
    only = None if profile.only_agents is None else f" {' '.join(profile.only_agents)} "
    db.execute(update(members).filter_by(**row).values(profile=profile.digest, only_agents=only))
    db.execute(delete(descriptions).filter_by(**row))
    for agent, item in {Route.of(item).sender.agent: item for item in profile.descriptions}.items():
        db.execute(insert(descriptions).values(agent=agent, item=item, **row))
