"""The provisioner against a client that keeps none of the CLI's own rules."""

import httpx
import pytest

from agentwatch import errors, limits
from agentwatch.machine.net.client import Client
from agentwatch.machine.net.transport import HttpTransport
from agentwatch.machine.state.clock import CorrectedClock
from agentwatch.times import DAY, MINUTE, system_clock
from agentwatch.wire.http import requests
from agentwatch.wire.http.exchange import Cursor, ExchangeRequest, Post
from agentwatch.wire.http.listening import Listener
from agentwatch.wire.items import seal
from agentwatch.wire.names import Address
from agentwatch.wire.threads import Place
from tests.support.parties import Peer
from tests.support.postgres import on_sqlite_only
from tests.support.shell import until
from tests.support.world import link


@pytest.fixture
def post(provisioner):
    """Post items as a machine, and return each verdict as its reason, or as `held`."""

    def post(host, *items, cursor=None):
        sealed = [item if isinstance(item, bytes) else seal(item, Peer.of(host).keys) for item in items]
        reply = host.client().exchange(ExchangeRequest("0", cursor, tuple(map(Post, sealed))))
        return [verdict.reason.code if verdict.reason else verdict.state for verdict in reply.verdicts]

    return post


def mail(sender, to, over=None, **fields):
    link_id = (over or sender).json("link", "list")["links"][0]["id"]
    item = {"agent": "x", "link": link_id, "text": "hi"} | fields
    with sender.opened() as machine:
        return Peer.of(sender).item(item.pop("type", "mail"), Peer.of(to).party(to.agent), machine.clock(), **item)


def stranger(provisioner, name):
    clock = CorrectedClock(provisioner.folder / "no-clock.json", provisioner.clock)
    client = Client(HttpTransport(provisioner.url), Peer(name).keys, clock)
    client.hello()
    return client


def test_only_healthz_and_hello_answer_without_a_signature(provisioner):
    with httpx.Client(base_url=provisioner.url, trust_env=False) as client:
        assert [client.get(path).status_code for path in ("/healthz", "/v1/provisioner")] == [200, 200]
        for path in ("/v1/register", "/v1/exchange", "/v1/wait"):
            response = client.post(path, json={})
            assert response.status_code == 401
            assert response.json()["error"]["code"] == "bad_signature"
        assert client.post("/v1/exchange", content=bytes(limits.BODY_BYTES + 1)).status_code == 413


@pytest.mark.parametrize("path", ["/v1/register", "/v1/exchange", "/v1/wait"])
@on_sqlite_only
def test_a_signed_body_that_is_malformed_is_a_400(provisioner, alpha, path):
    for body in (b"", b"[]", b"{}", b'{"version": "1", "posts": [7], "timeout": -1}'):
        request = requests.Request("POST", path, body)
        headers = requests.sign(request, Peer.of(alpha).keys, alpha.client().provisioner_id, provisioner.clock())
        response = httpx.post(provisioner.url + path, content=body, headers=headers, trust_env=False)
        assert response.status_code == 400
        assert response.json()["error"]["code"] == "malformed"


def test_an_unknown_key_gets_nothing_but_a_bounded_number_of_codes(provisioner):
    with pytest.raises(errors.NotRegistered):
        stranger(provisioner, "x").exchange(ExchangeRequest("0"))
    with pytest.raises(errors.NotRegistered):
        stranger(provisioner, "x").wait(None, Listener("x"), 0)
    provisioner.ok("reserve", "wanted")
    for number in range(limits.CODES_PER_NAME):
        assert stranger(provisioner, f"x{number}").register("wanted", "mailbox").code
    with pytest.raises(errors.Unreachable, match="429"):
        stranger(provisioner, "x").register("wanted", "mailbox")


def test_mail_goes_only_from_the_signer_and_over_a_standing_link(alpha, beta, gamma, post):
    genuine = mail(alpha, beta)
    assert post(gamma, b"junk", seal(genuine, Peer.of(alpha).keys)) == ["malformed", "malformed"]
    assert post(gamma, mail(gamma, beta, over=alpha)) == ["link_unknown"]
    assert post(alpha, seal(genuine, Peer.of(alpha).keys) + bytes(limits.ITEM_BYTES)) == ["too_large"]
    later = mail(alpha, beta)
    assert post(alpha, genuine, genuine) == ["held", "held"]
    beta.ok("link", "remove", "alpha")
    assert post(alpha, later) == ["no_link"]
    assert beta.inbox() == [genuine.route.id]


def test_a_third_machine_can_neither_take_an_id_nor_silence_a_ring(provisioner, alpha, beta, gamma, post):
    link(beta, gamma)
    genuine = mail(alpha, beta)
    decoy = mail(gamma, beta)
    squatter = seal(decoy, Peer.of(gamma).keys).replace(decoy.route.id.encode(), genuine.route.id.encode())
    assert post(gamma, squatter) + post(alpha, genuine) == ["held", "held"]
    assert post(gamma, mail(gamma, beta, type="receipt", state="read", ids=(genuine.route.id,))) == ["held"]
    assert provisioner.query("SELECT sender FROM unread ORDER BY number") == [("gamma/x",), ("alpha/x",)]
    assert beta.inbox() == [genuine.route.id]


def test_an_unknown_cursor_accepts_no_posts(alpha, beta, post):
    assert post(alpha, mail(alpha, beta), cursor=Cursor(1, "ab")) == []
    assert beta.inbox() == []


