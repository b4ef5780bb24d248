"""`links.json`: the machine's links, as the offers and statements in its box have made them."""

import hashlib
from pathlib import Path

from agentwatch import statefile
from agentwatch.wire.encoding import Json, to_json
from agentwatch.wire.fields import Fields
from agentwatch.wire.links import Link, Links

_IF_MOVED = "the next command reads the links again from statements that this machine signed"


def read(path: Path, own_key: str) -> Links:
    return Links(own_key, statefile.read(path, _parse, _IF_MOVED) or ())


def write(path: Path, links: Links) -> None:
    statefile.write(path, _state(links))


def digest(links: Links) -> str:
    return hashlib.sha256(to_json(_state(links))).hexdigest()


def _state(links: Links) -> Json:
    return {"links": [link.to_json() for link in links]}


def _parse(state: Fields) -> list[Link]:
    state.require("links")
    return [Link.from_json(link) for link in state.children("links")]
