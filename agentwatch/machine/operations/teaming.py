"""The commands for teams, as whole operations on an open machine."""

from typing import NamedTuple

from agentwatch import errors, limits
from agentwatch.machine.links import linking
from agentwatch.machine.machine import Machine
from agentwatch.machine.teams import joining, owning
from agentwatch.machine.visit import Visit
from agentwatch.wire.http.seats import Census
from agentwatch.wire.keys import SecretKeys
from agentwatch.wire.teams.charters import LABEL, Terms
from agentwatch.wire.teams.team import Team
from agentwatch.wire.teams.tokens import PERMISSIONS, Token, new_seed


class TokenOrder(NamedTuple):
    """What the owner chooses about a new token."""

    label: str = ""
    can: tuple[str, ...] = PERMISSIONS
    machine: str | None = None
    fingerprint: str | None = None  # That machine's.
    life: int | None = None
    idle: int | None = limits.MEMBER_IDLE


def create(visit: Visit, machine: Machine, name: str, user: str | None) -> Team:
    _pull(visit, machine)
    return owning.create(machine, visit.connection.client(machine), name, user)


def issue(visit: Visit, machine: Machine, name: str, order: TokenOrder) -> tuple[Token, Terms]:
    if not LABEL.fullmatch(order.label):
        raise errors.Usage(f"A label is one line of {limits.NAME_CHARS} characters at most.", "Shorten it.")
    _pull(visit, machine, keys_of=(order.machine,) if order.machine else ())
    owning.require_owned(machine, team := joining.named(machine, name))
    seed, life = new_seed(), order.life or (limits.TOKEN_USE if order.machine else limits.TOKEN_LIFE)
    terms = Terms(SecretKeys.from_seed(seed).public, machine.clock() + life, order.label, order.can, order.idle)
    if order.machine:
        keys = linking.keys_of(machine, order.machine, visit.findings.keys)
        again = f"agentwatch team token {name} --for {order.machine} --out FILE"
        linking.check_key(machine, order.machine, keys, order.fingerprint, again)
        terms = terms._replace(idle=None, machine=order.machine, machine_key=keys.fingerprint)
    return owning.add_token(machine, visit.connection.client(machine), team, seed, terms), terms


def revoke(visit: Visit, machine: Machine, name: str, prefix: str) -> tuple[str, int]:
    """Return the token's id, and how many members it had."""
    visit.findings.wants_checkup = True
    visit.sync(machine)
    owning.require_owned(machine, team := joining.named(machine, name))
    id, before = owning.end_token(machine, team, prefix), census(visit, team)
    visit.sync(machine)
    if (after := joining.named(machine, name)).missing_endings(machine.clock()):
        raise errors.Unreachable(
            f"{visit.outage_words} The token still works at the provisioner.".lstrip(),
            f"The next command here tries again. The operator can stop it at once: agentwatch provisioner team suspend "
            f"{after.name} --token {id}",
        )
    return id, before.members.get(id, 0) if before else 0


def join(visit: Visit, machine: Machine, token: Token, user: str | None) -> Team:
    joining.check_fit(machine, token)
    if machine.teams.origin(machine.name) is None:  # Any other may be unknown at the provisioner until it joins.
        _pull(visit, machine)
    team = joining.join(machine, visit.connection.client(machine), token, user)
    visit.sync(machine)
    return team


def leave(visit: Visit, machine: Machine, name: str) -> None:
    visit.sync(machine)  # What is queued goes first.
    joining.leave(machine, joining.named(machine, name))
    visit.sync(machine)
    if visit.is_diskless:
        visit.require_provisioner("This machine is still in the team.")


def census(visit: Visit, team: Team) -> Census | None:
    """After an exchange with a checkup. None if the provisioner gave none."""
    standing = visit.findings.standings.get(team.root)
    return standing.census if standing else None


def _pull(visit: Visit, machine: Machine, keys_of: tuple[str, ...] = ()) -> None:
    visit.sync(machine, keys_of=keys_of)
    visit.require_provisioner("Nothing was changed.")
