"""A team, its tokens, and VMs that have nothing but one of them."""

from itertools import count
from typing import NamedTuple

import pytest

from tests.support.shell import until


class TokenFile(NamedTuple):
    id: str
    file: object

    @property
    def secret(self):
        return self.file.read_text().strip()


class Crew:
    def __init__(self, provisioner, owner, name="crew"):
        self.provisioner, self.owner, self.name, self._numbers = provisioner, owner, name, count()
        self.allow()
        self.root = owner.json("team", "create", name)["fingerprint"]
        self.shared = self.token()

    def allow(self, *flags):
        self.provisioner.ok("team", "allow", self.name, "--owner", self.owner.name, *flags)

    def token(self, *flags):
        file = self.provisioner.folder / f"{self.name}-{next(self._numbers)}.token"
        return TokenFile(self.owner.json("team", "token", self.name, "--out", file, *flags)["id"], file)

    def revoke(self, token):
        return self.owner.json("team", "revoke", self.name, token.id)

    def vm(self, token=None, agent="worker"):
        """An empty home that has the token in its variables, and has run nothing."""
        vm = self.provisioner.host(f"{self.name}-vm{next(self._numbers)}", agent)
        vm.env |= {"AGENTWATCH_TEAM_TOKEN": (token or self.shared).secret, "AGENTWATCH_AGENT": agent}
        return vm

    def member(self, token=None, agent="worker"):
        vm = self.vm(token, agent)
        vm.address = vm.json("agent", "register", "--name", agent)["address"]
        vm.name, vm.fingerprint = vm.address.partition("/")[0], vm.json("whoami")["fingerprint"]
        return vm

    def admit(self, host, *flags):
        """Have a registered machine join under its own name."""
        token = self.token("--for", host.name, *flags)
        host.ok("team", "join", "--token-file", token.file)
        return token

    def until_erased(self, member):
        self.provisioner.restart()  # It sweeps as it starts.
        until(lambda: not self.provisioner.query("SELECT 1 FROM machines WHERE name = ?", member.name))


def who(host, *words, **env):
    """The description of each agent that the host can write to."""
    return {agent["address"]: agent["about"] for agent in host.json("who", *words, **env)["agents"]}


@pytest.fixture(params=["sqlite", "postgres"])
def postgres(request):
    """Import this into a module to run its tests on both databases."""
    return request.getfixturevalue("cluster") if request.param == "postgres" else None