def test_entries_stay_for_the_hold_and_the_newest_tag_outlives_them(provisioner, alpha, beta):
    def items(cursor=None):
        reply = beta.client().exchange(ExchangeRequest("0", cursor))
        return sum(entry.item is not None for entry in reply.entries), reply.rewound

    beta.get(id := alpha.send("beta/manager"))
    assert alpha.state(id) == "read"
    with beta.opened() as machine:
        newest = machine.cursor
    provisioner.advance(7 * DAY - MINUTE)
    assert items() == (4, False)
    alpha.inbox()  # Only now does the provisioner learn that it has the receipt, which would wait for it.
    provisioner.advance(2 * MINUTE)
    assert items() == (2, False)  # The offer and its acceptance.
    with provisioner.down():
        pass
    until(lambda: provisioner.query("SELECT entries FROM boxes") == [(2,), (2,)])
    assert provisioner.query("SELECT sum(size) FROM entries") == provisioner.query("SELECT sum(bytes) FROM shares")
    assert items(newest) == (0, False)
    assert alpha.state(alpha.send("beta/manager")) == "held"
    assert len(beta.inbox()) == 1


def test_one_sender_may_fill_half_a_box_and_receipts_and_removals_always_have_room(provisioner, alpha, beta, gamma):
    link(gamma, beta)
    provisioner.ok("limits", "box-entries=8")
    ids = [alpha.send("beta/manager") for _ in range(3)]  # And its offer.
    error = alpha.error("mail", "send", "beta/manager", "--text", "one more")
    assert error["code"] == "box_full"
    assert "limit: 8 entries" in error["message"]
    gamma.send("beta/manager")
    assert gamma.error("mail", "send", "beta/manager", "--text", "one more")["code"] == "box_full"
    beta.get()
    assert alpha.state(ids[0]) == "read"
    assert beta.json("link", "remove", "alpha")["state"] == "held"


def test_limits_hold_within_one_exchange(provisioner, alpha, beta, post):
    provisioner.ok("limits", "box_entries=8")  # Of alpha's half, its offer is one.
    assert post(alpha, *(mail(alpha, beta) for _ in range(5))) == ["held"] * 3 + ["box_entries"] * 2
    totals = "SELECT count(*), sum(size), max(number) FROM entries GROUP BY box ORDER BY box"
    assert provisioner.query(totals) == provisioner.query(
        "SELECT entries, bytes, last_number FROM boxes ORDER BY fingerprint"
    )
    provisioner.ok("limits", "box_entries=80")
    removal = mail(alpha, beta, type="statement", state="removed")
    assert post(alpha, mail(alpha, beta), removal, mail(alpha, beta)) == ["held", "held", "no_link"]


def test_a_box_has_a_limit_of_bytes(provisioner, alpha, beta):
    provisioner.ok("limits", "box_bytes=100,000")
    assert "100,000 bytes" in alpha.error("mail", "send", "beta/manager", "--text", "x" * 50_000)["message"]


def test_past_the_rate_posts_wait_in_order(provisioner, alpha, beta):
    provisioner.advance(2 * MINUTE)
    provisioner.ok("limits", "posts_per_minute=2")
    ids = alpha.send_many("beta/manager", "abc")
    result = alpha.run("mail", "send", "beta/manager", "--text", "d", "--json")
    assert result.json["state"] == "queued"
    assert "limit of 2 posts a minute" in result.err
    assert beta.inbox() == ids[:2]
    provisioner.advance(MINUTE)
    assert alpha.json("mail", "outbox")["items"] == []
    assert beta.inbox() == [*ids, result.json["id"]]


def test_offers_are_rate_limited(provisioner, alpha, beta, gamma):
    provisioner.ok("limits", "offers_per_hour=1")
    error = alpha.error("link", "offer", "gamma")
    assert error["code"] == "rate_limited"
    assert alpha.json("link", "list")["offered"] == []
    provisioner.advance(DAY)
    link(alpha, gamma)


def test_only_a_receipt_with_news_gets_past_a_full_box(provisioner, alpha, beta, post):
    id = alpha.send("beta/manager")
    provisioner.ok("limits", "box_entries=2")
    receipts = [
        mail(beta, alpha, over=alpha, type="receipt", state="read", ids=(id,), text=text)
        for text in ("x" * 30_000, "", "")
    ]
    assert post(beta, *receipts) == ["too_large", "held", "box_entries"]


def test_a_removed_machine_cannot_go_on_filling_the_box(provisioner, alpha, beta, post):
    statement = mail(alpha, beta, type="statement")
    receipts = [mail(alpha, beta, type="receipt", state="read") for _ in range(2)]
    beta.ok("link", "remove", "alpha")
    provisioner.ok("limits", "offers_per_hour=2")  # Its offer was one.
    assert post(alpha, statement, *receipts) == ["no_link", "held", "offers_per_hour"]


def test_mail_cannot_pose_as_a_removal_to_reach_a_key_that_ended(provisioner, alpha, beta, post):
    sealed = seal(mail(alpha, beta), Peer.of(alpha).keys).replace(b'{"type"', b'{"state":"removed","type"')
    beta.lose_key(provisioner)
    assert post(alpha, sealed) == ["malformed"]
    assert provisioner.query("SELECT * FROM unread") == []


def test_another_machine_cannot_make_an_agent_reachable(alpha, beta):
    link_id = alpha.json("link", "list")["links"][0]["id"]
    body = Place(bytes(32), (Address("beta", "ghost"),)).to_json()
    sender, now = Peer.of(alpha), system_clock()
    items = [
        sender.item("mail", Peer.of(beta).party(to), now, agent="sol", link=link_id, body=body)
        for to in ("ghost", "manager")
    ]
    alpha.client().exchange(
        ExchangeRequest("0", None, tuple(Post(seal(item, sender.keys), again=True) for item in items))
    )
    assert beta.json("mail", "reply", items[1].route.id, "--text", "hi")["uncopied"] == ["beta/ghost"]
    assert alpha.error("mail", "send", "beta/ghost", "--text", "hi")["code"] == "unknown_agent"
