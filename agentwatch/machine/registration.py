"""Registering the machine: asking for a code, and learning whether the operator has approved it."""

from collections.abc import Callable

from agentwatch import errors
from agentwatch.machine import keyfiles
from agentwatch.machine.client import Client
from agentwatch.machine.clock import CorrectedClock
from agentwatch.machine.home import Home
from agentwatch.machine.settings import Registration, Settings, installers_provisioner
from agentwatch.machine.transport import Transport
from agentwatch.times import Clock
from agentwatch.wire.registration import Standing


class Application:
    """One run of `register`. The constructor and `record` need the lock; `ask` does not."""

    def __init__(
        self, home: Home, name: str, url: str | None, connect: Callable[[str], Transport], system_clock: Clock
    ) -> None:
        if home.api_token.exists():
            raise errors.WrongRole(
                f"This is a tunnel install: it has the API token {home.api_token}.",
                "register makes a mailbox machine. Run it on another machine, or as another user.",
            )
        before, registration = Settings.read(home), Registration.read(home)
        url = url or (before.provisioner if before else installers_provisioner(home))
        if url is None:
            raise errors.Usage("Nothing says where the provisioner is.", "Add --provisioner URL.")
        self._home = home
        self._settings = Settings(name, url, before.agent_messaging if before else None)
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
                raise errors.AlreadyRegistered(
                    f"This machine is registered as {before.machine} at {before.provisioner}.",
                    f"To give that up, move {home.identity_key} away and run register again.",
                )

    def ask(self, invite: str | None = None) -> Standing:
        name = self._settings.machine
        try:
            return self._client.register(name, "mailbox", invite)
        except (errors.NotReserved, errors.BadInvite) as error:
            raise type(error)(error.message, error.hint.replace("NAME", name)) from None

    def record(self, standing: Standing) -> None:
        self.clock.save()
        self._settings.write(self._home)
        Registration(self._client.provisioner_id, self.fingerprint, approved=standing.code is None).write(self._home)
