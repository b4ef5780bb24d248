"""The protocol on stdin and stdout. Each call has a thread, which lives until its result is written or dropped."""

import asyncio
import io
import json
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import closing, suppress
from typing import Any

import anyio
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from agentwatch import errors, file_errors, limits
from agentwatch.cli.core import crashes
from agentwatch.cli.core.console import Console, json_line
from agentwatch.cli.mcp_server import advice, results
from agentwatch.cli.mcp_server.call import CallMailbox, CallReporter, PagesShown
from agentwatch.cli.mcp_server.callers import Callers
from agentwatch.cli.mcp_server.tools import INSTRUCTIONS, REGISTER, Tools
from agentwatch.machine.net.client import Connection
from agentwatch.machine.state.home import Home
from agentwatch.times import SECOND, system_clock
from agentwatch.version import VERSION
from agentwatch.wire.encoding import Json

Context = ServerRequestContext[Any]


class _Call(CallReporter):
    def __init__(self) -> None:
        super().__init__()
        self.result: Future[types.CallToolResult] = Future()
        self.done: Future[None] = Future()  # Its thread has nothing left to record.
        self.is_ending = False  # From just before its result is written, or from when it is cancelled.


class _Output(io.StringIO):
    """Hands each message on when the SDK flushes it."""

    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__()
        self._write = write

    def flush(self) -> None:
        if line := self.getvalue():
            self.seek(self.truncate(0))
            self._write(line)


class ToolServer:
    def __init__(self, home: Home, console: Console) -> None:
        self._home, self._console = home, console
        self._callers, self._connection = Callers(home), Connection()
        self._calls: dict[object, _Call] = {}  # By the id of the request.
        self._pages: PagesShown = {}
        self._over: Future[None] = Future()

    def run(self) -> None:
        """Serve until stdin closes or stdout fails. Calls in hand are left as a killed command is, which is safe."""
        threading.Thread(target=self._loop, daemon=True).start()
        try:
            self._over.result()
        finally:
            wait([call.done for call in list(self._calls.values()) if call.is_written])

    def _loop(self) -> None:
        try:
            anyio.run(self._serve)
        except Exception as error:
            self._end(error)

    async def _serve(self) -> None:
        server = Server(
            "agentwatch", version=VERSION, instructions=INSTRUCTIONS, on_list_tools=self._list, on_call_tool=self._call
        )
        async with stdio_server(stdout=anyio.wrap_file(_Output(self._write))) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
        self._end(None)

    def _end(self, error: Exception | None) -> None:
        with suppress(InvalidStateError):
            self._over.set_exception(error) if error else self._over.set_result(None)

    async def _list(self, context: Context, _: object) -> types.ListToolsResult:
        tools = Tools(CallMailbox(self._home, self._connection, CallReporter(), self._pages), self._callers)
        return types.ListToolsResult(tools=tools.described(with_agent=not self._callers.are_told_apart(_host(context))))

    async def _call(self, context: Context, request: types.CallToolRequestParams) -> types.CallToolResult:
        earlier = [call.done for call in list(self._calls.values()) if call.is_ending]
        self._calls[context.request_id] = call = _Call()
        threading.Thread(target=self._work, args=(call, context, request, earlier), daemon=True).start()
        try:
            return await asyncio.wrap_future(call.result)
        except asyncio.CancelledError:
            call.is_ending = True
            call.ended.set()
            raise

    def _work(
        self, call: _Call, context: Context, request: types.CallToolRequestParams, earlier: list[Future[None]]
    ) -> None:
        try:
            # Or it could find mail unread that the agent has just read, or send again what a cancelled call is sending.
            wait(earlier, call.deadline.left / SECOND)
            if call.ended.is_set():
                return
            arguments = {name: value for name, value in (request.arguments or {}).items() if value is not None}
            home = self._callers.home_of(_host(context), context.meta or {})
            if request.name != REGISTER:
                home = self._callers.named(_host(context), home, arguments.pop("agent", None))
            with closing(CallMailbox(home, self._connection, call, self._pages)) as box:
                _answer(call, Tools(box, self._callers).call(request.name, arguments))
                call.ended.wait(limits.RESULT_WAIT / SECOND)
                if call.is_written:
                    box.confirm()
        except Exception as exception:
            error = _explained(exception)
            if call.is_written:
                logging.getLogger("agentwatch").warning("agentwatch: what was shown stays unread. %s", error.message)
            _answer(call, {"error": advice.failure(error)})
        finally:
            if self._calls.get(context.request_id) is call:
                del self._calls[context.request_id]
            call.done.set_result(None)

    def _write(self, line: str) -> None:
        message = json.loads(line)
        call = self._calls.get(message.get("id")) or _Call()
        call.is_ending = True
        try:
            self._console.raw(line)
            call.is_written = "result" in message
        except errors.OutputFailed as error:
            self._end(error)
        finally:
            call.ended.set()


def _host(context: Context) -> str:
    introduction = context.session.client_params
    return introduction.client_info.name if introduction else ""


def _answer(call: _Call, result: Json) -> None:
    text = json_line(result | results.present({"notes": advice.notes(call.notes)}))
    with suppress(InvalidStateError):  # It was cancelled, or has its answer.
        call.result.set_result(types.CallToolResult(content=[types.TextContent(text=text)], is_error="error" in result))


def _explained(exception: Exception) -> errors.AgentwatchError:
    if isinstance(exception, errors.AgentwatchError):
        return exception
    if isinstance(exception, OSError):
        return file_errors.explain(exception)
    crashes.report(exception, None, system_clock)
    return crashes.explain(exception)
