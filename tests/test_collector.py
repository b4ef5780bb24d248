"""The console script puts off garbage collection during its imports. A process that runs on must get it back."""

import sys

from tests.support.shell import finish

_SCRIPT = """
import sys
from agentwatch.__main__ import main
main()

class Cycle:
    alive = 0
    def __init__(self):
        self.itself = self
        Cycle.alive += 1
    def __del__(self):
        Cycle.alive -= 1

for _ in range(150_000):
    Cycle()
most = 0
for _ in range(50_000):
    Cycle()
    most = max(most, Cycle.alive)
print(most, flush=True)
"""


def test_garbage_does_not_pile_up_in_a_process_that_runs_on(alpha):
    most_alive = int(finish(alpha.launch([sys.executable, "-c", _SCRIPT, "whoami"])).out.split()[-1])
    assert most_alive < 10_000
