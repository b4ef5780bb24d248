"""Running the stored calls: each at most once, only with its grant, and never after its deadline."""

from concurrent.futures import Future, ThreadPoolExecutor

from agentwatch import errors, limits, logs
from agentwatch.gateway import sessions
from agentwatch.gateway.boards import operations
from agentwatch.gateway.boards.bd import Bd, BoardLocks, Deadline
from agentwatch.gateway.boards.registry import Board, Boards
from agentwatch.gateway.station import Station
from agentwatch.machine.items import intake
from agentwatch.machine.links import given_grants
from agentwatch.machine.machine import Machine
from agentwatch.machine.store import stored_calls, watches
from agentwatch.machine.store.stored_calls import ReceivedCall
from agentwatch.machine.tunnel import calls
from agentwatch.times import SECOND
from agentwatch.wire import grants
from agentwatch.wire.encoding import Json
from agentwatch.wire.gateway.calls import PROJECTS, SESSIONS, Call, result_text
from agentwatch.wire.items import Draft, Item, Party
from agentwatch.wire.names import Address
from agentwatch.wire.routes import RESULT


class CallRunner:
    def __init__(self, station: Station, locks: BoardLocks) -> None:
        self._station, self._board_locks = station, locks
        self._workers = ThreadPoolExecutor(limits.CALLS_AT_ONCE)
        self._running: dict[str, Future[None]] = {}

    def start_new(self, machine: Machine) -> None:
        self._running = {id: future for id, future in self._running.items() if not future.done()}
        for received in calls.unanswered(machine.store, machine.clock()):
            item = received.item
            if item.route.id in self._running:
                continue
            if received.state == "started":
                _post(
                    machine, item, errors.OutcomeUnknown("The gateway has no result on record: it may have happened.")
                )
            else:
                self._running[item.route.id] = self._workers.submit(self._answer, received)

    def join(self) -> None:
        """Wait for the running calls. Those that have not begun stay in the store, for the next process."""
        self._workers.shutdown(cancel_futures=True)

    def _answer(self, received: ReceivedCall) -> None:
        """Run one call and post its result.

        If this fails, `start_new` finds the call again and checks if it was started.
        """
        try:
            outcome = self._outcome(received)
            with self._station.visit() as machine:
                _post(machine, received.item, outcome)
                self._station.flush(machine)
        except Exception as error:
            logs.failure("call", error)
            self._station.stopping.wait(limits.GATEWAY_ROUND / SECOND)

    def _outcome(self, received: ReceivedCall) -> Json | errors.AgentwatchError:
        call = Call.of(received.item)
        facts = {"by": str(received.item.route.sender), "operation": call.operation, "project": call.project[:64]}
        try:
            result = self._run(received, call)
        except errors.AgentwatchError as error:
            logs.info("call", **facts, error=error.code)
            return error
        logs.info("call", **facts, error=None)
        return result

    def _run(self, received: ReceivedCall, call: Call) -> Json:
        station, item = self._station, received.item
        if call.operation in (SESSIONS, PROJECTS):
            with station.visit() as machine:
                users = _givers(machine, item, call.grant)
                _start(machine, received, call)
                if call.operation == PROJECTS:
                    return _projects(machine, item, users)
                theirs = [session for session in machine.sessions if session.user in users]
            described = sessions.describe(station.home, theirs).values()
            return {"sessions": [listed._asdict() for listed in described if listed.state != sessions.EXITED]}

        with station.visit() as machine:
            board = _board(machine, item, call)
            deadline = Deadline(machine.clock, received.deadline)
        with self._board_locks.locked(board, deadline):
            with station.visit() as machine:
                _board(machine, item, call)  # Again, since a grant may have gone while the call waited.
                _start(machine, received, call)
            bd = Bd(board, operations.actor(item.route.sender), deadline)
            return operations.run(operations.Job(station, bd, item.route.sender, call))


def _start(machine: Machine, received: ReceivedCall, call: Call) -> None:
    if machine.clock() >= received.deadline:
        raise errors.Timeout("The call reached the gateway after its deadline. Nothing was done.", "Try again.")
    with machine.transaction():
        if not stored_calls.start(machine.store, received.item.route.id):
            raise errors.OutcomeUnknown("The call was started before: it may have happened.")
        if call.operation != SESSIONS:
            watches.note_call(machine.store, received.item.route.sender, machine.clock())


def _givers(machine: Machine, item: Item, grant: str) -> set[str | None]:
    if users := given_grants.granting_users(machine, _caller(item), grant):
        return users
    link = machine.links.get(item.route.link)
    raise _no_grant(Address(machine.name, (link and link.own_user) or ""), grant)


def _board(machine: Machine, item: Item, call: Call) -> Board:
    readers = _givers(machine, item, grants.BOARDS_READ)
    board = Boards(machine.home.boards).get(call.project)
    if board is None or board.user not in readers:
        hint = f"agentwatch board projects {machine.name} lists the boards."
        raise errors.UnknownBoard(f"The link reaches no board named {call.project[:64]}.", hint)
    if not call.is_known:
        raise errors.NotAllowed(f"This gateway does not know {call.operation}.", "It needs an update.")
    if board.user not in given_grants.granting_users(machine, _caller(item), call.grant):
        raise _no_grant(Address(machine.name, board.user), call.grant)
    if call.is_write and not item.route.sender.agent:
        raise errors.Usage("A write needs the name of its agent.")
    return board


def _projects(machine: Machine, item: Item, readers: set[str | None]) -> Json:
    writers = given_grants.granting_users(machine, _caller(item), grants.BOARDS_WRITE)
    reached = (board for board in Boards(machine.home.boards) if board.user in readers)
    return {"projects": [{"name": b.name, "access": "write" if b.user in writers else "read"} for b in reached]}


def _no_grant(whom: Address, grant: str) -> errors.NoGrant:
    lack = "has read access only" if grant == grants.BOARDS_WRITE else f"does not give {grants.in_words(grant)}"
    return errors.NoGrant(
        f"The link {lack}.", f"To ask its operator: agentwatch link request {whom} {grants.in_words(grant)}"
    )


def _caller(item: Item) -> Party:
    return Party(Address(item.route.sender.machine), item.sender_keys)


def _post(machine: Machine, call: Item, outcome: Json | errors.AgentwatchError) -> None:
    draft = Draft(RESULT, _caller(call), link=call.route.link, body={"call": call.route.id}, text=result_text(outcome))
    with machine.transaction():
        intake.post(machine, draft)
