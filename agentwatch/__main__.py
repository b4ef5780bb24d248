"""The console script."""

import sys


def main() -> int:
    if sys.argv[1:] == ["--version"]:  # Answered before anything else is imported.
        from agentwatch.version import VERSION

        sys.stdout.write(f"agentwatch {VERSION}\n")
        return 0

    if sys.argv[1:2] == ["hook"] and not {"--help", "-h"} & {*sys.argv}:
        from agentwatch.hooks import hook

        return hook.main(sys.argv[2:])

    from agentwatch.cli.main import run

    return run(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
