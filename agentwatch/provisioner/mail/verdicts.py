"""How the checks of a post say that it is not taken."""

from agentwatch.wire.http.exchange import Verdict
from agentwatch.wire.reasons import Reason


class NotTaken(Exception):
    def __init__(self, state: str, reason: Reason | str) -> None:
        self.verdict = Verdict(state, Reason(reason) if isinstance(reason, str) else reason)
