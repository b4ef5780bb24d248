"""Machines that start from an empty home: with a team's token, or with an identity. As whole processes, over TLS."""

import asyncio
import secrets
from contextlib import closing
from functools import partial

from agentwatch.machine.machine import Machine
from agentwatch.machine.state import identity
from agentwatch.machine.state.settings import Settings
from agentwatch.times import system_clock
from agentwatch.wire.agent_lists import Description
from agentwatch.wire.http import seats
from agentwatch.wire.ids import ID_LENGTH, NONCE_BYTES, seed_of
from agentwatch.wire.items import seal
from agentwatch.wire.names import Address
from agentwatch.wire.routes import DELIVERED, READ, RECEIPT
from agentwatch.wire.teams import descriptions
from agentwatch.wire.threads import Place
from tests.benchmarks import fleet, turnover
from tests.benchmarks.commands import Pair
from tests.benchmarks.figures import compared, medians
from tests.benchmarks.fleet import KILOBYTE
from tests.benchmarks.sites import ROUNDS, Site, databases, side_by_side

_FEW_MEMBERS, _MANY_MEMBERS = 2, 1000
_FEW_MAILS, _MANY_MAILS = 20, 20_000
_PULL = 250  # Mails that one `delivered` receipt names.
_READING = 50  # Mails that one `read` receipt names, unless they were read one by one.


class Crew:
    """A team with seats to spare, in which each member has an agent and a description."""

    def __init__(self, site, size):
        self.site, self._size, self._is_full = site, size, False
        self._owner, self._token = owner, _ = site.team(seats=2 * size)
        asyncio.run(self._seat(size - 1))
        assert owner.json("team", "list")["teams"][0]["members"] == size

    def take_away_the_spare_seats(self):
        self.site.allow(self._owner, self._size)
        self._is_full = True

    def first_mail(self, url, measure, **variables):
        """The team is as large afterwards as before."""
        secret = self._token._replace(provisioner=url).secret()
        vm = self.site.empty_home("worker", AGENTWATCH_TEAM_TOKEN=secret, **variables)
        figure = measure(partial(vm.time, "mail", "send", self._owner.address, "--text", KILOBYTE, prints="held"))
        if not self._is_full:
            with closing(Machine(vm.paths, system_clock)) as opened:
                name = opened.name
            vm.json("unregister", name)
        return figure

    def who(self, url, measure, words):
        """As the owner."""
        Settings(self._owner.name, url).write(self._owner.paths)
        return measure(partial(self._owner.time, "who", *words, prints="Builds and tests"))

    async def _seat(self, count):
        with closing(Machine(self._owner.paths, system_clock)) as opened:
            charter = opened.teams.named("crew").charter
        for number in range(count):
            member = fleet.of_team(self.site.provisioner, self._token, number)
            about = Description(f"Builds and tests shard-{number:04} of the main branch.", system_clock())
            described = descriptions.sealed(Address(member.name, "sol"), about, member.keys, charter)
            await member.join(self._token, seats.Profile("a" * ID_LENGTH, (described,)))
            await member.exchange()
            fleet.hang_up([member])


