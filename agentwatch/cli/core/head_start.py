"""Loading the certificates while a command is still being imported."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from agentwatch.errors import AgentwatchError
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.settings import Settings

if TYPE_CHECKING:
    from agentwatch.machine.net.transport import Connect


def connect() -> "Connect | None":
    """For a command that will probably make an exchange. None if it needs no certificates."""
    with suppress(AgentwatchError, OSError):  # The command finds that out in its turn.
        settings = Settings.read(Home.of_this_process())
        if settings and settings.provisioner.startswith("https:"):
            from agentwatch import trust

            loading = trust.Loading()
            from agentwatch.machine.net.transport import HttpTransport

            return partial(HttpTransport, certificates=loading)
    return None
