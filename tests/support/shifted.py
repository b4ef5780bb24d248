"""agentwatch on a clock that a test can move: `shifted.py OFFSET_FILE COMMAND...`.

Only the provisioner needs it. Machines take their time from the provisioner.
"""

import sys
from pathlib import Path

from agentwatch.cli.main import run
from agentwatch.times import system_clock

if __name__ == "__main__":
    offset = Path(sys.argv[1])
    sys.exit(run(sys.argv[2:], lambda: system_clock() + int(offset.read_text())))
