"""The shell script that starts a build.

Its ordinary start runs no program but Python. It looks for its home and its Python where they are now, and the next
update check writes down what it found.
"""

import re
import shlex
import sys
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from agentwatch import files, program
from agentwatch.update.layout import BOOTSTRAP, LAUNCHER, Layout
from agentwatch.update.records import Install

# A build's random name tells its home from any other. The installer inside it came under the release's signature.
_TEXT = r"""#!/bin/sh
# The launcher of agentwatch, written by its installer or updater.
for _home in "${{0%/.local/*}}" {root} "$AGENTWATCH_HOME" "$HOME"; do
  _build=$_home/{build}
  [ -f "$_build/{bootstrap}" ] && break
done
_python={python}
[ -x "$_python" ] && exec "$_python" -I -S "$_build/{bootstrap}" "$@"

for _python in {others}; do
  if "$_python" -I -S -c {fits} </dev/null >/dev/null 2>&1; then
    exec "$_python" -I -S "$_build/{bootstrap}" "$@"
  fi
done
quoted() {{ printf '%s\n' "$1" | command -p sed "s/'/'\\\\''/g; 1s/^/'/; \$s/\$/'/"; }}
echo "agentwatch: the Python that it was installed with is gone, and no other Python {minor} was found." >&2
echo "With any Python from 3.10 on the PATH, this command repairs it, and keeps keys, links and mail:" >&2
printf '  AGENTWATCH_HOME=%s UNSTABLE={is_unstable:d} bash %s %s\n' "$(quoted "$_home")" \
  "$(quoted "$_build/lib/agentwatch/release/install-agentwatch.sh")" {flags} >&2
exit 1
"""
# The build's compiled packages load in exactly those Pythons that name such files as this one does.
_FITS = f"import importlib.machinery as m, sqlite3, ssl; assert m.EXTENSION_SUFFIXES[0] == {EXTENSION_SUFFIXES[0]!r}"
_USUAL_FOLDERS = ('"$_home"/.local/bin', "/usr/local/bin", "/usr/bin", "/opt/homebrew/bin")  # For a bare PATH.


def this_python() -> Path:
    """The running Python's real path. A virtual environment's link to it may be deleted."""
    return Path(sys.executable).resolve()


def write(layout: Layout, build: Path, install: Install) -> None:
    """Write a build's launcher for the running Python, unless it is up to date."""
    path, text = build / LAUNCHER, _text(layout, build, install).encode(errors="surrogateescape")
    if not path.exists() or path.read_bytes() != text:
        with files.replacing(path) as draft:
            draft.write_bytes(text)
            draft.chmod(0o700)


def _text(layout: Layout, build: Path, install: Install) -> str:
    python, home, minor = this_python(), layout.root.resolve(), sysconfig.get_python_version()
    start, path = ('"$_home"/', python.relative_to(home)) if python.is_relative_to(home) else ("", python)
    # pyenv, uv and Homebrew have the patch version in a folder's name.
    patches = f"{minor}.*".join(map(shlex.quote, re.split(rf"{re.escape(minor)}\.\d\w*", str(path))))
    usual = (f"{folder}/python{minor}" for folder in _USUAL_FOLDERS)
    return _TEXT.format(
        root=shlex.quote(str(layout.root)),
        build=shlex.quote(f"{program.BUILDS}/{build.name}"),
        bootstrap=BOOTSTRAP,
        python=start + shlex.quote(str(path)),
        others=" ".join([start + patches, f"python{minor}", "python3", *usual]),
        fits=shlex.quote(_FITS),
        minor=minor,
        is_unstable=install.channel == "unstable",
        flags=shlex.quote(shlex.join([f"--{install.role}", "--provisioner", install.provisioner])),
    )
