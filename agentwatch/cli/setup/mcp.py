"""`mcp`."""

import sys

from agentwatch.cli.core.invocation import Invocation
from agentwatch.errors import Usage
from agentwatch.machine.state.home import Home
from agentwatch.update import extras


def serve(call: Invocation) -> None:
    extras.load_mcp()
    if sys.stdin is None or sys.stdin.isatty():
        raise Usage("An agent's host starts this server, and talks to it on stdin.", "Run: agentwatch setup --mcp")
    from agentwatch.cli.mcp_server.server import ToolServer

    ToolServer(Home.of_this_process(), call.console).run()
