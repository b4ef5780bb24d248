"""Whose mail is whose on a tunnel machine. It belongs to the user of its session, also once that has stopped."""

from agentwatch.machine.machine import Machine

_LATEST_LINK = "SELECT link FROM messages WHERE agent = ? AND link IS NOT NULL ORDER BY folder = 'out' DESC, seq DESC"


def of_name(machine: Machine, name: str) -> str | None:
    """Where `sessions.json` lacks the name, its mail tells: a session sends over its own user's links."""
    if owner := machine.users.get(name):
        return owner
    link = machine.links.get(machine.store.value(f"{_LATEST_LINK} LIMIT 1", name))
    return link.own_user if link else None


def names_of(machine: Machine, user: str | None) -> list[str]:
    known = {*machine.users, *machine.agents.last_active, *machine.agents.retired}
    return sorted(name for name in known if of_name(machine, name) == user)


def open_to(machine: Machine, agent: str | None) -> list[str] | None:
    """The agents whose mail a shell may read. None is all: a mailbox machine has no users, nor has a plain shell."""
    return names_of(machine, of_name(machine, agent)) if agent and machine.is_tunnel else None
