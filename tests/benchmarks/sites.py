"""A provisioner with a team and empty homes, on each database, and the comparison of a small one with a large one."""

import itertools
from contextlib import closing
from functools import partial

from agentwatch.wire.teams.tokens import Token
from tests.benchmarks.figures import compared, kb, medians
from tests.benchmarks.provisioner import Provisioner
from tests.benchmarks.relay import Relay
from tests.support.postgres import Cluster

ROUNDS = 15
_COUNTED_ROUNDS = 1  # Bytes hardly vary.


class Site:
    """A provisioner, and empty homes. A run that is timed reaches it directly, and one that is counted by a relay."""

    def __init__(self, stage, name, postgres, workers=1):
        self.provisioner = Provisioner(stage, name, tls=True, postgres=postgres, workers=workers)
        self.provisioner.run("limits", "joins_per_minute=1000000")
        self.name, self._relay = name, Relay(stage, self.provisioner.port)
        self._homes = (f"{name}-vm{number}" for number in itertools.count())

    def team(self, seats=1000):
        """The owner of the new team crew, and a shared token."""
        owner = self.provisioner.machine(f"{self.name}-owner", "manager")
        self.allow(owner, seats)
        owner.json("team", "create", "crew")
        owner.json("team", "token", "crew", "--out", file := owner.user.home / "token")
        return owner, Token.parse(file.read_text(), file.name)

    def allow(self, owner, seats):
        self.provisioner.run("team", "allow", "crew", "--owner", owner.name, "--seats", seats)

    def empty_home(self, agent, **variables):
        """It makes no check for an update, which would hide a part of any difference between two sites."""
        variables = {"AGENTWATCH_AGENT": agent, "AGENTWATCH_NO_UPDATE": "1"} | variables
        return self.provisioner.installed(next(self._homes), agent, **variables)

    def seconds(self, run):
        return run(self.provisioner.url, lambda command: command())

    def bytes(self, run):
        return run(self._relay.url, self._relay.bytes_of)


def databases(stage):
    """The name of each kind, with a function that makes a new one for a `Site`."""
    cluster = stage.ending.enter_context(closing(Cluster(fsync=True)))
    return ("SQLite", lambda: None), ("PostgreSQL", cluster.new_database)


def side_by_side(small, large, beside, runs):
    """The time and the bytes of each run, which is a method of both sides."""
    made = {(work, side): partial(run, side) for work, run in runs.items() for side in (small, large)}
    moved = medians(_COUNTED_ROUNDS, {key: partial(key[1].site.bytes, run) for key, run in made.items()})
    took = medians(ROUNDS, {key: partial(key[1].site.seconds, run) for key, run in made.items()}, pause=0.05)
    for work in runs:
        yield compared(work, took[work, large], beside, took[work, small])
        yield compared("  its bytes", moved[work, large], beside, moved[work, small], unit=kb)
