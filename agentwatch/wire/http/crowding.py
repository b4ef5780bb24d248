"""Describes a box that is full or nearly so, for both `doctor` and the operator."""

from typing import NamedTuple

from agentwatch import limits
from agentwatch.times import in_words
from agentwatch.wire.encoding import Json
from agentwatch.wire.fields import WORD, Fields
from agentwatch.wire.names import MACHINE


class Crowding(NamedTuple):
    sender: str | None  # The machine that fills its half. None if the whole box is full.
    quota: str
    limit: int

    def to_json(self) -> Json:
        return self._asdict()

    @classmethod
    def from_json(cls, fields: Fields) -> "Crowding":
        return cls(fields.optional_text("sender", MACHINE), fields.text("quota", WORD), fields.number("limit"))

    def words(self, owner: str) -> str:
        box = f"The box of {owner} is full or nearly so"
        limit = f"({self.quota}: {self.limit:,})"
        if self.sender is None:
            return f"{box} {limit}, and then takes no mail."
        whose = "its own posts" if self.sender == owner else f"mail from {self.sender}"
        return f"{box} for {whose}, which may fill half {limit}."

    def fix(self, owner: str) -> str:
        command = f"agentwatch provisioner limits {self.quota}=N"
        raising = f"Entries leave after {in_words(limits.HOLD)}. The operator can raise it: {command}"
        return raising if self.sender in (None, owner) else f"Removing the link with it frees the room. {raising}"