class Box:
    """A machine's box. All its mail was pulled, and nine in ten were read: half in batches, and half one by one."""

    def __init__(self, site, count):
        self.site, provisioner = site, site.provisioner
        machine = provisioner.machine(f"{site.name}-reader", "manager")
        secret = machine.user.run(machine.program, "identity", "export", "--to", "-")
        self._identity = identity.given({"AGENTWATCH_IDENTITY": secret})
        (self._sender,) = fleet.registered(provisioner, "writer", 1)
        self._reader = fleet.Member(provisioner, machine.name, self._identity.keys)
        machine.json("link", "accept", self._run(self._sender.offer_to(self._reader)).route.id)
        batches = [self._run(self._fill(min(count, _PULL))) for _ in range(0, count, _PULL)]
        self._old, self._new = batches[len(batches) // 2][0], None

    def get(self, url, measure):
        """Of a mail that has just come."""
        (self._new,) = self._run(self._post(1))
        return measure(partial(self._vm(url).time, "mail", "get", self._new, prints=KILOBYTE))

    def reply(self, url, measure):
        return measure(partial(self._vm(url).time, "mail", "reply", self._new, "--text", KILOBYTE, prints="held"))

    def get_again(self, url, measure):
        """Of a mail that was read in a batch, so that the longest receipts come with it."""
        return measure(partial(self._vm(url).time, "mail", "get", self._old, prints=KILOBYTE))

    def _vm(self, url):
        moved = self._identity._replace(settings=self._identity.settings._replace(provisioner=url))
        return self.site.empty_home("manager", AGENTWATCH_IDENTITY=moved.secret())

    def _run(self, work):
        async def and_hang_up():
            try:
                return await work
            finally:
                fleet.hang_up([self._sender, self._reader])

        return asyncio.run(and_hang_up())

    async def _fill(self, count):
        ids = await self._post(count)
        half = count * 9 // 20
        together, singly = ids[:half], ids[half : 2 * half]
        readings = [together[start : start + _READING] for start in range(0, half, _READING)] + [[id] for id in singly]
        await self._reader.exchange(self._receipt(DELIVERED, ids), *(self._receipt(READ, each) for each in readings))
        return ids

    async def _post(self, count):
        mails = [self._mail() for _ in range(count)]
        await self._sender.exchange(*(seal(mail, self._sender.keys) for mail in mails))
        return [mail.route.id for mail in mails]

    def _mail(self):
        """It starts a thread."""
        sender, nonce = self._sender, secrets.token_bytes(NONCE_BYTES)
        ends = Address(sender.name, "sol"), Address(self._reader.name, "manager")
        place = Place(seed_of(sender.keys.public.raw, nonce), ends)
        fields = {"nonce": nonce, "body": place.to_json(), "context": place.context(is_question=False)}
        return sender.mail(self._reader, sender.link, system_clock(), text=KILOBYTE, **fields)

    def _receipt(self, state, ids):
        fields = {"link": self._sender.link, "state": state, "ids": tuple(ids)}
        return seal(self._reader.item(RECEIPT, self._sender.party(), system_clock(), **fields), self._reader.keys)


def teams(stage):
    for database, new_database in databases(stage):
        yield f"On {database}:"
        small, large = (Site(stage, f"{database.lower()}-{size}", new_database()) for size in ("small", "large"))
        yield from _joining(Crew(small, _FEW_MEMBERS), Crew(large, _MANY_MEMBERS))
        yield from _diskless(Box(small, _FEW_MAILS), Box(large, _MANY_MAILS))
        yield from turnover.rows_left(stage, database, new_database())


def _joining(small, large):
    pair = Pair(small.site.provisioner, f"{small.site.name}-a", f"{small.site.name}-b")
    runs = {
        "empty home, to the first mail accepted": partial(small.first_mail, AGENTWATCH_NO_UPDATE="0"),
        "the same, with no check for an update": small.first_mail,
    }
    trials = {work: partial(small.site.seconds, run) for work, run in runs.items()}
    took = medians(ROUNDS, trials | {"usual": pair.send}, pause=0.05)
    for work in runs:
        yield compared(work, took[work], "mail send", took["usual"])

    compare = partial(side_by_side, small, large, f"a team of {_FEW_MEMBERS}")
    yield from compare({f"a first mail, in a team of {_MANY_MEMBERS:,}": Crew.first_mail})
    yield from compare({"who": partial(Crew.who, words=()), "who WORD": partial(Crew.who, words=("shard-0000",))})
    large.take_away_the_spare_seats()
    yield from compare({"a first mail, with every seat taken": Crew.first_mail})


def _diskless(small, large):
    runs = {
        f"diskless mail get ID, {_MANY_MAILS:,} in the box": Box.get,
        "diskless mail reply": Box.reply,
        "diskless mail get ID, of a read mail": Box.get_again,
    }
    return side_by_side(small, large, f"{_FEW_MAILS} in the box", runs)
