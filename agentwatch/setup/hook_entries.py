"""Our entries among a host's hooks. The user's own stay, even those that run `agentwatch hook` too."""

import json
import re
import shlex
from typing import Any

from agentwatch import limits, program
from agentwatch.hooks.hosts import CLAUDE, CLOSES, CODEX, COPILOT, CURSOR, GEMINI, PROMPTED, WAKE_STATUS, Host
from agentwatch.setup.places import Places
from agentwatch.setup.settings_file import SettingsFile
from agentwatch.times import SECOND

# How a project's file finds the program. Such a file is shared, so it cannot name a machine's folders.
FIND_PROGRAM = 'PATH="$AGENTWATCH_HOME/.local/bin:$HOME/.local/bin:$PATH"'

_IF_INSTALLED = f'{FIND_PROGRAM}; [ -z "$(command -v agentwatch)" ] || exec agentwatch'
_NEVER_FAILS = " || true"
_WAKES_CLAUDE = f"; [ $? -ne {WAKE_STATUS} ] || exit 2"  # A broken program may exit 2 as well, and must wake nobody.
_PIECE = r"""(?:[^\s'";&|]|'[^']*'|"[^"]*")"""  # Of one shell word.
_PROGRAM = rf"""(?:AGENTWATCH_HOME={_PIECE}+ )?(?:{_PIECE}+ -m )?{_PIECE}+(?:(?<=agentwatch)|(?<=agentwatch['"]))"""
_OURS = re.compile(
    rf"(?:sh -c '{re.escape(_IF_INSTALLED)}|{_PROGRAM}) (?:hook|waiter) --host \w+'?"
    rf"(?:{re.escape(_NEVER_FAILS)}|{re.escape(_WAKES_CLAUDE)})"
)

Entry = dict[str, Any]

_CLAUDES_WAITER: Entry = {"asyncRewake": True, "rewakeSummary": "Mail has come", "rewakeMessage": "From a hook:"}


def install(file: SettingsFile, places: Places) -> None:
    if places.host in (CURSOR, COPILOT):
        file.data.setdefault("version", 1)
    for event, wanted in _entries(places).items():
        entries = file.ensure(("hooks", event), list[Any]())
        # What is right stays where it is, since Codex trusts a hook by its place.
        kept = [each for entry in entries for each in ([entry] if entry in wanted else _without_ours([entry]))]
        entries[:] = kept + [entry for entry in wanted if entry not in kept]


def remove(file: SettingsFile) -> None:
    for event, entries in _lists(file).items():
        if (others := _without_ours(entries)) != entries:
            entries[:] = others
            file.delete_if_empty("hooks", event)


def has_ours(file: SettingsFile) -> bool:
    return any(_without_ours(entries) != entries for entries in _lists(file).values())


def run_another_copy(file: SettingsFile) -> bool:
    """Whether the user's file has our hooks, and they are not this program's."""
    own = json.dumps(f"{_this_copy()} hook ")[1:-1]
    return has_ours(file) and own not in json.dumps(_lists(file))


def _lists(file: SettingsFile) -> dict[str, list[Any]]:
    events = file.get("hooks")
    return {name: each for name, each in events.items() if isinstance(each, list)} if isinstance(events, dict) else {}


def _entries(places: Places) -> dict[str, list[Entry]]:
    host = places.host
    entries = {event: [_entry(host, _command(places, _NEVER_FAILS))] for event in host.events}
    for event in host.waiter_events:
        moment = host.events[event]
        only_ends_the_last = moment == CLOSES or (host == CODEX and moment == PROMPTED)
        if only_ends_the_last:  # It must be in time, so it does not run in the background.
            entry = _entry(host, _command(places, _NEVER_FAILS, "waiter"))
        else:
            ending, background = (_WAKES_CLAUDE, _CLAUDES_WAITER) if host == CLAUDE else (_NEVER_FAILS, {"async": True})
            entry = _entry(host, _command(places, ending, "waiter"), limits.WAITER_LIFE, background)
        entries[event].append(entry)
    if host == CODEX:  # It warns of a longer time-out for these.
        for event in ("Interrupt", "SessionEnd"):
            entries[event] = [_entry(host, _command(places, _NEVER_FAILS), limits.HOOK_PARTING_TIMEOUT)]
    return entries


def _entry(host: Host, command: str, timeout: int = limits.HOOK_TIMEOUT, more: Entry | None = None) -> Entry:
    if host == CURSOR:
        return {"command": command, "timeout": timeout // SECOND}
    if host == COPILOT:
        return {"type": "command", "bash": command, "timeoutSec": timeout // SECOND}
    hook = {"type": "command", "command": command, "timeout": timeout if host == GEMINI else timeout // SECOND}
    return {"hooks": [hook | (more or {})]}


def _command(places: Places, ending: str, command: str = "hook") -> str:
    words = f"{command} --host {places.host.name}"
    if places.project:
        return f"sh -c '{_IF_INSTALLED} {words}'{ending}"
    return program.in_this_home(f"{_this_copy()} {words}{ending}")


def _this_copy() -> str:
    installed = program.installed_home()
    is_usual = installed and installed == program.users_home()
    return f'"$HOME/{program.LAUNCHER}"' if is_usual else shlex.join(program.invocation())


def _without_ours(entries: list[Any]) -> list[Any]:
    """The entries without our hooks. An entry is a hook, or a group of hooks."""
    kept = []
    for entry in entries:
        if not isinstance(entry, dict):
            kept.append(entry)
        elif isinstance(group := entry.get("hooks"), list) and group:
            kept += [entry | {"hooks": others}] if (others := _without_ours(group)) else []
        elif not _OURS.fullmatch(str(entry.get("command") or entry.get("bash"))):
            kept.append(entry)
    return kept
