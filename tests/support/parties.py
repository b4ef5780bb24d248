"""Machines that exist only as keys, for tests of the wire."""

import hashlib

from agentwatch.wire.items import Draft, Party, compose
from agentwatch.wire.keys import SecretKeys
from agentwatch.wire.links import Links, Side
from agentwatch.wire.names import Address

NOW = 1_800_000_000_000


class Peer:
    def __init__(self, name, keys=None):
        self.name = name
        self.keys = keys or SecretKeys(*(hashlib.sha256(f"{name} {use}".encode()).digest() for use in "im"))
        self.links = Links(self.keys.public.fingerprint)

    @classmethod
    def of(cls, host):
        with host.opened() as machine:
            return cls(host.name, machine.keys)

    @classmethod
    def impostor(cls, name):
        return cls(name, cls(f"not {name}").keys)

    def party(self, agent=""):
        return Party(Address(self.name, agent), self.keys.public)

    def item(self, type, to, now=NOW, **fields):
        return compose(Draft(type, to, **fields), self.party(), now)

    def mail(self, to, link, now=NOW, **fields):
        return self.item("mail", to.party("manager"), now, **{"agent": "sol", "link": link, "text": "hi"} | fields)

    def offer(self, to, now=NOW):
        return self.item("offer", to.party(), now, body=Side().to_json())

    def statement(self, to, offer, now=NOW, state=None, **side):
        body = Side(**side).to_json() | {"offer": offer.hash}
        return self.item("statement", to.party(), now, link=offer.route.id, state=state, body=body)


def linked(one, other, now=NOW):
    """Return the offer."""
    offer = one.offer(other, now)
    acceptance = other.statement(one, offer, now)
    for peer in (one, other):
        peer.links.apply(offer)
        peer.links.apply(acceptance)
    return offer
