"""The console script. A hook and --version are answered before anything that they do not need is imported."""

import atexit
import gc
import os
import sys

_USUAL_THRESHOLDS = gc.get_threshold()


def main() -> int:
    if sys.argv[1:] == ["--version"]:
        from agentwatch.version import VERSION

        sys.stdout.write(f"agentwatch {VERSION}\n")
        return 0

    # The imports make many objects and no garbage, so the first collection is put off until after them.
    gc.set_threshold(100_000)
    gc.callbacks.append(_collect_as_usual)
    # Skip Python's teardown: all output is flushed as it is written. This runs last, after threads have ended.
    status: list[int] = []
    atexit.register(lambda: os._exit(status[0]) if status else None)
    status.append(_run(sys.argv[1:]))
    return status[0]


def _run(words: list[str]) -> int:
    if words[:1] in (["hook"], ["waiter"]) and not {"--help", "-h"} & {*words}:
        from agentwatch.hooks import fast_path

        event = fast_path.read_event()
        if words[0] == "hook" and fast_path.is_open() and not fast_path.can_matter(event):
            return 0
        from agentwatch.hooks import hook

        return hook.main(words, event)

    # httpx would import its own command line, and with it click and pygments where they are installed.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    from agentwatch.cli.main import run

    return run(words)


def _collect_as_usual(*_: object) -> None:
    gc.set_threshold(*_USUAL_THRESHOLDS)
    gc.callbacks.remove(_collect_as_usual)


if __name__ == "__main__":
    sys.exit(main())
