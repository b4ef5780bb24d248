"""What the routes and the background work of one process share."""

from typing import NamedTuple

from agentwatch.provisioner.admin import withdrawals
from agentwatch.provisioner.core import audit
from agentwatch.provisioner.core.paths import DataPaths
from agentwatch.provisioner.core.vault import Vault
from agentwatch.provisioner.storage.writer import Writer
from agentwatch.provisioner.webhooks.client import WebhookClient
from agentwatch.release.shelf import Shelf
from agentwatch.times import Clock


class ServiceContext(NamedTuple):
    writer: Writer
    vault: Vault
    shelf: Shelf
    webhook_client: WebhookClient
    clock: Clock
    paths: DataPaths

    async def sync_withdrawals(self) -> None:
        folder, by = self.paths.folder, audit.operator(self.clock(), "an earlier withdrawal")
        if not await self.writer.read(lambda db: withdrawals.are_in_sync(db, folder)):
            await self.writer.write(lambda db: withdrawals.sync(db, folder, by))
