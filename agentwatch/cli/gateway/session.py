"""The `session` commands that change a tunnel machine's own sessions."""

from collections.abc import Callable

from agentwatch import errors
from agentwatch.cli.core.console import counted
from agentwatch.cli.core.run import NAME_THE_SESSION, Run
from agentwatch.gateway import sessions
from agentwatch.gateway.users import Users
from agentwatch.machine.machine import Machine
from agentwatch.machine.mail import reading
from agentwatch.machine.state.sessions import Pane, Session
from agentwatch.machine.tunnel import tmux
from agentwatch.times import SECOND

_LATER = "The provisioner learns of this later."


def start(run: Run) -> None:
    name = run.args.name
    with run.visit() as machine:
        session = sessions.start(machine, name, _user(run, machine), run.args.command)
    sessions.confirm_started(run.home, session)
    _change(run, lambda machine: sessions.resume(machine, name), f"is started. To see it: tmux attach -t {name}")


def adopt(run: Run) -> None:
    pane = Pane.of(run.environ)
    _change(run, lambda machine: sessions.adopt(machine, run.args.name, _user(run, machine), pane), "is this pane.")


def hibernate(run: Run) -> None:
    args, eta = run.args, -(-(run.args.eta or 0) // SECOND)
    news = "hibernates. Mail runs its wake command, until it is started or resumed."
    _change(run, lambda machine: sessions.hibernate(machine, args.name, args.command, eta), news)


def resume(run: Run) -> None:
    _change(run, lambda machine: sessions.resume(machine, run.args.name), "is awake.")


def wake(run: Run) -> None:
    def switch(machine: Machine) -> Session:
        found = None if run.args.name else machine.sessions.find(run.environ)
        if not (run.args.name or found):
            raise errors.NoAgent(NAME_THE_SESSION, "Name the session after on or off.")
        return sessions.set_wake(machine, found.name if found else run.args.name, is_off=not run.args.switch)

    _change(
        run, switch, "is woken by mail." if run.args.switch else "is not woken: nothing is typed or run for its mail."
    )


def stop(run: Run) -> None:
    with run.visit() as machine:
        session = sessions.stop(machine, run.args.name)
        run.sync(machine)
        unread = reading.count_unread(machine, session.name)
    run.tell_outage(_LATER)
    kept = f" The store keeps its {counted(unread, 'unread message')}." if unread else ""
    pane = " Its pane stays open." if session.is_adopted else ""
    try:
        record = {"name": session.name, "unread": unread, "synced": run.synced}
        run.console.show(record, [f"{session.name} is stopped.{pane}{kept}"])
    finally:
        if not session.is_adopted:
            tmux.close(session.pane)


def _user(run: Run, machine: Machine) -> str:
    """A session that starts again keeps its user, and one that another starts gets that one's."""
    starter = machine.sessions.in_pane(Pane.of(run.environ))
    known = starter.user if starter and not machine.sessions.get(run.args.name) else machine.users.get(run.args.name)
    return Users(run.home.users).choose(run.args.user or known)


def _change(run: Run, change: Callable[[Machine], Session], news: str) -> None:
    with run.visit() as machine:
        session = change(machine)
        run.sync(machine)
        address = f"{machine.name}/{session.name}"
    run.tell_outage(_LATER)
    if not run.has_gateway:
        run.console.note("The gateway is not running, so no mail wakes a session. agentwatch restart starts it.")
    record = {"name": session.name, "user": session.user, "address": address, "wake": not session.wake_is_off}
    run.console.show(record | {"hibernating": bool(session.hibernation), "synced": run.synced}, [f"{address} {news}"])
