"""Putting our hook into a host's file, and taking it out. All else in the file stays."""

import json
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentwatch import files, limits, program
from agentwatch.errors import Damaged, NoHome
from agentwatch.hooks.hosts import CURSOR, Host
from agentwatch.times import SECOND

_OURS = re.compile(r"agentwatch['\"]? hook( |$)")
_INDENT = re.compile(r"^([ \t]+)\"", re.MULTILINE)

Entry = dict[str, Any]


def path_of(host: Host, project: Path | None, environ: Mapping[str, str]) -> Path | None:
    """The project's file, or else the user's. A user with no $HOME has none."""
    if project is None and (folder := environ.get(host.folder_variable)):
        return Path(folder) / Path(host.file).name
    root = project or program.users_home()
    return root / host.file if root else None


def is_here(host: Host, project: Path | None, environ: Mapping[str, str]) -> bool:
    path = path_of(host, project, environ)
    return path is not None and path.parent.is_dir()


class HostFile:
    def __init__(self, host: Host, project: Path | None, environ: Mapping[str, str]) -> None:
        path = path_of(host, project, environ)
        if path is None:
            raise NoHome(f"{host.name} has its hooks under $HOME, which is not set.", "Set HOME, or add --project.")
        self._host, self._is_shared, self.path = host, project is not None, path
        self._text = self._read()
        self._settings = self._parse()

    @property
    def has_ours(self) -> bool:
        return any(_without_ours(entries) != entries for entries in self._lists())

    @property
    def is_current(self) -> bool:
        return all(self._entry() in entries for entries in self._lists())

    def install(self) -> bool:
        """Return whether the file changed."""
        entry = self._entry()
        if self._host == CURSOR:
            self._settings.setdefault("version", 1)
        events = self._settings.setdefault("hooks", {})
        for event in self._host.events:
            entries = events.get(event, [])
            others = _without_ours(entries)
            if entry not in entries or len(entries) != len(others) + 1:  # Codex trusts a hook by its place.
                events[event] = [*others, entry]
        return self._save()

    def remove(self) -> bool:
        events = self._settings.get("hooks", {})
        for event, entries in list(events.items()):
            if isinstance(entries, list) and (others := _without_ours(entries)) != entries:
                events[event] = others
                if not others:
                    del events[event]
                if not events and self._host != CURSOR:
                    del self._settings["hooks"]
        return self._save()

    def _lists(self) -> list[list[Any]]:
        return [self._settings.get("hooks", {}).get(event, []) for event in self._host.events]

    def _entry(self) -> Entry:
        command = _command(self._host, is_shared=self._is_shared)
        hook: Entry = {"command": command, "timeout": limits.HOOK_TIMEOUT // SECOND}
        return hook if self._host == CURSOR else {"hooks": [{"type": "command"} | hook]}

    def _read(self) -> str:
        try:
            return files.decode(self.path.read_bytes())
        except FileNotFoundError:
            return ""
        except UnicodeDecodeError:
            raise self._unusable("it is not UTF-8") from None

    def _parse(self) -> Entry:
        try:
            settings = json.loads(self._text.strip() or "{}")
        except (ValueError, RecursionError) as error:
            raise self._unusable(f"it is not valid JSON ({error})") from None
        events = settings.get("hooks", {}) if isinstance(settings, dict) else None
        if not isinstance(events, dict) or not all(isinstance(events.get(e, []), list) for e in self._host.events):
            raise self._unusable('it is not an object whose "hooks" has a list for each event')
        assert isinstance(settings, dict)
        return settings

    def _save(self) -> bool:
        if self._settings == self._parse():
            return False
        indent = _INDENT.search(self._text)
        text = json.dumps(self._settings, indent=indent[1] if indent else 2, ensure_ascii=False) + "\n"
        real = self.path.resolve()  # It is often a link into a repository of dotfiles.
        with files.replacing(real) as draft:
            draft.write_text(text, "utf-8", "backslashreplace", newline="\r\n" if "\r\n" in self._text else "\n")
            if real.exists():
                draft.chmod(real.stat().st_mode)
        return True

    def _unusable(self, cause: str) -> Damaged:
        return Damaged(f"{self.path} cannot be used: {cause}.", "No file was changed. Mend it, or name another --host.")


def _command(host: Host, *, is_shared: bool) -> str:
    """The hook's shell line. A project's file may be shared, so it names no home. A missing program fails no turn."""
    run, installed = shlex.join(program.invocation()), program.installed_home()
    if installed and installed == program.users_home():
        run = f'"$HOME/{program.LAUNCHER}"'
    elif installed and is_shared:
        run = f'"${{{program.HOME_VARIABLE}:-$HOME}}/{program.LAUNCHER}"'
    line = f"{run} hook --host {host.name} || true"
    return line if is_shared else program.in_this_home(line)


def _without_ours(entries: list[Any]) -> list[Any]:
    """The entries without our hook. An entry is a hook, or a group of hooks."""
    kept = []
    for entry in entries:
        if not isinstance(entry, dict):
            kept.append(entry)
        elif isinstance(group := entry.get("hooks"), list) and group:
            kept += [entry | {"hooks": others}] if (others := _without_ours(group)) else []
        elif not _OURS.search(str(entry.get("command"))):
            kept.append(entry)
    return kept
