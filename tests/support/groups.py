"""Machines that exchange with a database directly, so that a test chooses which requests share a transaction."""

from agentwatch.provisioner.core import audit
from agentwatch.provisioner.machines import machines
from agentwatch.provisioner.mail import exchange
from agentwatch.version import VERSION
from agentwatch.wire.http.exchange import ExchangeRequest, Post
from agentwatch.wire.items import seal
from tests.support.parties import NOW, Peer


class Member(Peer):
    cursor = link = None

    def ask(self, *items):
        posts = tuple(Post(seal(item, self.keys)) for item in items)
        return exchange.Ask(self.keys.public, ExchangeRequest(VERSION, self.cursor, posts, ("sol", "manager")))

    def receipt(self, writer, state, *mails):
        ids = tuple(mail.route.id for mail in mails)
        return self.item("receipt", writer.party(), link=writer.link, state=state, ids=ids)


def settle(database, *asks, now=NOW):
    """The answers to requests that wait for the writer together."""
    with database.writing() as db:
        settled = zip(asks, exchange.settle_all(db, asks, now), strict=True)
        return [brief or exchange.answer(db, *ask, taken, now) for ask, (taken, brief) in settled]


def linked(database, readers, writers_each=1):
    """Pairs of a writer and its reader. Each has pulled its whole box."""
    pairs = [
        (Member(f"writer-{number}-{place}"), reader)
        for number, reader in enumerate(Member(f"reader-{number}") for number in range(readers))
        for place in range(writers_each)
    ]
    everyone = list(dict.fromkeys(member for pair in pairs for member in pair))
    with database.writing() as db:
        for member in everyone:
            machines.reserve(db, member.name, "mailbox", audit.operator(NOW, "a test"))
            machines.give_key(db, member.name, member.keys.public, NOW)
    for writer, reader in pairs:
        offer = writer.offer(reader)
        writer.link = offer.route.id
        settle(database, writer.ask(offer), reader.ask(reader.statement(writer, offer)))
    for member, answer in zip(everyone, settle(database, *(member.ask() for member in everyone)), strict=True):
        member.cursor = answer.entries[-1].cursor
    return pairs
