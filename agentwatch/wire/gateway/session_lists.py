"""The facts about a session that another machine may see. Prompts and goals are left out on purpose."""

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
