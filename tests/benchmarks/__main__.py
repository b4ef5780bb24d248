"""`make bench`: agentwatch and its peers, side by side on loopback. docs/performance.md has the method."""

import argparse
import os
import platform
import resource
import sqlite3
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.benchmarks import (
    batches,
    commands,
    crews,
    doorbells,
    library,
    listings,
    past,
    queues,
    service,
    teams,
    topics,
    year,
)
from tests.benchmarks.stage import Stage

PARTS = {
    "mail": commands.mail,
    "library": library.library,
    "text": commands.text,
    "start": commands.start,
    "latency": service.latency,
    "hanging": doorbells.hanging,
    "waiting": commands.waiting,
    "posts": service.posts,
    "store": commands.large_store,
    "crowd": service.crowd,
    "backlog": commands.backlog,
    "postgres": service.postgres,
    "teams": teams.teams,
    "batches": batches.batches,
    "crews": crews.crews,
    "queues": queues.queues,
    "topics": topics.topics,
    "listings": listings.listings,
    "year": year.year,
    "past": past.past,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}. Choose from: {', '.join(PARTS)}")

    most_files = max(2 * service.POLLS, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores", end=", ")
    print(f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}. Medians.")
    for part in parts:
        with tempfile.TemporaryDirectory(prefix="agentwatch-bench-") as folder, ExitStack() as ending:
            print(f"\n{part}", flush=True)
            for figure in PARTS[part](Stage(Path(folder), ending)):
                print(f"  {figure}", flush=True)


main()
