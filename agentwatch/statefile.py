"""Small JSON state files. One that cannot be read is named and left alone, never reset."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from agentwatch import files
from agentwatch.errors import Damaged, Malformed, Usage
from agentwatch.wire.encoding import Json
from agentwatch.wire.fields import Fields

T = TypeVar("T")


def read(path: Path, parse: Callable[[Fields], T], if_moved: str) -> T | None:
    """Parse the file, or return None if there is none. `if_moved` says what follows from moving a damaged one away."""
    try:
        return parse(Fields.parse(files.read_state(path)))
    except FileNotFoundError:
        return None
    except (Malformed, Usage, UnicodeDecodeError, IsADirectoryError) as error:
        cause = error.message.rstrip(".") if isinstance(error, Malformed | Usage) else "it is not a text file"
        raise Damaged(
            f"{path} is damaged: {cause}.", f"Restore it from a backup, or move it away: {if_moved}."
        ) from error


def write(path: Path, state: Json) -> None:
    files.write_private(path, json.dumps(state, indent=2).encode() + b"\n")
