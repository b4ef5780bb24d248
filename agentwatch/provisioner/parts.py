"""What the routes and the background work of one process share."""

from typing import NamedTuple

from agentwatch.provisioner import audit, withdrawals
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

    async def sync_withdrawals(self) -> None:
        folder, by = self.where.folder, audit.operator(self.clock(), "an earlier withdrawal")
        if not await self.writer.read(lambda db: withdrawals.are_in_step(db, folder)):
            await self.writer.write(lambda db: withdrawals.bring_in_step(db, folder, by))
