"""The tunnel: a standing long poll, and an exchange whenever it ends."""

from agentwatch.deadlines import Deadline
from agentwatch.gateway.station import TUNNEL, Station
from agentwatch.machine.net.polling import Poller
from agentwatch.times import LAST_TIME
from agentwatch.wire.http.exchange import Position
from agentwatch.wire.http.listening import Listener
from agentwatch.wire.names import GATEWAY


def keep_open(station: Station) -> None:
    deadline = Deadline(LAST_TIME)
    poller, is_in_doubt = Poller(deadline), True
    polled_from = Position()
    while not station.stopping.is_set():
        with station.reporting(TUNNEL):
            if is_in_doubt:  # Find out without the lock, or each try on a dead network would hold up commands.
                with station.visit() as machine:
                    client, cursor = station.connection.client(machine), machine.cursor
                client.wait(cursor, Listener(GATEWAY), 0)
            with station.visit() as machine:
                if is_in_doubt or machine.position == polled_from:  # Otherwise another exchange has pulled the news.
                    station.sync(machine)
                client, polled_from = station.connection.client(machine), machine.position
        if not station.is_connected:
            is_in_doubt = True
            deadline.back_off()
            continue
        if is_in_doubt:
            station.nudge()  # What was held back can go now.
        is_in_doubt = True
        with station.reporting(TUNNEL):
            is_in_doubt = not poller.wait(client, polled_from, Listener(GATEWAY))
