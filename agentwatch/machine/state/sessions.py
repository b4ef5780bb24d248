"""`sessions.json`: the sessions of a tunnel machine. Each is an agent, with a user and a tmux pane."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from agentwatch import statefile
from agentwatch.errors import UnknownAgent, Usage
from agentwatch.machine.state import codex_daemon
from agentwatch.machine.state.agents import Found, named_in
from agentwatch.machine.state.home import Home
from agentwatch.wire.encoding import Json
from agentwatch.wire.fields import UNICODE, Fields
from agentwatch.wire.names import AGENT

_PANE_ID = re.compile(r"%[0-9]+")
_TMUX = re.compile(r"(/.*),([0-9]{1,9}),-?[0-9]+")
_IF_MOVED = "no mail is lost, but each session has to be started or adopted again"


class Pane(NamedTuple):
    socket: str
    server: int  # Its pid. The next server on that socket gives out the same ids again.
    id: str

    @classmethod
    def of(cls, environ: Mapping[str, str]) -> "Pane | None":
        """The pane that a command runs in."""
        server, id = _TMUX.fullmatch(environ.get("TMUX", "")), environ.get("TMUX_PANE", "")
        return cls(server[1], int(server[2]), id) if server and _PANE_ID.fullmatch(id) else None

    @classmethod
    def from_json(cls, fields: Fields) -> "Pane":
        return cls(fields.text("socket"), fields.number("server"), fields.text("id", _PANE_ID))


class Hibernation(NamedTuple):
    command: tuple[str, ...]
    eta: int  # Seconds, or 0.
    since: int  # By the system's clock, as hooks date their events.

    @classmethod
    def from_json(cls, fields: Fields) -> "Hibernation":
        command = fields.texts("command", UNICODE, most=10_000)
        if not command:
            raise Usage("a wake command is empty")
        return cls(command, fields.number("eta"), fields.number("since"))


class Session(NamedTuple):
    name: str
    user: str
    program: str
    directory: str
    repo: str | None
    pane: Pane
    is_adopted: bool = False
    has_exited: bool = False  # As the gateway last saw it.
    wake_is_off: bool = False
    hibernation: Hibernation | None = None
    is_without_daemon: bool = False  # It runs Codex with --no-daemon.

    def to_json(self) -> Json:
        parts = {"pane": self.pane._asdict(), "hibernation": self.hibernation and self.hibernation._asdict()}
        return self._asdict() | parts

    @classmethod
    def from_json(cls, fields: Fields) -> "Session":
        return cls(
            name=fields.text("name", AGENT),
            user=fields.text("user", AGENT),
            program=fields.text("program"),
            directory=fields.text("directory"),
            repo=fields.optional_text("repo"),
            pane=Pane.from_json(fields.child("pane")),
            is_adopted=fields.flag("is_adopted"),
            has_exited=fields.flag("has_exited"),
            wake_is_off=fields.flag("wake_is_off"),
            hibernation=Hibernation.from_json(fields.child("hibernation")) if "hibernation" in fields else None,
            is_without_daemon=fields.flag("is_without_daemon"),
        )


class Sessions:
    """The sessions. Reading needs no lock, since the file is replaced whole. A change does."""

    def __init__(self, path: Path) -> None:
        self._path = path
        sessions, self._stopped = statefile.read(path, _parse, _IF_MOVED) or ([], {})
        self._sessions = {session.name: session for session in sessions}

    def __iter__(self) -> Iterator[Session]:
        return iter(sorted(self._sessions.values(), key=lambda session: session.name))

    @property
    def owners(self) -> dict[str, str]:
        """The user of each name that a session has or had. A name stays with its user, since its mail does."""
        return self._stopped | {session.name: session.user for session in self}

    def get(self, name: str) -> Session | None:
        return self._sessions.get(name)

    def require(self, name: str) -> Session:
        if name not in self._sessions:
            raise UnknownAgent(f"This machine has no session named {name}.", "agentwatch session list shows them.")
        return self._sessions[name]

    def in_pane(self, pane: Pane | None) -> Session | None:
        return next((session for session in self if session.pane == pane), None)

    def of_shell(self, home: Home) -> Session | None:
        """The session in whose pane the shell with the home's variables runs."""
        session = self.in_pane(Pane.of(home.environ))
        return session if session and (session.is_without_daemon or not codex_daemon.may_run(home)) else None

    def find(self, home: Home) -> Found | None:
        """The agent of a shell: by its pane, or outside all panes, as in a wake command, by the variable."""
        if session := self.of_shell(home):
            return Found(session.name, "session")
        found = named_in(home.environ)
        return found and Found(self.require(found.name).name, found.source)

    def put(self, session: Session) -> None:
        self._sessions[session.name] = session
        self._stopped.pop(session.name, None)
        self._save()

    def remove(self, name: str) -> None:
        self._stopped[name] = self._sessions.pop(name).user
        self._save()

    def _save(self) -> None:
        stopped = [{"name": name, "user": user} for name, user in self._stopped.items()]
        statefile.write(self._path, {"sessions": [session.to_json() for session in self], "stopped": stopped})


def _parse(fields: Fields) -> tuple[list[Session], dict[str, str]]:
    fields.require("sessions")
    stopped = {each.text("name", AGENT): each.text("user", AGENT) for each in fields.children("stopped")}
    return [Session.from_json(session) for session in fields.children("sessions")], stopped
