"""What `setup` and `hooks` do to one host. All of its files are read and edited in memory before any is written."""

from contextlib import suppress
from pathlib import Path

from agentwatch import files, program
from agentwatch.errors import Damaged
from agentwatch.hooks.hosts import CODEX, HOSTS
from agentwatch.machine.state.home import Home
from agentwatch.setup import hook_entries, mcp_entries, sandbox
from agentwatch.setup.additions import Addition, Record
from agentwatch.setup.places import Places
from agentwatch.setup.settings_file import SettingsFile

SKILL = Path(__file__).with_name("SKILL.md")

_OUR_SKILL = "# agentwatch mail:"  # How its heading starts, in every version.
_USUAL_PLACE = f"If `agentwatch` is not on your PATH, run `~/{program.LAUNCHER}`."
_NO_DAEMON = Addition(("features", "daemon_auto_start"), False)


class Plan:
    def __init__(self, places: Places) -> None:
        self.places = places
        self.allowed: list[str] = []
        self.notes: list[str] = []
        self._settings: dict[Path, SettingsFile] = {}
        self._skill: str | None = None  # Its new text, if it changes.
        self._record: Record | None = None
        self._folders: list[Path] = []

    def add_hooks(self) -> None:
        hook_entries.install(file := self._file(self.places.hooks), self.places)
        if file.get("disableAllHooks"):
            self.notes.append(f"No hook runs while disableAllHooks is set in {file.path}.")

    def remove_hooks(self) -> None:
        hook_entries.remove(self._file(self.places.hooks))

    @property
    def is_another_copys(self) -> bool:
        return not self.places.project and hook_entries.run_another_copy(self._file(self.places.hooks))

    def add_skill(self) -> None:
        present, text = self._present_skill(), SKILL.read_text(encoding="utf-8")
        if not self.places.project and (program.home_variable() or program.installed_home() != program.users_home()):
            text = text.replace(_USUAL_PLACE, f"Run `agentwatch` as `{program.command_line()}`.")
        if present and _OUR_SKILL not in present:
            self.notes.append(f"{self.places.skill} is someone else's skill, and was left alone.")
        elif present != text:
            self._skill = text

    def remove_skill(self) -> None:
        """Keep it while another host that shares it is set up, or may be."""
        others = (self.places._replace(host=host) for host in HOSTS.values() if host != self.places.host)
        sharing = (each for each in others if each.skill == self.places.skill)
        with suppress(Damaged):
            if _OUR_SKILL in self._present_skill() and not any(map(has_hooks, sharing)):
                self._skill = ""

    def allow_in_sandbox(self, home: Home) -> None:
        if self.places.sandbox is None:
            return
        if self.places.project and home.root != program.users_home():
            self.notes.append("A project's sandbox settings cannot name AGENTWATCH_HOME. Run this without --project.")
            return
        file, self._record = self._file(self.places.sandbox), Record(home.setup)
        additions, self.allowed, notes = sandbox.needs(file, self.places, home, self._record)
        if self.places.host == CODEX and home.is_tunnel:
            additions.append(_NO_DAEMON)
            notes.append("Codex no longer starts its shared daemon, in which sessions cannot be told apart.")
        self._record.apply(file, additions)
        self.notes += notes
        self._folders = sandbox.folders(home)  # A sandbox can only allow a folder that exists.

    def undo_sandbox(self, home: Home) -> None:
        if self.places.sandbox:
            self._record = Record(home.setup)
            self._record.apply(file := self._file(self.places.sandbox), [])
            if "state/agentwatch" in str(file.data):
                self.notes.append(
                    f"{file.path} has sandbox settings for agentwatch that were not added here. They stay."
                )

    def add_mcp(self) -> None:
        if mcp_entries.is_anothers(file := self._file(self.places.mcp), self.places):
            self.notes.append(f"{file.path} has another server named agentwatch. Rename it, and run this again.")
        else:
            mcp_entries.install(file, self.places)
            self.notes += ["Its mail tools need no approval."] * (self.places.host == CODEX)

    def remove_mcp(self) -> None:
        if not mcp_entries.is_anothers(file := self._file(self.places.mcp), self.places):
            mcp_entries.remove(file, self.places)

    def changes(self) -> dict[Path, str]:
        """The new text of each file that changes. One with no text is deleted."""
        texts = {path: file.new_text() for path, file in self._settings.items()} | {self.places.skill: self._skill}
        return {path: text for path, text in texts.items() if text is not None}

    def carry_out(self) -> list[Path]:
        """Return the files that changed."""
        changes = self.changes()
        for file in (file for path, file in self._settings.items() if path in changes):
            file.require_writable()
        for folder in self._folders:
            files.make_private_folder(folder)
        if self._record and self._folders:  # First when adding and last when removing, so that a kill loses no entry.
            self._record.save()
        for path, text in changes.items():
            _write(path, text) if text else self._delete(path)
        if self._record:
            self._record.save()
        return list(changes)

    def _file(self, path: Path) -> SettingsFile:
        if path not in self._settings:
            self._settings[path] = SettingsFile(path)
        return self._settings[path]

    def _present_skill(self) -> str:
        path = self.places.skill
        return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""

    def _delete(self, path: Path) -> None:
        """And the folders that this leaves empty, except the one that shows that the host is installed."""
        path.unlink(missing_ok=True)
        kept = self.places.project or self.places.folder
        with suppress(OSError):
            for folder in path.parents:
                if folder in (kept, self.places.root):
                    break
                folder.rmdir()


def has_hooks(places: Places) -> bool:
    return hook_entries.has_ours(SettingsFile(places.hooks))


def outdated(places: Places) -> list[Path]:
    """Those of a host's files whose hooks or skill are not as this program would write them."""
    plan = Plan(places)
    plan.add_hooks()
    if places.skill.exists():
        plan.add_skill()
    return list(plan.changes())


def _write(path: Path, text: str) -> None:
    real = path.resolve()  # It is often a link into a repository of dotfiles.
    with files.replacing(real) as draft:
        draft.write_bytes(text.encode(errors="backslashreplace"))
        if real.exists():
            draft.chmod(real.stat().st_mode)
