import sys

from tests.support.shell import finish

_SCRIPT = """
import gc, sys
from agentwatch.__main__ import main
usual = gc.get_threshold()
status = main()
print(gc.get_threshold() == usual, flush=True)
"""


def test_it_is_held_off_until_a_command_reaches_the_network(alpha):
    def is_collecting(*words):
        return finish(alpha.launch([sys.executable, "-c", _SCRIPT, *words])).out.split()[-1]

    assert (is_collecting("whoami"), is_collecting("mail", "inbox")) == ("False", "True")
