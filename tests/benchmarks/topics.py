"""What a post costs with many followers, beside one. Its sender is a whole process, over TLS."""

import asyncio
import json
import statistics
import time
from functools import partial

from agentwatch.provisioner.storage import tables
from agentwatch.times import system_clock
from agentwatch.version import VERSION
from agentwatch.wire import routes
from agentwatch.wire.http.exchange import ExchangeRequest, Feed
from agentwatch.wire.items import seal
from agentwatch.wire.names import Address
from tests.benchmarks import fleet
from tests.benchmarks.figures import compared, kb, medians, ms, shown
from tests.benchmarks.fleet import KILOBYTE
from tests.benchmarks.sites import ROUNDS, Site, databases
from tests.support.shell import until

_FEW, _MANY = 1, 500
_PLAIN, _RINGING = Address("crew", "news"), Address("crew", "alarms")
_NUMBER_BYTES = 8


class Audience:
    """The members of a team. Each follows one topic plainly, and one with `--ring`."""

    def __init__(self, site, size):
        self._provisioner, (self._owner, self._token) = site.provisioner, site.team()
        for topic in (_PLAIN, _RINGING):
            self._owner.json("topic", "create", topic)
        ((self._root,),) = self._provisioner.query("SELECT DISTINCT root FROM channels")
        self._members = [fleet.of_team(self._provisioner, self._token, number) for number in range(size)]
        self._with_each(self._follow)
        self.afterwards = {
            _PLAIN: [],
            _RINGING: [],
        }  # For each post, the seconds until the provisioner had no more to do.

    def post(self, topic):
        """The sender's time. What the provisioner does afterwards must not fall into the other side's."""
        took = self._owner.time("mail", "send", topic, "--text", KILOBYTE, prints=f"{len(self._members)} follower")
        ended = time.perf_counter()
        until(lambda: not self._provisioner.query("SELECT 1 FROM topic_posts WHERE owes_rings"))
        self.afterwards[topic].append(time.perf_counter() - ended)
        return took

    def stored_bytes(self):
        """Of every value in every table. A file's size would move in whole pages."""
        rows = (row for table in tables.metadata.tables for row in self._provisioner.query(f"SELECT * FROM {table}"))
        values = (value for row in rows for value in row if value is not None)
        return sum(len(value) if isinstance(value, str | bytes) else _NUMBER_BYTES for value in values)

    def posts_pulled(self):
        """By each member."""
        return self._with_each(self._pull)

    def _with_each(self, work):
        async def one_by_one():
            found = []
            for member in self._members:
                found.append(await work(member))
                fleet.hang_up([member])
            return found

        return asyncio.run(one_by_one())

    async def _follow(self, member):
        await member.join(self._token)
        follows = (
            member.item(routes.FOLLOW, member.party(), system_clock(), agent="sol", team=self._root, **which)
            for which in ({"channel": _PLAIN}, {"channel": _RINGING, "state": routes.RINGING})
        )
        await member.exchange(*(seal(follow, member.keys) for follow in follows))

    async def _pull(self, member):
        request = ExchangeRequest(VERSION, member.cursor, agents=member.agents, feeds=(Feed(self._root),))
        await member.connection.send(*member.request("/v1/exchange", request.to_json()))
        return len(json.loads(await member.connection.answer())["feed"] or ())


def topics(stage):
    for database, new_database in databases(stage):
        yield f"On {database}:"
        sides = [Audience(Site(stage, f"{database.lower()}-{size}", new_database()), size) for size in (_FEW, _MANY)]
        yield from _side_by_side(f"a post to {_MANY} followers", _PLAIN, *sides)
        yield from _side_by_side("the same, if all follow with --ring", _RINGING, *sides)
        yield shown("  then, until all their rings are planned", ms(statistics.median(sides[-1].afterwards[_RINGING])))
        posts = 2 * (ROUNDS + 1)
        yield shown(f"followers that can pull all {posts} posts", f"{sides[-1].posts_pulled().count(posts)}")


def _side_by_side(work, topic, few, many):
    before = {side: side.stored_bytes() for side in (few, many)}
    took = medians(ROUNDS, {side: partial(side.post, topic) for side in (few, many)}, pause=0.05)
    stored = {side: (side.stored_bytes() - before[side]) / (ROUNDS + 1) for side in (few, many)}
    yield compared(work, took[many], f"{_FEW} follower", took[few])
    yield compared("  stored for each post", stored[many], f"{_FEW} follower", stored[few], unit=kb)
