"""The real hosts, each in a pane of a tmux server of the test's own, as a person would run them."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tests.support.shell import PROGRAM, REPOSITORY, need, until

INSTALLED = REPOSITORY / ".venv/hosts/node_modules/.bin"

CLAUDE = ("claude", "--permission-mode", "default", "--allowedTools", "Bash", "mcp__agentwatch")
CODEX = ("codex", "exec", "--dangerously-bypass-hook-trust", "Go.")  # With no terminal, nobody can trust a hook.
COPILOT = ("copilot", "--allow-all-tools", "--allow-all-paths", "-p", "Go.")
GEMINI = ("gemini", "--yolo", "--model", "gemini-2.5-pro", "-p", "Go.")

_CODEX_SETTINGS = """\
# The user's own.
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
wire_api = "responses"

[projects."{project}"]
trust_level = "trusted"
"""


class Desk:
    """A machine's user, who has the hosts installed and signed in, and a project to work on."""

    def __init__(self, machine, model, folder):
        self.machine, self.model, self.project = machine, model, folder / "project"
        self._temporary = tempfile.mkdtemp()  # Short enough for the paths of sockets.
        subprocess.run([need("git"), "init", "--quiet", self.project], check=True)
        machine.env.pop("CURSOR_CONVERSATION_ID", None)
        machine.env |= {
            "PATH": f"{INSTALLED}:{Path(need('node')).parent}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "TMPDIR": self._temporary,
            "ANTHROPIC_BASE_URL": model.url,
            "ANTHROPIC_AUTH_TOKEN": "made-up",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "COPILOT_OFFLINE": "true",
            "COPILOT_PROVIDER_BASE_URL": model.url,
            "COPILOT_PROVIDER_TYPE": "anthropic",
            "COPILOT_PROVIDER_API_KEY": "made-up",
            "COPILOT_MODEL": "scripted",
            "GEMINI_API_KEY": "made-up",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "GOOGLE_GEMINI_BASE_URL": model.url,
        }
        machine.env.setdefault("TMUX_TMPDIR", self._temporary)
        trusted = {str(self.project): {"hasTrustDialogAccepted": True}}
        self.write(".claude.json", json.dumps({"hasCompletedOnboarding": True, "projects": trusted}))
        self.write(".claude/settings.json", json.dumps({"sandbox": {"enabled": True}}))
        self.write(".codex/config.toml", _CODEX_SETTINGS.format(url=model.url, project=self.project))
        self.write(".gemini/settings.json", json.dumps({"security": {"auth": {"selectedType": "gemini-api-key"}}}))

    def write(self, name, text):
        (self.machine.home / name).parent.mkdir(exist_ok=True)
        (self.machine.home / name).write_text(text)

    def tmux(self, *words):
        return subprocess.run([need("tmux"), *words], env=self.machine.env, capture_output=True, text=True).stdout

    def open(self, name, *command):
        self.tmux("new-session", "-d", "-s", name, "-x", "200", "-y", "50", "-c", self.project, "env", *command)
        return Pane(self, name)

    def run_once(self, *command, **env):
        """Start a host without a terminal, as a script does."""
        return self.machine.launch(["env", "-C", self.project, *command], stdin=subprocess.DEVNULL, **env)

    def waiters(self):
        listing = subprocess.check_output([need("ps"), "-Aww", "-o", "args="], text=True).splitlines()
        return [
            line
            for line in listing
            if line.endswith((f"{PROGRAM} waiter --host claude", f"{PROGRAM} waiter --host codex"))
        ]

    def close(self):
        for name in self.tmux("list-sessions", "-F", "#{session_name}").split():
            print(Pane(self, name).screen)  # noqa: T201 (pytest shows it if the test has failed)
        self.tmux("kill-server")
        for record in self.machine.home.glob(".codex/app-server-daemon/*.pid"):
            with suppress(ProcessLookupError):
                os.kill(json.loads(record.read_text())["pid"], signal.SIGKILL)
        shutil.rmtree(self._temporary, ignore_errors=True)


class Pane:
    def __init__(self, desk, name):
        self._desk, self._name = desk, name

    @property
    def screen(self):
        return self._desk.tmux("capture-pane", "-pt", self._name)

    @property
    def pid(self):
        return int(self._desk.tmux("display", "-pt", self._name, "#{pane_pid}"))

    @property
    def variables(self):
        """Those that tmux gives a command in the pane."""
        server, id = self._desk.tmux("display", "-pt", self._name, "#{socket_path},#{pid},0 #{pane_id}").split()
        return {"TMUX": server, "TMUX_PANE": id}

    def shows(self, text):
        until(lambda: text in self.screen)
        return self

    def press(self, key):
        self._desk.tmux("send-keys", "-t", self._name, key)

    def enter(self, text, is_taken):
        """A host drops an Enter while it starts, and Codex takes one that follows the text at once for part of it."""
        until(lambda: re.search("[❯›]", self.screen))  # noqa: RUF001
        self._desk.tmux("send-keys", "-t", self._name, "-l", text)
        self.shows(text)
        until(lambda: is_taken() or time.sleep(0.5) or is_taken() or self.press("Enter"))

    def prompt(self, text="Go on."):
        self.enter(text, self._desk.model.turns.qsize)
        return self._desk.model.next()

    def trust_hooks(self):
        """Answer the question that Codex asks at its first start after `setup`."""
        self.shows("Trust all and continue")
        until(lambda: self.press("Down") or "› 2." in self.screen)  # noqa: RUF001
        self.press("Enter")
        until(lambda: "Trust all" not in self.screen)
        return self
