"""Tell the simulation's stories until enough faults have happened, and print the counts.

A story that breaks a promise is shortened, and printed as the body of a test.
"""

import argparse
import logging
import os
import sys
import tempfile
import time
from collections import Counter, deque
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

from tests.simulation import stories
from tests.simulation.world import World

_IN_MEMORY = Path("/dev/shm")  # A simulated crash loses no page, so a real disk's syncs would only cost time.


class Tally(NamedTuple):
    faults: Counter
    work: Counter
    report: str | None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first story")
    args, workers = parser.parse_args(), os.cpu_count()
    faults, work, seeds, start = Counter(), Counter(), count(args.seed), time.monotonic()
    with (
        tempfile.TemporaryDirectory(dir=_IN_MEMORY if _IN_MEMORY.is_dir() else None) as folder,
        ProcessPoolExecutor(workers) as pool,
    ):
        running = deque(pool.submit(_tell, Path(folder), next(seeds)) for _ in range(4 * workers))
        while faults.total() < args.faults:  # In the order of the seeds, so that the counts can be repeated.
            tally = running.popleft().result()
            running.append(pool.submit(_tell, Path(folder), next(seeds)))
            faults, work = faults + tally.faults, work + tally.work
            if tally.report:
                print(tally.report, flush=True)
            if work["stories"] % 100 == 0:
                print(f"{faults.total():,} faults so far", file=sys.stderr)
        pool.shutdown(cancel_futures=True)

    broken = work.pop("broken", 0)
    rows = [*faults.most_common(), ("faults in all", faults.total()), *work.items(), ("promises broken", broken)]
    for name, number in [*rows, ("seconds", round(time.monotonic() - start))]:
        print(f"{number:>9,}  {name}")
    return 1 if broken else 0


def _tell(folder, seed):
    world, steps = _world(folder / str(os.getpid())), stories.story(seed)
    failure = stories.failure_of(world, steps)
    work = Counter(stories=1, commands=world.commands, mails=len(world.ledger.mail), broken=failure is not None)
    tally = Tally(world.faults, work + world.ledger.outcomes(), None)
    if failure is None:
        return tally
    steps = stories.shortened(world, steps)
    lines = [f"Seed {seed}: {stories.failure_of(world, steps) or failure!r}", *(f"    {step}" for step in steps)]
    return tally._replace(report="\n".join(lines))


@cache
def _world(folder):
    logging.disable()  # The provisioner logs each failed ring.
    return World(folder)


if __name__ == "__main__":
    sys.exit(main())
