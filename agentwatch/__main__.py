"""The console script. A hook and --version are answered before anything that they do not need is imported."""

import atexit
import os
import sys


def main() -> int:
    if sys.argv[1:] == ["--version"]:
        from agentwatch.version import VERSION

        sys.stdout.write(f"agentwatch {VERSION}\n")
        return 0

    from agentwatch import collector

    collector.hold_off()
    status: list[int] = []
    atexit.register(_skip_teardown, status)  # Registered first, so it runs last, and after every thread has ended.
    status.append(_run(sys.argv[1:]))
    return status[0]


def _run(words: list[str]) -> int:
    if words[:1] == ["hook"] and not {"--help", "-h"} & {*words}:
        from agentwatch.hooks import fast_path

        if fast_path.holds():
            fast_path.pass_over_the_event()
            return 0
        from agentwatch.hooks import hook

        return hook.main(words[1:])

    from agentwatch.cli.main import run

    return run(words)


def _skip_teardown(status: list[int]) -> None:
    """Freeing each object in turn takes time and serves nobody. All output is flushed as it is written."""
    if status:  # Or an exception is on its way out, and Python knows the status.
        os._exit(status[0])


if __name__ == "__main__":
    sys.exit(main())
