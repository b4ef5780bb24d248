"""`teams.json`: the machine's teams. What it says only moves forward, so it may be ahead of the store.

Each token in it is sealed to the machine's key. So the home of a run with no disk holds no secret.
"""

from collections.abc import Iterator
from pathlib import Path

from agentwatch import statefile
from agentwatch.wire.encoding import Json, to_base64
from agentwatch.wire.fields import WORD, Fields
from agentwatch.wire.ids import FINGERPRINT, ID
from agentwatch.wire.keys import SecretKeys
from agentwatch.wire.teams.charters import Charter
from agentwatch.wire.teams.memberships import shared_name
from agentwatch.wire.teams.team import Joining, Team

_IF_MOVED = "the next command gets this machine's teams back from the provisioner"


class Teams:
    """Changes reach the file with `save`. A team that the machine has left stays, so that no replay brings it back."""

    def __init__(self, path: Path, keys: SecretKeys) -> None:
        self._path, self._keys = path, keys
        self._teams = {team.root: team for team in statefile.read(path, self._parse, _IF_MOVED) or ()}
        self._saved = dict(self._teams)

    def __iter__(self) -> Iterator[Team]:
        """The one joined last comes first."""
        return iter(sorted(self._teams.values(), key=lambda team: -team.joining.since))

    def __len__(self) -> int:
        return len(self._teams)

    def get(self, root: str | None) -> Team | None:
        return self._teams.get(root or "")

    def named(self, name: str) -> Team | None:
        return next((team for team in self if team.name == name), None)

    def origin(self, machine: str) -> Team | None:
        """The team whose shared token gave the machine its name."""
        return next((team for team in self if shared_name(team.name, self._keys.public) == machine), None)

    def put(self, team: Team) -> None:
        self._teams[team.root] = team

    def drop(self, team: Team) -> None:
        del self._teams[team.root]

    def save(self) -> None:
        if self._teams != self._saved:
            teams = [self._to_json(team) for team in self]
            statefile.write(self._path, {"key": self._keys.public.fingerprint, "teams": teams})
            self._saved = dict(self._teams)

    def _to_json(self, team: Team) -> Json:
        return {
            "team": team.name,
            "token": to_base64(team.joining.sealed(self._keys)),
            "charter": team.charter and to_base64(team.charter.signed),
            "endings": [{"token": id, "at": at} for id, at in team.endings.items()],
            "heard": team.heard,
            "left_at": team.left_at,
            "state": team.state,
        }

    def _parse(self, state: Fields) -> list[Team]:
        state.require("teams")
        if state.text("key", FINGERPRINT) != self._keys.public.fingerprint:  # A membership does not survive its key.
            return []
        return [
            Team(
                joining=Joining.unseal(each.blob("token"), self._keys),
                charter=Charter.parse(each.blob("charter")) if "charter" in each else None,
                endings={ending.text("token", ID): ending.number("at") for ending in each.children("endings")},
                heard=each.number("heard"),
                left_at=each.optional_number("left_at"),
                state=each.text("state", WORD),
            )
            for each in state.children("teams")
        ]
