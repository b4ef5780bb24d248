"""The addresses of one send: reading a list of them, and finding a wrong one before anything goes."""

from collections.abc import Sequence

from agentwatch import errors, limits
from agentwatch.machine.machine import Machine
from agentwatch.machine.mail import addressing
from agentwatch.machine.mail.sending import Ready
from agentwatch.machine.visit import Visit
from agentwatch.wire.http.directory import Query
from agentwatch.wire.names import CHAT, Address, agent_address, tidy
from agentwatch.wire.reasons import Reason
from agentwatch.wire.teams.memberships import team_in
from agentwatch.wire.teams.team import Pair


def split(to: str | Sequence[str]) -> list[str]:
    """Each address as it was typed, once. Commas separate them, and an empty place counts for nothing."""
    typed = to if isinstance(to, str) else ",".join(to)
    found = list({tidy(each): each.strip() for each in typed.split(",") if tidy(each)}.values())
    if len(found) > limits.RECIPIENTS:
        raise errors.TooLarge(
            f"One send has at most {limits.RECIPIENTS} addresses, and this has {len(found)}.",
            "Split the list, or post to a topic of your team.",
        )
    return found or [typed]


def require_one(to: str) -> None:
    if len(split(to)) > 1:
        raise errors.Usage(
            "Not sent: asking waits for one answer, so it takes one address.",
            "Ask each in turn, or ask all at once with: agentwatch mail send A/x,B/y --expect-reply --text TEXT",
        )


def resolve(visit: Visit, machine: Machine, typed: Sequence[str]) -> list[Address]:
    return list(dict.fromkeys(_address(visit, machine, each) for each in typed))


def is_known(machine: Machine, name: str) -> bool:
    """Whether an address that starts with the name is one of this machine, a linked one, a team or a member."""
    in_a_team = any(team.name in (name, team_in(name)) or team.tokens_for(name) for team in machine.teams)
    return name == machine.name or in_a_team or bool(machine.links.standing(name))


def refuse_channels(machine: Machine, addresses: Sequence[Address]) -> None:
    for address in addresses:
        if machine.teams.named(address.machine):
            raise errors.Usage(
                f"Not sent: {address} would be a topic or a queue, and a list takes only agents.",
                "Send to it alone. What goes there starts a thread of its own.",
            )


def require_known(visit: Visit, machine: Machine, mails: Sequence[Ready]) -> None:
    """Ask the provisioner whether each agent exists. In an outage the mail is queued unchecked, as one mail is."""
    by_team: dict[str | None, list[Ready]] = {}
    for each in mails:
        if each.draft.link and each.mail.to != CHAT:
            link = machine.link_or_pair(each.draft.link)
            by_team.setdefault(link.root if isinstance(link, Pair) else None, []).append(each)
    for root, asked in () if visit.outage else by_team.items():
        query = Query(root, most=1, linked=tuple(str(each.mail.to) for each in asked))
        try:
            known = visit.connection.client(machine).who(query).linked
        except errors.Unreachable as error:
            visit.outage = error
            return
        if wrong := next((each for each in asked if str(each.mail.to) not in known), None):
            to, reason = wrong.mail.to, Reason("unknown_agent")
            what = "Nothing was sent" if len(mails) == len(wrong.mail.together) else "Nothing more was sent"
            unknown = errors.UnknownAgent(f"{what}: {reason.words(to)}.", reason.error(to).hint)
            raise addressing.with_known_agents(machine, unknown, visit.agent, to, wrong.draft.link)


def _address(visit: Visit, machine: Machine, typed: str) -> Address:
    address = agent_address(typed, home=machine.name)
    is_own = address.agent in (*machine.agents.active, *machine.users)
    if "/" not in typed and not is_own and address.machine == machine.name:
        addressing.refuse_machine_as_agent(machine, name := address.agent)
        visit.reporter.note(f"A bare name means an agent of this machine. For one elsewhere, write MACHINE/{name}.")
    addressing.refuse_own_agent(machine, address)
    return address
