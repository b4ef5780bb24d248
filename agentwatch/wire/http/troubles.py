"""A machine's report of its failed updates and crashes. It carries codes only, never an error's text."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from agentwatch.wire.encoding import Json
from agentwatch.wire.fields import BUILD_VERSION, WORD, Fields

CRASH = "crash"
ROLLED_BACK = "rolled_back"

# Why an update failed
SIGNATURE = "signature"
OLDER = "older"
EXPIRED = "expired"
FILES = "files"
TRIAL = "trial"

_COMMAND = re.compile(r"[a-z -]{1,40}")
_MOST = 4


class Trouble(NamedTuple):
    code: str
    version: str  # Of the build that crashed or was not taken.
    command: str | None = None  # The name of the one that crashed.


def to_json(troubles: Iterable[Trouble]) -> Json:
    return {"troubles": [trouble._asdict() for trouble in troubles] or None}


def all_in(fields: Fields) -> tuple[Trouble, ...]:
    return tuple(
        Trouble(each.text("code", WORD), each.text("version", BUILD_VERSION), each.optional_text("command", _COMMAND))
        for each in fields.children("troubles", _MOST)
    )
