"""`doorbell listen`."""

import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

from agentwatch import errors, processes, sockets
from agentwatch.cli.core import inputs
from agentwatch.cli.core.invocation import Invocation
from agentwatch.doorbell import kinds
from agentwatch.doorbell.listener import Listener, RingReceiver
from agentwatch.doorbell.runs import Runs
from agentwatch.machine.state.agents import HOST_VARIABLES
from agentwatch.program import invocation
from agentwatch.times import rfc3339


def listen(call: Invocation) -> None:
    agent, command, console = call.args.agent, call.args.command, call.console
    typed = inputs.read_secret(call.args.listener_secret_file, "--secret-file")
    try:
        secret = kinds.typed_secret(kinds.WEBHOOK, typed)
    except errors.Usage as error:
        file = call.args.listener_secret_file
        hint = f"Put the secret that was shown when the doorbell was set, and nothing else, in {file}."
        raise errors.Usage(error.message, hint) from None
    processes.find(command[0])  # Now, and not at the first ring.
    host, port = call.args.listen
    bound = sockets.listen(host, port)
    telling = threading.Lock()

    def tell(words: str) -> None:
        with telling:
            console.note(f"{rfc3339(call.clock())} {words}")
            console.flush_notes()

    # A run that kept the id of the chat that started the listener would pass for that chat.
    environ = {name: value for name, value in call.environ.items() if name not in HOST_VARIABLES}
    stdout = sys.stderr if console.as_json else sys.stdout

    def give_back(run: str, ids: Sequence[str]) -> None:
        """Make a failed run's mail unread. It starts a command, since an update may have replaced this build."""
        words = [*invocation(), "mail", "unread", "--failed-run", run, *ids]
        try:
            done = subprocess.run(words, env=environ, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        except OSError as error:
            return tell(f"cannot run {words[0]}: {error.strerror}")
        return tell(f"after a failed run: {' '.join((done.stdout + done.stderr).split())}")

    runs = Runs(command, environ | {"AGENTWATCH_AGENT": agent}, stdout.fileno(), tell, give_back)
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) != signal.SIG_IGN:  # As under nohup.
            signal.signal(stop, signal.default_int_handler)
    with (
        Listener(bound, RingReceiver(agent, secret, runs.add, call.clock), tell) as listener,
        suppress(KeyboardInterrupt),
    ):
        url = sockets.url_of("http", host, bound)
        console.show({"listening": url, "agent": agent}, [f"Listening for the rings of {agent} on {url}"])
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        runs.run_forever()
