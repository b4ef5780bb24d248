"""What the routes and the background work of one process share."""

from typing import NamedTuple

from agentwatch.provisioner.caller import Caller
from agentwatch.provisioner.storage.writer import Writer
from agentwatch.provisioner.vault import Vault
from agentwatch.release.shelf import Shelf
from agentwatch.times import Clock


class Parts(NamedTuple):
    writer: Writer
    vault: Vault
    shelf: Shelf
    caller: Caller
    clock: Clock
