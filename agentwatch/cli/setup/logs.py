"""`logs`."""

from agentwatch.cli.core.console import row, with_rest
from agentwatch.cli.core.invocation import Invocation
from agentwatch.machine.state import events
from agentwatch.machine.state.clock import CorrectedClock
from agentwatch.machine.state.home import Home
from agentwatch.times import rfc3339
from agentwatch.wire.encoding import Json


def show(call: Invocation) -> None:
    """Print the event log. It takes no lock and opens no store, so it works when little else does."""
    home, since = Home.of_this_process(), call.args.since
    start = rfc3339(since(CorrectedClock(home.clock, call.clock)())) if since else ""
    found = [event for event in events.read(home) if str(event["time"]) >= start]
    shown = found[-call.args.limit :]
    more = len(found) - len(shown)
    call.console.show({"events": shown, "more": more}, with_rest(list(map(_line, shown)), more) or ["No events."])


def _line(event: Json) -> str:
    facts = (f"{name} {value}" for name, value in event.items() if name not in ("time", "event"))
    return row(event["time"], event["event"], *facts)
