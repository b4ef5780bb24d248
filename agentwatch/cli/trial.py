"""What a new build must get through before it is switched in."""

import importlib
import importlib.util

from agentwatch.cli.spec import Need
from agentwatch.cli.table import COMMANDS

# Besides the handlers of the machine's commands. Above all, a build has to be able to update itself.
_MODULES = ("cli.main", "cli.help", "cli.update", "cli.self_update", "update.updater", "cli.listen", "cli.hooks")


def load_everything() -> None:
    """Import all that a machine uses, and use each compiled package. This also leaves their bytecode on disk."""
    needless = Need.NOTHING if importlib.util.find_spec("starlette") else Need.GATEWAY  # Only a gateway install has it.
    commands = (command for command in COMMANDS.values() if Need.HOME in command.needs and not needless & command.needs)
    handlers = {command.handler.partition(".")[0] for command in commands}
    for module in (*_MODULES, *(f"cli.{handler}" for handler in handlers)):
        importlib.import_module(f"agentwatch.{module}")

    import httpx

    from agentwatch.wire.keys import KEY_BYTES, SecretKeys
    from agentwatch.wire.manifests import ReleaseKey

    httpx.Client().close()
    SecretKeys(bytes(KEY_BYTES), bytes(KEY_BYTES)).sign("item", b"")
    ReleaseKey(bytes(KEY_BYTES)).sign(b"")
