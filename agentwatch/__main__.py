"""The console script."""

import sys


def main() -> int:
    if sys.argv[1:] == ["--version"]:  # Answered before anything else is imported.
        from agentwatch.version import VERSION

        sys.stdout.write(f"agentwatch {VERSION}\n")
        return 0

    from agentwatch.cli.main import run

    return run(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
