"""An agent's description as a team gets it: an item that is sealed to the team's mail key."""

from collections.abc import Iterable

from agentwatch.errors import Malformed
from agentwatch.wire.agent_lists import ABOUT, Description
from agentwatch.wire.ids import pair_id
from agentwatch.wire.items import Draft, Party, compose, seal, unseal
from agentwatch.wire.keys import PublicKeys, SecretKeys
from agentwatch.wire.names import Address
from agentwatch.wire.routes import DESCRIPTION, Route
from agentwatch.wire.teams.charters import Charter


def sealed(agent: Address, description: Description, keys: SecretKeys, charter: Charter) -> bytes:
    root, team = charter.root.fingerprint, Party(Address(charter.team), charter.mail_keys)
    link = pair_id(root, keys.public.fingerprint, team.keys.fingerprint)
    draft = Draft(DESCRIPTION, team, agent=agent.agent, link=link, team=root, text=description.text)
    return seal(compose(draft, Party(agent, keys.public), description.at), keys)


def opened(item: bytes, author: PublicKeys, readers: Iterable[SecretKeys]) -> tuple[str, Description] | None:
    """The agent that an item describes, and how. None if it is sealed to none of the readers.

    Raise `Malformed` unless it is a description that the author signed.
    """
    route = Route.of(item)
    keys = next((keys for keys in readers if keys.public.fingerprint in (route.recipient_key, route.sender_key)), None)
    if keys is None:
        return None
    found = unseal(item, keys)
    if route.type != DESCRIPTION or found.sender_keys != author or not ABOUT.fullmatch(found.text):
        raise Malformed("it is not that member's description")
    return route.sender.agent, Description(found.text, found.sent_at)
