"""A registered machine signs requests with one part spoiled. The provisioner answers each, and fails at none."""

import httpx
from hypothesis import given, settings
from hypothesis import strategies as st

from agentwatch.wire.encoding import to_base64, to_json
from agentwatch.wire.http import requests
from agentwatch.wire.http.exchange import Cursor, ExchangeRequest, Forecast, Post
from agentwatch.wire.http.uploads import Piece
from agentwatch.wire.items import seal
from tests.support.parties import Peer
from tests.support.spoiling import spoiled_line

ID = "0" * 20


def test_bodies_and_routes(provisioner, alpha, beta):
    me, link, identity = Peer.of(alpha), alpha.json("link", "list")["links"][0]["id"], alpha.client().provisioner_id
    now, to, statuses = provisioner.clock(), Peer.of(beta), []
    mail = me.mail(to, link, now, attachments=(ID,), digest=ID, nonce=bytes(16))
    items = [mail, me.offer(to, now), me.item("receipt", to.party(), now, link=link, state="read", ids=(ID,))]
    posts, names = (Post(seal(mail, me.keys), ID),), [("sol",), ("old",), ("beta",), (ID,)]
    bodies = {
        "exchange": ExchangeRequest(
            "1", None, posts, *names, provisioner.url, {"sol": Forecast("idle")}, True
        ).to_json(),
        "register": {"machine": "alpha", "role": "mailbox", "invite": None},
        "wait": {"cursor": Cursor(1, "0").to_json(), "agent": "sol", "timeout": 0},
        "upload": Piece(ID, 0, 0, bytes(17)).to_json(),
        "download": {"owner": alpha.fingerprint, "id": ID, "number": 0},
    }

    def posting(line):
        return to_json({"version": "1", "posts": [{"item": to_base64(line + b"\nsealed")}]})

    any_body = [st.tuples(st.just(route), spoiled_line(to_json(body))) for route, body in bodies.items()]
    any_route = [st.tuples(st.just("exchange"), spoiled_line(item.route.line()).map(posting)) for item in items]

    @settings(max_examples=400)
    @given(st.one_of(*any_body, *any_route))
    def ask(route_and_body):
        request = requests.Request("POST", f"/v1/{route_and_body[0]}", route_and_body[1])
        headers = requests.sign(request, me.keys, identity, provisioner.clock())
        statuses.append(client.post(request.target, content=request.body, headers=headers).status_code)
        assert statuses[-1] in (200, 400, 403, 409)

    with httpx.Client(base_url=provisioner.url, trust_env=False) as client:
        ask()
    assert min(statuses.count(200), statuses.count(400)) > 50
    id = beta.send("alpha/sol")
    assert id in alpha.inbox()
