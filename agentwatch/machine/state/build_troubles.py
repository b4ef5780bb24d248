"""The machine's last failed update and last crash, kept for its exchanges to report."""

from contextlib import suppress
from pathlib import Path

from agentwatch import limits, statefile
from agentwatch.errors import AgentwatchError
from agentwatch.machine.state.home import Home
from agentwatch.version import VERSION
from agentwatch.wire.http import troubles
from agentwatch.wire.http.troubles import CRASH, Trouble


def note_update(home: Home, failure: Trouble | None) -> None:
    """Record the outcome of an update check: None if it went well."""
    if failure:
        _write(home.update_trouble, failure, at=0)
    else:
        with suppress(OSError):
            home.update_trouble.unlink()


def note_crash(home: Home, command: str, now: int) -> None:
    _write(home.crash, Trouble(CRASH, VERSION, command), now)


def present(home: Home, now: int) -> tuple[Trouble, ...]:
    """The troubles to report. A crash counts for a day, while its build runs. `now` is by the system's clock."""
    crashes = (each for each, at in _read(home.crash) if each.version == VERSION and abs(now - at) < limits.CRASH_NEWS)
    return (*(each for each, _ in _read(home.update_trouble)), *crashes)


def _read(path: Path) -> list[tuple[Trouble, int]]:
    """Read the file, ignoring any failure: these records must never stop mail."""
    with suppress(AgentwatchError, OSError):
        return statefile.read(path, lambda f: [(each, f.number("at")) for each in troubles.all_in(f)], "") or []
    return []


def _write(path: Path, trouble: Trouble, at: int) -> None:
    with suppress(AgentwatchError, OSError):
        statefile.write(path, troubles.to_json([trouble]) | {"at": at})
