"""Registering the machine: asking for a code, and learning whether the operator has approved it."""

from agentwatch import errors
from agentwatch.machine.net.client import Client
from agentwatch.machine.net.transport import Connect
from agentwatch.machine.registration import renaming
from agentwatch.machine.state import keyfiles
from agentwatch.machine.state.clock import CorrectedClock
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.settings import Registration, Settings, installers_provisioner
from agentwatch.times import Clock
from agentwatch.wire.http.registration import TUNNEL, Standing


class Application:
    """One run of `register`. The constructor and `record` need the lock; `ask` does not."""

    def __init__(
        self, home: Home, name: str, role: str, url: str | None, connect: Connect, system_clock: Clock
    ) -> None:
        _check_role(home, role)
        before, registration = Settings.read(home), Registration.read(home)
        url = url or (before.provisioner if before else installers_provisioner(home))
        if url is None:
            raise errors.Usage("Nothing says where the provisioner is.", "Add --provisioner URL.")
        self._home, self._role = home, role
        self._settings = Settings(name, url, before.agent_messaging if before else None)
        if registration and registration.is_by_identity:
            raise errors.AlreadyRegistered(
                "An identity has made this home a machine.", "To make another, register in an empty home."
            )
        self.former: renaming.Former | None = None
        former_name = renaming.former_name(home, name)
        self._former_mail_key = keyfiles.set_mail_key_aside(home, former_name) if former_name else None
        keys = keyfiles.load_or_create(home, name)
        self.fingerprint = keys.public.fingerprint
        self.clock = CorrectedClock(home.clock, system_clock)
        self._client = Client(connect(url), keys, self.clock)
        self._client.hello()

        is_the_same = before and registration and registration.provisioner_id == self._client.provisioner_id
        self.move = (before.provisioner, url) if before and is_the_same and url != before.provisioner else None
        if before and registration and registration.approved and registration.fingerprint == self.fingerprint:
            is_elsewhere = url != before.provisioner and not is_the_same
            if name != before.machine or is_elsewhere:
                may_mean_an_agent = not is_elsewhere and self._role != TUNNEL
                slip = f"To name an agent: agentwatch agent register --name {name}. " * may_mean_an_agent
                raise errors.AlreadyRegistered(
                    f"This machine is registered as {before.machine} at {before.provisioner}.",
                    f"{slip}To give the machine's name up, or if this home is a copy, "
                    f"move {home.identity_key} away and register again.",
                )

    def ask(self, invite: str | None = None) -> Standing:
        name, flag = self._settings.machine, " --tunnel" if self._role == TUNNEL else ""
        try:
            return self._client.register(name, self._role, invite)
        except (errors.NotReserved, errors.BadInvite) as error:
            if self._former_mail_key:
                renaming.put_mail_key_back(self._home, self._former_mail_key)
            raise type(error)(error.message, error.hint.replace("NAME", name + flag)) from None

    def record(self, standing: Standing) -> None:
        self.clock.save()
        self._former_mail_key = None
        if former_name := renaming.former_name(self._home, self._settings.machine):
            self.former = renaming.set_aside(self._home, former_name, self.clock())
        if self._role == TUNNEL:
            keyfiles.make_api_token(self._home)
        self._settings.write(self._home)
        Registration(self._client.provisioner_id, self.fingerprint, approved=standing.code is None).write(self._home)


def _check_role(home: Home, role: str) -> None:
    if role == TUNNEL:
        if home.mailbox.exists():
            raise errors.WrongRole(
                f"{home.mailbox} marks this as a mailbox machine.",
                "Leave out --tunnel. If that file is a stray, move it away.",
            )
    elif home.api_token.exists() or home.is_tunnel:
        raise errors.WrongRole(
            f"This is a tunnel install: it has the API token {home.api_token}.",
            "Add --tunnel. For a mailbox machine, use another computer or another user.",
        )
