"""A session as another machine gets to see it. There is no room here for a prompt or a goal."""

from typing import NamedTuple

from agentwatch.wire.fields import WORD, Fields
from agentwatch.wire.names import AGENT


class Listed(NamedTuple):
    name: str
    agent: str | None  # The program that runs in it.
    state: str
    repo: str | None
    directory: str

    @classmethod
    def from_json(cls, f: Fields) -> "Listed":
        agent, repo = f.optional_text("agent"), f.optional_text("repo")
        return cls(f.text("name", AGENT), agent, f.text("state", WORD), repo, f.text("directory"))
