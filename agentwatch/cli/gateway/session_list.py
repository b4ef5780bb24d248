"""`session list`: this machine's sessions, a gateway's by a call, and a mailbox machine's agents from its last list."""

import time
from typing import NamedTuple

from agentwatch import errors
from agentwatch.cli.core import roles
from agentwatch.cli.core.console import ago, row, with_rest
from agentwatch.cli.core.run import Run
from agentwatch.gateway.sessions import describe
from agentwatch.machine.links import linking, shared_agents
from agentwatch.machine.machine import Machine
from agentwatch.machine.operations import calling
from agentwatch.machine.state.sessions import Session
from agentwatch.program import elsewhere
from agentwatch.times import SECOND, rfc3339
from agentwatch.wire import grants
from agentwatch.wire.encoding import Json
from agentwatch.wire.gateway.calls import SESSIONS, Call
from agentwatch.wire.gateway.session_lists import Listed
from agentwatch.wire.names import ASSISTANT, CHAT

_BLANK: Json = dict.fromkeys(("machine", "name", "user", "agent", "state", "repo", "directory", "last_active"))


class _List(NamedTuple):
    rows: list[tuple[Json, str]]
    as_of: int | None = None


_Found = _List | errors.AgentwatchError


def listing(run: Run) -> None:
    at, wants_all = run.args.at, run.args.all_machines
    if at and wants_all:
        raise errors.Usage("--at and --all-machines contradict each other.", "Give one of them.")
    if not (at or wants_all) and run.home.mailbox.exists():
        if run.home.is_tunnel:
            roles.refuse_on_mailbox_machine(run.command.name)
        hint = "Add --at MACHINE or --all-machines. For this machine's agents: agentwatch agent list"
        raise errors.Usage(f"{run.home.mailbox} marks this as a mailbox machine, which has no sessions.", hint)

    found: dict[str, _Found] = {}
    with run.visit.open() as machine:
        own = machine.name
        is_own_wanted = machine.is_tunnel and (at is None or at.machine == own)
        sessions, gateways = list(machine.sessions), []
        if wants_all or not is_own_wanted:
            run.visit.sync(machine)
            links = machine.links.standing() if wants_all else linking.named(machine, str(at))
            for name, link in {link.machine: link for link in links}.items():
                if link.user:
                    gateways.append(link)
                elif not (wants_all and name == ASSISTANT):
                    found[name] = _agents(machine, name)
        waiting = calling.Waiting(run.visit, machine, gateways, Call(SESSIONS))
    found |= {name: _sessions(name, outcome) for name, outcome in waiting.outcomes().items()}
    found = ({own: _own(run, own, sessions)} if is_own_wanted else {}) | dict(sorted(found.items()))
    failures = [each for each in found.values() if isinstance(each, errors.AgentwatchError)]
    if failures and len(failures) == len(found):
        raise type(failures[0])(" ".join(failure.message for failure in failures), failures[0].hint)
    _show(run, found, machine.clock())


def _own(run: Run, machine: str, sessions: list[Session]) -> _List:
    has_several = len({session.user for session in sessions}) > 1
    return _List(
        [
            (
                {"machine": machine, "user": session.user} | listed._asdict(),
                row(*listed, has_several and f"user {session.user}", session.wake_is_off and "wake off"),
            )
            for session, listed in describe(run.home, sessions).items()
        ]
    )


def _sessions(machine: str, outcome: calling.Outcome) -> _Found:
    if isinstance(outcome, errors.AgentwatchError):
        return outcome
    try:
        found = [Listed.from_json(session) for session in outcome.children("sessions")]
    except errors.Malformed as error:
        return errors.Malformed(f"The list from {machine} cannot be read: {error.message}.")
    return _List([({"machine": machine} | each._asdict(), row(f"{machine}/{each.name}", *each[1:])) for each in found])


def _agents(machine: Machine, name: str) -> _Found:
    if name == ASSISTANT:
        return errors.NoGateway("The assistant has no sessions.", f"Its one address is {CHAT}.")
    if not machine.is_tunnel:
        return errors.NoGateway(f"{name} is a mailbox machine, which lists its agents to tunnel machines only.")
    granting = (link for link in machine.links.standing(name) if grants.LIST in link.holds)
    kept = filter(None, (shared_agents.get(machine.store, link, is_ours=False) for link in granting))
    roster, now = max(kept, key=lambda roster: roster.at, default=None), machine.clock()
    if roster is None:
        hint = f"An agent there can run: {elsewhere('link', 'grant', machine.name, grants.LIST)}"
        return errors.NoGrant(f"{name} has sent no list of its agents.", hint)
    rows: list[tuple[Json, str]] = [
        (
            {"machine": name, "name": agent, "last_active": rfc3339(at)},
            row(f"{name}/{agent}", f"last active {ago(at, now)}"),
        )
        for agent, at in roster.agents.items()
    ]
    return _List(rows, roster.at)


def _show(run: Run, found: dict[str, _Found], now: int) -> None:
    records: list[Json] = []
    machines: list[Json] = []
    lines, remarks = [], []
    for name, each in found.items():
        if isinstance(each, errors.AgentwatchError):
            machines.append({"machine": name, "as_of": None, "error": each.to_json()})
            remarks.append(f"{name}: {each.message.removeprefix(f'{name}: ')} {each.hint}")
            continue
        machines.append({"machine": name, "as_of": each.as_of and rfc3339(each.as_of), "error": None})
        records += [_BLANK | record for record, _ in each.rows]
        lines += [line for _, line in each.rows]
        if each.as_of:
            local_time = time.strftime("%H:%M", time.localtime(each.as_of // SECOND))
            remarks.append(f"{name}: as of {local_time} ({ago(each.as_of, now)})")
    limit = run.args.limit
    more = len(records[limit:])
    record = {"sessions": records[:limit], "machines": machines, "more": more}
    none = "No sessions on the machines that answered." if remarks else "No sessions."
    run.console.show(record, (with_rest(lines[:limit], more) or [none]) + remarks)
