"""Words a tunnel machine's wake forecast for the sender of a mail.

Only a code and a number leave that machine. The words are these, so it cannot put a sentence into a send's output.
"""

from agentwatch.times import rfc3339
from agentwatch.wire.http.exchange import Forecast, Wake

IDLE = "idle"
ATTENDED = "attended"
BUSY = "busy"
DRAFT = "draft"
UNHOOKED = "unhooked"
EXITED = "exited"
OFF = "off"
MERGED = "merged"
HIBERNATING = "hibernating"
WAKE_FAILED = "wake_failed"
WAKE_DECLINED = "wake_declined"

ASLEEP = Wake("delayed", "the machine's gateway is not connected; the mail waits for it")
_TOLD = Wake("ringing", "the session was given notice")

_WAKES = {
    IDLE: Wake("ringing", "the agent is idle; a notice is typed into its pane unless someone is using that"),
    ATTENDED: Wake("delayed", "someone is using the session's pane; a notice is typed once it is free"),
    DRAFT: Wake("delayed", "someone may have left a draft in the session's pane; a notice is typed once it is gone"),
    BUSY: Wake("delayed", "the agent is at work; its hook tells it after its next step"),
    UNHOOKED: Wake("none", "no hook has reported from the program in the pane, so nothing is typed there"),
    EXITED: Wake("none", "the session is not running; the mail waits for its next start"),
    OFF: Wake("declined", "the session's wake is off; the agent sees the mail when it next works"),
    MERGED: Wake("delayed", "the session is given notice at {time}"),
    HIBERNATING: Wake("ringing", "the session hibernates, and its wake command runs now{eta}"),
    WAKE_FAILED: Wake("failing", "the session's wake command failed; the next try is at {time}"),
    WAKE_DECLINED: Wake("declined", "the session's wake command declined; the next try is at {time}"),
}


def wake(forecast: Forecast, *, is_told: bool = False) -> Wake:
    """The forecast for one unread mail, which a notice or a wake command may have covered already."""
    if is_told and forecast.code not in (WAKE_FAILED, WAKE_DECLINED):
        return _TOLD
    state, detail = _WAKES.get(forecast.code, _WAKES[UNHOOKED])
    eta = f"; it takes about {forecast.number} s" if forecast.number else ""
    return Wake(state, detail.format(time=rfc3339(forecast.number), eta=eta))
