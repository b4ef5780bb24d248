"""What the routes and the background work of one process share."""

from typing import NamedTuple

from agentwatch.provisioner import withdrawals
from agentwatch.provisioner.caller import Caller
from agentwatch.provisioner.places import Places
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
    where: Places

    async def copy_withdrawals(self) -> None:
        if await self.writer.read(lambda db: withdrawals.is_copy_stale(db, self.where.withdrawals)):
            await self.writer.write(lambda db: withdrawals.write_copy(db, self.where.withdrawals))
