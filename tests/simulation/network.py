"""The transport of one command, which gives each request the fate that the story has chosen."""

from agentwatch.errors import Unreachable
from agentwatch.times import DAY, MINUTE
from tests.simulation.crashes import Fuse

URL = "http://127.0.0.1:9"  # Only a name: no socket is opened.

FATES = (
    "request lost",
    "answer lost",
    "request doubled",
    "answer doubled",
    "request delayed",
    "answer delayed",
    "frozen for days before the answer",
    "provisioner crashed before its commit",
    "provisioner crashed after its commit",
)
_LATENESS = {"answer delayed": 10 * MINUTE, "frozen for days before the answer": 8 * DAY}
_CRASH_POINTS = {"provisioner crashed before its commit": 1, "provisioner crashed after its commit": 2}


class Wire:
    url = URL

    def __init__(self, world, fates, fuse):
        self._world, self._fates, self._fuse = world, iter(fates), fuse
        self._echo = None

    def send(self, request, headers, hold):
        self._fuse.point()
        world, fate = self._world, next(self._fates, None)
        if fate in _CRASH_POINTS:
            fuse = world.provisioner.fuse = Fuse(_CRASH_POINTS[fate])
            try:
                return world.deliver(request, headers)
            finally:
                world.count(fate, fuse.is_blown)  # An exchange that only reads has no commit.

        world.count(fate, fate not in (None, "answer doubled"))
        if fate == "request delayed":
            world.in_flight.append((request, headers))
        if fate in ("request lost", "request delayed"):
            raise Unreachable("No answer came.")
        if fate == "request doubled":
            world.deliver(request, headers)
        answer = world.deliver(request, headers)
        if fate == "answer lost":
            raise Unreachable("No answer came.")
        world.now += _LATENESS.get(fate, 0)

        # A doubled answer stands in for the next one, as behind a proxy that is out of step.
        echo, self._echo = self._echo, answer if fate == "answer doubled" else None
        world.count("answer doubled", echo is not None)
        return echo or answer
