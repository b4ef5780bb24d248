"""The machine's settings (`mailbox.json` or `gateway.json`, by role) and its progress in `registration.json`."""

from typing import NamedTuple

from agentwatch import limits, program, statefile
from agentwatch.errors import Malformed, NotRegistered, Usage
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.variables import IDENTITY, TEAM_TOKEN
from agentwatch.wire.fields import Fields
from agentwatch.wire.http.urls import provisioner_url
from agentwatch.wire.ids import FINGERPRINT, ID
from agentwatch.wire.names import machine_name

_REGISTER_AGAIN = "agentwatch register makes it again, and keeps the key, the links and the mail"


class Settings(NamedTuple):
    machine: str
    provisioner: str
    agent_messaging: str | None = None

    @classmethod
    def read(cls, home: Home) -> "Settings | None":
        return statefile.read(home.settings, cls.from_json, _REGISTER_AGAIN)

    @classmethod
    def require(cls, home: Home) -> "Settings":
        settings = cls.read(home)
        if settings is None:
            url = "" if home_of_the_install(home).install.exists() else " --provisioner URL"
            empty = [each.name for each in (IDENTITY, TEAM_TOKEN) if home.environ.get(each.name, "set").strip() == ""]
            raise NotRegistered(
                f"This machine is not registered: there is no {home.settings}.",
                f"{empty[0]} is set, but empty. Check that this job is given the secret."
                if empty
                else f"Run: {home.register_line('NAME')}{url}",
            )
        return settings

    def write(self, home: Home) -> None:
        statefile.write(home.settings, self._asdict())

    @classmethod
    def from_json(cls, fields: Fields) -> "Settings":
        try:
            messaging = messaging_line(fields.text("agent_messaging"))
        except (Malformed, Usage):
            messaging = None  # It only words a refusal, which is no reason to stop the mail.
        return cls(machine_name(fields.text("machine")), provisioner_url(fields.text("provisioner")), messaging)


class Registration(NamedTuple):
    provisioner_id: str
    fingerprint: str
    approved: bool
    is_by_identity: bool = False  # The home has no key files.

    @classmethod
    def read(cls, home: Home) -> "Registration | None":
        return statefile.read(home.registration, cls._from_json, _REGISTER_AGAIN)

    def write(self, home: Home) -> None:
        statefile.write(home.registration, self._asdict())

    @classmethod
    def _from_json(cls, fields: Fields) -> "Registration":
        ids = fields.text("provisioner_id", ID), fields.text("fingerprint", FINGERPRINT)
        return cls(*ids, fields.flag("approved"), fields.flag("is_by_identity"))


def messaging_line(typed: str) -> str:
    line = typed.strip()
    if not 1 <= len(line) <= limits.MESSAGING_CHARS or not line.isprintable():
        raise Usage(
            f"The messaging tool's name is one line of 1 to {limits.MESSAGING_CHARS} characters.",
            "For example: --set 'SendToAgent with target_id={conversation}'",
        )
    return line


def home_of_the_install(home: Home) -> Home:
    """The home that has `install.json`: that of the running build, which AGENTWATCH_HOME does not move."""
    return Home(program.installed_home() or home.root)


def installers_provisioner(home: Home) -> str | None:
    def parse(fields: Fields) -> str | None:
        return provisioner_url(fields.text("provisioner")) if "provisioner" in fields else None

    return statefile.read(home_of_the_install(home).install, parse, "the installer makes it again")
