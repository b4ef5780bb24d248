"""Where a host keeps its settings: in the user's home, or in a project."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from agentwatch import program
from agentwatch.errors import NoHome
from agentwatch.hooks.hosts import CLAUDE, CODEX, COPILOT, CURSOR, GEMINI, Host

_FOLDER_VARIABLES = {CLAUDE.name: "CLAUDE_CONFIG_DIR", CODEX.name: "CODEX_HOME", COPILOT.name: "COPILOT_HOME"}


class Places(NamedTuple):
    host: Host
    project: Path | None  # None for the user's own settings.
    environ: Mapping[str, str]

    @property
    def root(self) -> Path:
        if root := self.project or program.users_home():
            return root
        raise NoHome(f"{self.host.name} has its settings under $HOME, which is not set.", "Set HOME, or add --project.")

    @property
    def folder(self) -> Path:
        name = f".{self.host.name}"
        if self.project:
            return self.project / (".github" if self.host == COPILOT else name)
        if self.host == GEMINI and (root := self.environ.get("GEMINI_CLI_HOME")):
            return Path(root) / name
        return self._moved_folder or self.root / name

    @property
    def hooks(self) -> Path:
        if self.host == COPILOT:
            return self.folder / "hooks/agentwatch.json"
        return self.folder / ("settings.json" if self.host in (CLAUDE, GEMINI) else "hooks.json")

    @property
    def skill(self) -> Path:
        """All hosts but Claude Code share one folder of skills."""
        return (self.folder if self.host == CLAUDE else self.root / ".agents") / "skills/agentwatch/SKILL.md"

    @property
    def sandbox(self) -> Path | None:
        """None for a host whose sandbox we leave alone."""
        name = {CLAUDE.name: "settings.json", CODEX.name: "config.toml", CURSOR.name: "sandbox.json"}.get(
            self.host.name
        )
        return self.folder / name if name else None

    @property
    def mcp(self) -> Path:
        if self.host == CLAUDE:
            return self.project / ".mcp.json" if self.project else (self._moved_folder or self.root) / ".claude.json"
        if self.host == COPILOT and not self.project:
            return self.folder / "mcp-config.json"
        return self.folder / {CODEX.name: "config.toml", GEMINI.name: "settings.json"}.get(self.host.name, "mcp.json")

    @property
    def has_folder(self) -> bool:
        try:
            return (self.hooks.parent if self.project else self.folder).is_dir()  # Any project may have `.github`.
        except NoHome:
            return False

    @property
    def is_host_installed(self) -> bool:
        """A host makes its folder when it first runs, which on a new machine it has not."""
        names = (self.host.name, "cursor-agent") if self.host == CURSOR else (self.host.name,)
        is_on_path = any(shutil.which(name, path=self.environ.get("PATH", "")) for name in names)
        return is_on_path or self.has_folder or self._replace(project=None).has_folder

    @property
    def _moved_folder(self) -> Path | None:
        folder = self.environ.get(_FOLDER_VARIABLES.get(self.host.name, ""))
        return Path(folder).absolute() if folder else None
