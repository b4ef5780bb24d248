"""How this program was started, and how to start it again."""

import os
import shlex
import sys
from pathlib import Path

from agentwatch.errors import NoHome

SERVER_PACKAGES = ("alembic", "jinja2", "prometheus_client", "psycopg", "sqlalchemy", "starlette", "uvicorn")
LAUNCHER = ".local/bin/agentwatch"  # Under the home folder.
HOME_VARIABLE = "AGENTWATCH_HOME"


def home_folder() -> Path:
    """The folder under which all of agentwatch's files are."""
    typed = os.environ.get(HOME_VARIABLE, "").strip()
    try:
        return Path(typed or "~").expanduser().absolute()
    except RuntimeError:
        raise NoHome(f"There is no home folder for {typed or '~'}: HOME is not set, or the user is unknown.") from None


def is_installed() -> bool:
    """Whether an installed build's bootstrap started this process."""
    return Path(sys.argv[0]).name == "agentwatch.py"


def invocation() -> list[str]:
    """The words that run this program, whatever the PATH."""
    if is_installed():  # The launcher, since this build's own path goes away with an update.
        return [str(home_folder() / LAUNCHER)]
    script = Path(sys.argv[0]).absolute()
    return [str(script)] if script.name == "agentwatch" else [sys.executable, "-m", "agentwatch"]


def command_line(*words: object, agent: str | None = None) -> str:
    """A command of this program that runs as it stands in any shell, whatever its PATH and its agent."""
    line = shlex.join([*invocation(), *map(str, words)])
    return f"AGENTWATCH_AGENT={agent} {line}" if agent else line


def elsewhere(*words: object) -> str:
    """The same for another machine, which is taken to be installed as this one is."""
    return f"~/{LAUNCHER} {shlex.join(map(str, words))}" if is_installed() else command_line(*words)
