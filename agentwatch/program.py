"""How this program was started, and how to start it again."""

import os
import shlex
import sys
from pathlib import Path

from agentwatch.errors import FileFailed, NoHome

SERVER_PACKAGES = (
    *("alembic", "httptools", "jinja2", "prometheus_client"),
    *("psycopg", "sqlalchemy", "starlette", "uvicorn"),
)
LAUNCHER = ".local/bin/agentwatch"  # Under the home folder.
BUILDS = ".local/share/agentwatch.builds"  # The same.
HOME_VARIABLE = "AGENTWATCH_HOME"
RUN_VARIABLE = "AGENTWATCH_RUN"  # Names the run that a ring started, so that what it read is known if it fails.


def home_folder() -> Path:
    """The folder under which all of agentwatch's files are."""
    typed = os.environ.get(HOME_VARIABLE, "").strip()
    try:
        return Path(typed or "~").expanduser().absolute()
    except RuntimeError:
        raise NoHome(f"There is no home folder for {typed or '~'}: HOME is not set, or the user is unknown.") from None


def home_variable() -> dict[str, str]:
    """AGENTWATCH_HOME if it is set, in a form that means the same in any folder and with any $HOME."""
    if not (typed := os.environ.get(HOME_VARIABLE, "").strip()):
        return {}
    try:
        return {HOME_VARIABLE: str(home_folder())}
    except (NoHome, OSError):  # The hint of that very error may name a command.
        return {HOME_VARIABLE: typed}


def users_home() -> Path | None:
    """$HOME, where other programs have their files whatever AGENTWATCH_HOME says."""
    try:
        return Path.home()
    except RuntimeError:
        return None


def installed_home() -> Path | None:
    """The home folder that has the running build. It need not be the one that has this command's state."""
    builds = Path(sys.argv[0]).parent.parent  # Not resolved, since a folder on the way may be a link.
    return builds.absolute().parents[2] if is_installed() and builds.match(BUILDS) else None


def current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise FileFailed("The current folder was deleted.", "Change to a folder that exists, and try again.") from None


def is_installed() -> bool:
    """Whether an installed build's bootstrap started this process."""
    return Path(sys.argv[0]).name == "agentwatch.py"


def invocation() -> list[str]:
    """The words that run this program, whatever the PATH."""
    if home := installed_home():  # The launcher, since this build's own path goes away with an update.
        return [str(home / LAUNCHER)]
    script = Path(sys.argv[0])
    return [str(script.absolute())] if script.name == "agentwatch" else [sys.executable, "-m", "agentwatch"]


def in_this_home(line: str) -> str:
    """The shell line, with AGENTWATCH_HOME before it if that is set."""
    return "".join(f"{name}={shlex.quote(value)} " for name, value in home_variable().items()) + line


def command_line(*words: object, agent: str | None = None) -> str:
    """A command of this program that runs as it stands in any shell, whatever its PATH, its home and its agent."""
    line = shlex.join([*invocation(), *map(str, words)])
    return in_this_home(f"AGENTWATCH_AGENT={shlex.quote(agent)} {line}" if agent else line)


def with_password(line: str) -> str:
    """A line for a person's terminal: it asks for a password, and pipes it to the command."""
    return f"""(printf 'Password: ' >&2; read -rs P; echo >&2; printf %s "$P") | {line}"""


def elsewhere(*words: object) -> str:
    """A command for another machine, which is taken to be installed as this one is, but in its own $HOME."""
    run = f"~/{LAUNCHER}" if is_installed() else shlex.join(invocation())
    return f"{run} {shlex.join(map(str, words))}"
