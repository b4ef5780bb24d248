"""Machines that are no more than keys and a cursor, so that one process can be thousands."""

import asyncio
import json

from agentwatch.machine.teams import seating
from agentwatch.provisioner.core import audit
from agentwatch.provisioner.core.vault import Vault
from agentwatch.provisioner.machines import machines
from agentwatch.provisioner.webhooks import doorbell_config
from agentwatch.times import system_clock
from agentwatch.version import VERSION
from agentwatch.wire.encoding import to_json
from agentwatch.wire.http import requests
from agentwatch.wire.http.exchange import HELD, Cursor, ExchangeRequest, Post
from agentwatch.wire.items import seal
from agentwatch.wire.names import Address
from agentwatch.wire.teams.memberships import shared_name
from agentwatch.wire.teams.team import Joining, Team
from tests.benchmarks.connection import Connection
from tests.support.parties import Peer

KILOBYTE = "x" * 1000


class Member(Peer):
    def __init__(self, provisioner, name, keys=None):
        super().__init__(name, keys)
        self.connection, self._provisioner_id = Connection(provisioner.port, provisioner.trust), provisioner.id
        self.cursor = self.peer = self.link = None
        self.agents = ("sol", "manager")

    def sealed_mail(self):
        return seal(self.mail(self.peer, self.link, system_clock(), text=KILOBYTE), self.keys)

    def request(self, path, body):
        """Signed, as `Connection.send` takes it."""
        request = requests.Request("POST", path, to_json(body))
        return *request, requests.sign(request, self.keys, self._provisioner_id, system_clock())

    def asking(self, *items):
        ask = ExchangeRequest(VERSION, self.cursor, tuple(map(Post, items)), self.agents)
        return self.request("/v1/exchange", ask.to_json())

    def polling(self, milliseconds):
        cursor = self.cursor and self.cursor.to_json()
        return self.request("/v1/wait", {"cursor": cursor, "agent": "sol", "timeout": milliseconds})

    async def take_reply(self):
        self.note_reply(await self.connection.answer())

    def note_reply(self, body):
        reply = json.loads(body)
        assert not reply["rewound"]
        assert all(verdict["state"] == HELD for verdict in reply["verdicts"]), reply["verdicts"]
        if reply["entries"]:
            self.cursor = Cursor(reply["entries"][-1]["number"], reply["entries"][-1]["tag"])

    async def ask(self, request):
        await self.connection.send(*request)
        await self.take_reply()

    async def exchange(self, *items):
        await self.ask(self.asking(*items))

    async def join(self, token, profile=None):
        request = seating.request_of(Team(Joining(token, system_clock())), self.name, self.keys)
        await self.connection.send(*self.request("/v1/seat", request._replace(profile=profile).to_json()))
        await self.connection.answer()

    async def offer_to(self, peer):
        offer = self.offer(peer, system_clock())
        self.peer, self.link = peer, offer.route.id
        await self.exchange(seal(offer, self.keys))
        return offer


def registered(provisioner, prefix, count):
    members, by = [Member(provisioner, f"{prefix}-{number}") for number in range(count)], _operator()
    with provisioner.writing() as db:
        for member in members:
            machines.reserve(db, member.name, "mailbox", by)
            machines.give_key(db, member.name, member.keys.public, by.now)
    return members


def of_team(provisioner, token, number):
    """It has the name that the shared token gives it, and has yet to join."""
    member = Member(provisioner, f"member-{number}")
    member.name, member.agents = shared_name(token.team, member.keys.public), ("sol",)
    return member


async def senders(provisioner, peers, doorbell=None, each=1):
    """That many for each `peer`, in turn. They are linked with it, and its agent has a doorbell at any URL given."""
    found, recipients = registered(provisioner, "from", peers * each), registered(provisioner, "to", peers)
    if doorbell:
        give_doorbells(provisioner, recipients, doorbell)

    async def link(recipient, its_senders):
        offers = [await sender.offer_to(recipient) for sender in its_senders]
        statements = map(recipient.statement, its_senders, offers, [system_clock()] * each)
        await recipient.exchange(*(seal(statement, recipient.keys) for statement in statements))
        for sender in its_senders:
            await sender.exchange()
        hang_up([recipient, *its_senders])

    await asyncio.gather(*(link(recipient, found[number::peers]) for number, recipient in enumerate(recipients)))
    return found


def give_doorbells(provisioner, members, url):
    vault = Vault(provisioner.data / "vault.key")
    with provisioner.writing() as db:
        for member in members:
            doorbell_config.put(
                db, vault, Address(member.name, "manager"), doorbell_config.DoorbellInput(url), _operator()
            )


def hang_up(members):
    for member in members:
        member.connection.close()


def _operator():
    return audit.operator(system_clock(), "benchmark")
