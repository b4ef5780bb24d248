"""A linked machine posts well-formed, signed nonsense that misuses every id it knows. Honest mail still arrives."""

import json

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from agentwatch.machine.store import messages, notices, status
from agentwatch.times import DAY, LAST_TIME, system_clock
from agentwatch.wire import reasons, routes
from agentwatch.wire.encoding import to_base64
from agentwatch.wire.http.exchange import ExchangeRequest, Post
from agentwatch.wire.ids import id_of
from agentwatch.wire.items import seal
from agentwatch.wire.names import Address
from agentwatch.wire.threads import Extras, Letter, Place, copy_body
from tests.support.parties import Peer
from tests.support.world import link

ADDRESSES = st.sampled_from(["alpha/sol", "alpha/ghost", "beta/manager", "gamma/scout", "assistant/chat"]).map(
    Address.of
)
RECIPIENTS_REASONS = ("no_link", "no_grant", "refused")
STATES = st.just(routes.REFUSED) | st.sampled_from([*routes.RECEIPT_STATES, "failing", "declined", "unheard-of"])


def nonsense(victim, known):
    """Fields for an item. `known` are messages whose ids, nonces and thread secrets the peer has learnt."""
    derived = [id_of(notices.seed_of(m, status.FAILED) + ending) for m in known for ending in (b"", b"conflict")]
    ids = st.sampled_from([*(m.id for m in known), *derived])
    times = st.sampled_from([0, system_clock(), system_clock() + 400 * DAY, LAST_TIME])
    secrets = st.sampled_from([m.place.secret for m in known])
    places = st.builds(Place, secrets, st.lists(ADDRESSES, max_size=3).map(tuple), st.none() | ids)
    extras = st.builds(Extras, no_reply=st.booleans(), history=st.sampled_from([0, LAST_TIME]))
    nonces = st.sampled_from([b"", *(m.nonce for m in known)])
    letters = st.builds(Letter, ids, nonces, ADDRESSES, ADDRESSES, times, places, st.just(""), extras)
    codes = st.builds(reasons.Reason, st.just("key_conflict") | st.sampled_from(sorted(reasons._WORDS)), times, times)

    def items(type, body, **fields):
        to = st.sampled_from(["sol", "ghost"] if type in routes.LETTERS else [""]).map(victim.party)
        return st.fixed_dictionaries({"type": st.just(type), "to": to, "body": body, **fields})

    from_an_agent = {"agent": st.just("manager"), "text": st.sampled_from(["", "\0", "hi"])}
    about_mail = {"state": STATES, "ids": st.lists(ids, max_size=3).map(tuple)}
    return st.one_of(
        items(routes.MAIL, letters.map(lambda each: each.place.to_json() | each.extras.to_json()), **from_an_agent),
        items(routes.COPY, letters.map(copy_body), **from_an_agent),
        items(routes.RECEIPT, codes.map(lambda reason: {"reason": reason.to_json()}), **about_mail),
        items(routes.WAKE, st.just({}), **about_mail),
        items(routes.RESULT, ids.map(lambda id: {"call": id})),
        items("unheard-of", secrets.map(lambda secret: {"seed": to_base64(secret)})),
    )


def test_honest_mail_arrives_among_a_linked_peers_nonsense(provisioner, alpha, beta, gamma):
    link(gamma, alpha)
    provisioner.ok("limits", "posts_per_minute=100000")
    peer, victim, client, honest, own = Peer.of(beta), Peer.of(alpha), beta.client(), [], []

    @settings(max_examples=15, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(st.data())
    def round_of_nonsense(data):
        ids = [alpha.send("beta/manager"), alpha.send("beta/manager", "?", "--expect-reply")]
        own.extend(ids)  # At once, since a draw can end the round.
        honest.append(gamma.send("alpha/sol"))
        with alpha.opened() as machine:
            (over,), known = machine.links.standing("beta"), [messages.sent(machine.store, id) for id in ids]
        drawn = data.draw(st.lists(nonsense(victim, known), min_size=25, max_size=25))
        items = [peer.item(now=system_clock(), link=over.id, **fields) for fields in drawn]
        reply = client.exchange(
            ExchangeRequest("0", None, tuple(Post(seal(item, peer.keys), again=True) for item in items))
        )
        assert {verdict.state for verdict in reply.verdicts} == {"held"}
        honest.append(gamma.send("alpha/sol"))
        listed = alpha.json("mail", "inbox", "--limit", 1000)["messages"]
        assert [mail["id"] for mail in listed if mail["from"] == "gamma/scout"] == honest
        for words in (["mail", "thread", ids[0]], ["mail", "status", ids[1]], ["mail", "get", ids[0]]):
            alpha.ok(*words)
        assert {alpha.json("mail", "status", id)["reason_code"] for id in ids} <= {None, *RECIPIENTS_REASONS}

    round_of_nonsense()
    assert alpha.query("SELECT fault FROM set_aside WHERE fault LIKE 'this build fails%'") == []
    exported = [json.loads(line) for line in alpha.ok("mail", "export").splitlines()]
    assert sum(mail["to"] == "beta/manager" and mail["state"] != "copy" for mail in exported) == len(own)
    alpha.ok("mail", "get", "--whole", "--limit", 1000)
    assert {gamma.state(id) for id in honest} == {"read"}
