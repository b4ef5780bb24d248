"""A team as one of its members knows it, and whom that member therefore believes."""

from collections.abc import Mapping
from typing import NamedTuple

from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from agentwatch.errors import Malformed
from agentwatch.wire.encoding import NOTHING, Json, to_base64, to_json
from agentwatch.wire.fields import Fields
from agentwatch.wire.http import seats
from agentwatch.wire.items import Party
from agentwatch.wire.keys import SIGNATURE_BYTES, PublicKeys, SecretKeys
from agentwatch.wire.names import AGENT, Address
from agentwatch.wire.teams.charters import Charter, Terms
from agentwatch.wire.teams.memberships import Membership
from agentwatch.wire.teams.tokens import Token


class Joining(NamedTuple):
    """With which token a machine joined, when, and on a tunnel machine for which user."""

    token: Token
    since: int
    user: str | None = None

    def sealed(self, keys: SecretKeys) -> bytes:
        """The form in which it is stored, here and at the provisioner. Only that machine can make or open it."""
        record = {"token": self.token.secret(), "since": self.since, "user": self.user}
        return bytes(SecretBox(keys.derive("kept token", b"")).encrypt(to_json(record)))

    @classmethod
    def unseal(cls, sealed: bytes, keys: SecretKeys) -> "Joining":
        try:
            fields = Fields.parse(SecretBox(keys.derive("kept token", b"")).decrypt(sealed))
        except CryptoError as error:
            raise Malformed("a team's token was not sealed by this machine") from error
        return cls(Token.parse(fields.text("token"), "It"), fields.number("since"), fields.optional_text("user", AGENT))


class Pair(NamedTuple):
    """What stands for a link with another member."""

    id: str
    root: str
    machine: str
    keys: PublicKeys

    def party(self, agent: str = "") -> Party:
        return Party(Address(self.machine, agent), self.keys)


class Team(NamedTuple):
    joining: Joining
    charter: Charter | None = None  # The highest that the machine has seen.
    endings: Mapping[str, int] = NOTHING  # Every one that it has seen, by token. A fork of the charter may lack some.
    heard: int = 0  # The highest number that any charter is proven to have.
    left_at: int | None = None
    state: str = seats.UNKNOWN  # As the provisioner last gave it.

    @property
    def name(self) -> str:
        return self.joining.token.team

    @property
    def root(self) -> str:
        return self.joining.token.root.fingerprint

    @property
    def user(self) -> str | None:
        return self.joining.user

    @property
    def version(self) -> seats.Version:
        return self.charter.version if self.charter else seats.Version()

    @property
    def terms(self) -> Terms | None:
        """Of the machine's own token."""
        return self.charter.tokens.get(self.joining.token.id) if self.charter else None

    @property
    def is_charter_withheld(self) -> bool:
        return self.heard > self.version.number

    @property
    def may_be_sealed_to(self) -> bool:
        """False while the team's mail key may be one that a revoked token has."""
        tokens = self.charter.tokens if self.charter else {}
        lacks_an_ending = any(id in tokens and not tokens[id].ended_at for id in self.endings)
        return bool(tokens) and not (self.is_charter_withheld or lacks_an_ending)

    def is_owned_by(self, keys: PublicKeys) -> bool:
        return self.charter is not None and self.charter.owner_key == keys.fingerprint

    def with_charter(self, signed: bytes) -> "Team":
        """Take a charter in. Raise `Malformed` unless the team's root signed it. A lower one only adds its endings."""
        charter, token = Charter.verify(signed), self.joining.token
        if (charter.root, charter.team) != (token.root, token.team):
            raise Malformed("the charter is another team's")
        endings = {id: terms.ended_at for id, terms in charter.tokens.items() if terms.ended_at}
        is_higher = charter.version > self.version and charter.number >= token.least_number
        return self._replace(charter=charter if is_higher else self.charter, endings=endings | dict(self.endings))

    def having_heard(self, standing: seats.Standing) -> "Team":
        """Take in the provisioner's word on the seat, with any charter. Raise `Malformed` if that is not the team's."""
        team = self.with_charter(standing.charter) if standing.charter else self
        is_outdated = standing.version < team.version or standing.version.number < team.joining.token.least_number
        is_for_an_older_token = 0 < standing.since < team.joining.since
        if is_for_an_older_token or (standing.state == seats.ENDED and is_outdated):  # As after a restore.
            return team._replace(state=seats.UNKNOWN)
        return team._replace(state=standing.state)

    def ends_at(self, terms: Terms) -> int | None:
        return min(filter(None, (terms.ends_at, self.endings.get(terms.id))), default=None)

    def has_ended(self, terms: Terms, now: int) -> bool:
        """A revocation counts at once, even if the owner's clock has dated it ahead."""
        return terms.id in self.endings or (terms.ends_at is not None and terms.ends_at <= now)

    def missing_endings(self, now: int) -> dict[str, int]:
        """The tokens that have ended and that the charter still gives the mail key to, each with its end."""
        tokens = self.charter.tokens.values() if self.charter else ()
        unmarked = (terms for terms in tokens if not terms.ended_at and self.has_ended(terms, now))
        return {terms.id: self.ends_at(terms) or now for terms in unmarked}

    def own_state(self, now: int) -> str:
        """The state of the machine's seat. What it can work out itself counts for more than the provisioner's word."""
        if self.left_at:
            return seats.LEFT
        if self.charter and ((terms := self.terms) is None or self.has_ended(terms, now)):
            return seats.EXPIRED if terms and self.ends_at(terms) == terms.expires_at else seats.ENDED
        return self.state

    def tokens_for(self, machine: str) -> list[Terms]:
        return [terms for terms in (self.charter.tokens.values() if self.charter else ()) if terms.machine == machine]

    def terms_for(self, membership: Membership) -> Terms:
        if self.charter is None:
            raise Malformed("this machine does not have the team's charter yet")
        return self.charter.terms_for(membership)

    def credentials(self, member: Party) -> Json:
        """What each of a member's letters carries."""
        assert self.charter is not None
        membership = Membership.sign(self.joining.token, member, self.joining.since)
        number = {"charter": self.charter.number, "proof": to_base64(self.charter.proof)}
        return {"membership": to_base64(membership.signed)} | number

    def having_seen(self, credentials: Fields) -> "Team":
        """Note the number of the charter that a letter's sender has."""
        number, proof = credentials.number("charter"), credentials.blob("proof", SIGNATURE_BYTES)
        is_news = number > max(self.heard, self.version.number)
        is_proven = is_news and self.joining.token.root.signed("charter number", str(number).encode(), proof)
        return self._replace(heard=number) if is_proven else self
