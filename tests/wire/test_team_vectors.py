"""The team in docs/protocol-vectors.json, checked twice: by the formulas of docs/protocol.md alone, and by `wire`."""

import json

from nacl import bindings as sodium

from agentwatch.wire.ids import pair_id
from agentwatch.wire.items import Party, unseal
from agentwatch.wire.names import Address
from agentwatch.wire.teams import descriptions
from agentwatch.wire.teams.team import Joining, Team
from agentwatch.wire.teams.tokens import Token
from tests.support.parties import NOW
from tests.wire.test_vectors import MACHINES, VECTORS, base32, digest, label, peer, raw

TEAM = VECTORS["team"]
_, CONTENT, CHECK = TEAM["token"].split(".")
TOKEN = json.loads(raw(CONTENT))


def from_seed(seed):
    """The public keys, and the secret mail key."""
    identity, _ = sodium.crypto_sign_seed_keypair(digest(b"seeded key", b"identity" + seed))
    mail = digest(b"seeded key", b"mail" + seed)
    return identity + sodium.crypto_scalarmult_base(mail), mail


def opened(sealed, keys, mail_secret):
    return sodium.crypto_box_seal_open(sealed, keys[32:], mail_secret)


def verified(record, purpose, keys):
    signature, content = raw(record)[:64], raw(record)[64:]
    sodium.crypto_sign_open(signature + label(purpose, content), keys[:32])
    return json.loads(content)


def test_the_token():
    keys, _ = from_seed(raw(TOKEN["seed"]))
    assert base32(digest(b"token", CONTENT.encode()), 8) == CHECK
    assert keys == raw(TEAM["token_keys"])
    assert base32(digest(b"token id", keys), 20) == TEAM["token_id"]


def test_the_charter_gives_the_token_the_mail_keys_and_the_owner_the_root():
    root = raw(TOKEN["root"])
    charter = verified(TEAM["charter"], b"charter", root)
    assert digest(b"charter", raw(TEAM["charter"])[64:]).hex() == TEAM["charter_hash"]
    sodium.crypto_sign_open(raw(charter["proof"]) + label(b"charter number", b"3"), root[:32])
    _, ended, terms = charter["tokens"]
    assert "mail_key" not in ended
    given = opened(raw(terms["mail_key"]), *from_seed(raw(TOKEN["seed"])))
    seed, secret = given[:32], given[32:]
    assert len(secret) == 32
    assert from_seed(seed)[0] == raw(charter["mail_keys"])
    assert len(opened(raw(charter["retired_keys"][0]["seed"]), *from_seed(seed))) == 32
    seeds = opened(raw(charter["owners_seeds"]), raw(MACHINES["alpha"]["keys"]), raw(MACHINES["alpha"]["mail_secret"]))
    assert from_seed(seeds[:32])[0] == root
    assert seeds[32:] == seed


def test_the_membership_and_the_pair():
    membership = verified(TEAM["membership"], b"membership", raw(TEAM["token_keys"]))
    assert membership["machine"] == TEAM["member"] == "crew-" + MACHINES["beta"]["fingerprint"].replace("-", "")[:16]
    ends = " ".join(sorted(machine["fingerprint"] for machine in MACHINES.values()))
    assert base32(digest(b"pair", f"{TEAM['root_fingerprint']} {ends}".encode()), 20) == TEAM["pair"]


def test_wire_agrees():
    token, member = Token.parse(TEAM["token"], ""), peer("beta").keys.public
    team = Team(Joining(token, NOW)).with_charter(raw(TEAM["charter"]))
    mail = unseal(raw(TEAM["mail"]), peer("alpha").keys)
    assert token.secret() == TEAM["token"]
    assert team.version.hash == TEAM["charter_hash"]
    assert mail.route.link == TEAM["pair"] == pair_id(team.root, member.fingerprint, MACHINES["alpha"]["fingerprint"])
    credentials = team.credentials(Party(Address(TEAM["member"]), member))
    assert credentials["membership"] == TEAM["membership"] == mail.body.child("member").text("membership")
    keys = team.charter.open_mail_keys(token.keys)
    assert descriptions.opened(raw(TEAM["description"]), member, keys) == ("worker", ("Builds.", NOW))
