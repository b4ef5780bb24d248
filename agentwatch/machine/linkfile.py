"""`links.json`: the sum of the offers and statements in the machine's box."""

import hashlib
from pathlib import Path

from agentwatch.machine import statefile
from agentwatch.wire.encoding import Json, to_json
from agentwatch.wire.fields import Fields
from agentwatch.wire.ids import FINGERPRINT, ID
from agentwatch.wire.keys import PublicKeys
from agentwatch.wire.links import Link, Links, Side
from agentwatch.wire.names import MACHINE

_IF_MOVED = "the next command reads the links again from statements that this machine signed"


def read(path: Path, own_key: str) -> Links:
    return Links(own_key, statefile.read(path, _parse, _IF_MOVED) or ())


def write(path: Path, links: Links) -> None:
    statefile.write(path, _state(links))


def digest(links: Links) -> str:
    return hashlib.sha256(to_json(_state(links))).hexdigest()


def _state(links: Links) -> Json:
    return {
        "links": [
            {
                "id": link.id,
                "machine": link.machine,
                "keys": str(link.keys),
                "own_key": link.own_key,
                "offer_hash": link.offer_hash,
                "offer_expires_at": link.offer_expires_at,
                "mine": link.mine and link.mine.to_json(),
                "theirs": link.theirs and link.theirs.to_json(),
                "pinned_at": link.pinned_at,
                "removed_at": link.removed_at,
                "declined": link.declined,
            }
            for link in links
        ]
    }


def _parse(state: Fields) -> list[Link]:
    state.require("links")
    return [
        Link(
            id=link.text("id", ID),
            machine=link.text("machine", MACHINE),
            keys=PublicKeys.parse(link.text("keys")),
            own_key=link.text("own_key", FINGERPRINT),
            offer_hash=link.text("offer_hash"),
            offer_expires_at=link.number("offer_expires_at"),
            mine=Side.from_json(link.child("mine")) if "mine" in link else None,
            theirs=Side.from_json(link.child("theirs")) if "theirs" in link else None,
            pinned_at=link.optional_number("pinned_at"),
            removed_at=link.optional_number("removed_at"),
            declined=link.flag("declined"),
        )
        for link in state.children("links")
    ]
