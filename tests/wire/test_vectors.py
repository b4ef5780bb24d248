"""docs/protocol-vectors.json, checked twice: by the formulas of docs/protocol.md alone, and by `wire`."""

import base64
import hashlib
import json

import pytest
from nacl import bindings as sodium

from agentwatch.wire.admission import admit
from agentwatch.wire.http import requests
from agentwatch.wire.items import unseal
from agentwatch.wire.keys import SecretKeys
from agentwatch.wire.threads import Place, read_copy, read_mail
from tests.support.parties import NOW, Peer
from tests.support.shell import REPOSITORY

VECTORS = json.loads((REPOSITORY / "docs/protocol-vectors.json").read_text())
MACHINES, REQUEST = VECTORS["machines"], VECTORS["request"]
CROCKFORD = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", "0123456789abcdefghjkmnpqrstvwxyz")


def raw(text):
    return base64.urlsafe_b64decode(text + "==")


def label(purpose, data):
    return b"agentwatch/1 " + purpose + b"\n" + data


def digest(purpose, data):
    return hashlib.sha256(label(purpose, data)).digest()


def base32(data, length):
    return base64.b32encode(data).decode().translate(CROCKFORD)[:length]


def sign(machine, purpose, data):
    _, secret = sodium.crypto_sign_seed_keypair(raw(MACHINES[machine]["identity_seed"]))
    return sodium.crypto_sign(label(purpose, data), secret)[:64]


def peer(name):
    return Peer(name, SecretKeys(raw(MACHINES[name]["identity_seed"]), raw(MACHINES[name]["mail_secret"])))


@pytest.mark.parametrize("name", MACHINES)
def test_keys(name):
    machine = MACHINES[name]
    identity, _ = sodium.crypto_sign_seed_keypair(raw(machine["identity_seed"]))
    keys = identity + sodium.crypto_scalarmult_base(raw(machine["mail_secret"]))
    assert keys == raw(machine["keys"]) == peer(name).keys.public.raw
    assert base32(digest(b"fingerprint", keys), 32) == machine["fingerprint"].replace("-", "")
    assert peer(name).keys.public.fingerprint == machine["fingerprint"]


@pytest.mark.parametrize("item", VECTORS["items"], ids=lambda item: item["type"])
def test_items(item):
    signed = item["signed"].encode()
    seed = digest(b"seed", raw(MACHINES[item["sender"]]["keys"]) + raw(item["nonce"]))
    assert (seed, base32(digest(b"id", seed), 20)) == (raw(item["seed"]), item["id"])
    assert (digest(b"item", signed), sign(item["sender"], b"item", signed)) == (
        raw(item["hash"]),
        raw(item["signature"]),
    )

    route, rest = raw(item["sealed"]).split(b"\n", 1)
    for name, machine in MACHINES.items():
        wrap = rest[80:160] if name == item["sender"] else rest[:80]
        secret = sodium.crypto_box_seal_open(wrap, raw(machine["keys"])[32:], raw(machine["mail_secret"]))
        inside = sodium.crypto_secretbox_open(rest[184:], rest[160:184], secret)
        assert inside[:64] == raw(item["signature"])
        assert route + b"\n" + inside[64:] == signed


@pytest.mark.parametrize("name", MACHINES)
def test_the_items_tell_one_story(name):
    me = peer(name)
    offer, acceptance, mail, copy, receipt = (unseal(raw(item["sealed"]), me.keys) for item in VECTORS["items"])
    for item in (offer, acceptance):
        me.links.apply(item)
    for item in (mail, copy, receipt):
        admit(item, me.party(), me.links, NOW)
    assert [link.id for link in me.links.standing()] == [offer.route.id]
    assert read_copy(copy) == read_mail(mail)
    assert mail.text == "héllo\nworld\n"
    assert receipt.route.ids == (mail.route.id,)


def test_thread_tag():
    secret = raw(VECTORS["thread"]["thread_secret"])
    assert base32(digest(b"thread", secret), 20) == VECTORS["thread"]["tag"] == Place(secret, ()).tag


def test_request():
    headers, body = REQUEST["headers"], REQUEST["body"].encode()
    claims = [headers[f"agentwatch-{name}"] for name in ("keys", "provisioner", "time")]
    covered = "\n".join([REQUEST["method"], REQUEST["target"], *claims, hashlib.sha256(body).hexdigest()])
    assert sign(REQUEST["signer"], b"request", covered.encode()) == raw(headers["agentwatch-signature"])
    request = requests.Request(REQUEST["method"], REQUEST["target"], body)
    assert requests.sign(request, peer(REQUEST["signer"]).keys, claims[1], int(claims[2])) == headers
