"""Uploading the attachments of queued mail, in a thread of its own and without the lock."""

from agentwatch.gateway.station import Station
from agentwatch.machine.attachments import uploads
from agentwatch.machine.store import outbox


def step(station: Station) -> None:
    if not (station.is_connected and any(station.home.spool.glob("*"))):
        return
    with station.visit() as machine:
        waiting, client = outbox.waiting_uploads(machine.store), station.connection.client(machine)
    for upload in waiting:
        if ended := uploads.push(station.home, client, upload, wait=False):
            with station.visit() as machine:  # The write wakes the thread that posts the mail.
                uploads.record(machine, [ended])
