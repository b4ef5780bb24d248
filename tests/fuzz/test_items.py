"""A linked machine signs and seals whatever it likes. Each item is taken or set aside, and mail goes on."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentwatch.machine.items import entries
from agentwatch.machine.store import messages
from agentwatch.times import MINUTE, system_clock
from agentwatch.wire import routes, threads
from agentwatch.wire.attachments import Sealer
from agentwatch.wire.encoding import to_base64
from agentwatch.wire.gateway.calls import Call
from agentwatch.wire.http.exchange import Cursor, Entry
from agentwatch.wire.ids import NONCE_BYTES, channel_id, pair_id
from agentwatch.wire.items import Draft, Party, compose, seal
from agentwatch.wire.links import Side
from agentwatch.wire.names import Address
from tests.support.crews import Crew
from tests.support.parties import Peer
from tests.support.spoiling import spoiled


def one_of_each_type(host, sender):
    """Drafts that the host would take as they are. One with no link is its own."""
    me, mail_id = Peer.of(host), host.send(sender.address)
    with host.opened() as machine:
        (link,) = machine.links.standing(sender.name)
    attachment = Sealer().attachment("notes.txt")._replace(owner=sender.fingerprint)
    place = threads.Place(bytes(32), (Peer.of(sender).party("x").address,), mail_id)
    letter = {"to": me.party(host.agent), "agent": sender.agent, "text": "hi"}
    mail = Draft(routes.MAIL, link=link.id, body=place.to_json() | threads.Extras((attachment,)).to_json(), **letter)
    original = threads.read_mail(compose(mail, Peer.of(sender).party(), system_clock()))
    others = {
        routes.RECEIPT: {"state": "refused", "ids": (mail_id,), "body": {"reason": {"code": "box_bytes", "limit": 9}}},
        routes.OFFER: {"body": Side(user="alice").to_json()},
        routes.STATEMENT: {"body": Side(2, ("mail.sessions", "mail.list")).to_json() | {"offer": link.offer_hash}},
        routes.REQUEST: {"body": {"grant": "mail.list", "user": "alice"}},
        routes.ANSWER: {"body": {"answer": "approved", "offer": link.id}},
        routes.AGENT_LIST: {"body": {"agents": [{"name": "sol", "last_active": 7}]}},
        routes.WAKE: {"state": "failing", "ids": (mail_id,)},
        routes.CALL: {"body": Call("bd", "app", words=("list",)).body(system_clock() + MINUTE)},
        routes.RESULT: {"body": {"call": mail_id}, "text": "{}"},
    }
    drafts = [mail, Draft(routes.COPY, link=link.id, body=threads.copy_body(original), **letter)]
    drafts += [Draft(type, me.party(), **{"link": link.id} | fields) for type, fields in others.items()]
    notice = {"seed": to_base64(bytes(32)), "text": "It expired."}
    return [*drafts, Draft(routes.NOTICE, me.party(), agent=host.agent, ids=(mail_id,), body=notice)]


def those_of_a_team(host, worker, provisioner):
    """The host's own job, post, follow and cancellation, and the worker's failure of a job."""
    Crew(provisioner, worker).admit(host)
    queue = Address.of(host.json("queue", "create", "crew/build")["queue"])
    id, me = host.send(queue), Peer.of(host)
    with worker.opened() as machine:
        team = machine.teams.named("crew")
        member = {"member": team.credentials(machine.party())}
    with host.opened() as machine:
        place = messages.sent(machine.store, id).place
    about = {"agent": host.agent, "team": team.root, "channel": queue}
    to_all = {"to": Party(queue, team.charter.mail_keys), "link": channel_id(team.root, queue.agent), "text": "hi"}
    to_its_sender = {"to": me.party(host.agent), "link": pair_id(team.root, host.fingerprint, worker.fingerprint)}
    return [
        Draft(routes.JOB, body={"batch": "b", "position": 0}, work=routes.Work(round=1, key=id), **to_all, **about),
        Draft(routes.POST, **to_all, **about),
        Draft(routes.FOLLOW, me.party(), state=routes.RINGING, **about),
        Draft(routes.CANCELLATION, me.party(), ids=(id,), **about),
        Draft(routes.FAILURE, body=place.to_json() | member, work=routes.Work(id, id), **to_its_sender, **about),
    ]


@pytest.mark.parametrize("part", ["route", "header", "body"])
def test_an_item_with_a_spoiled(provisioner, alpha, beta, part):
    peer, itself, faults = Peer.of(alpha), Peer.of(beta), []
    drafts = one_of_each_type(beta, alpha) + those_of_a_team(beta, alpha, provisioner)
    assert sorted(draft.type for draft in drafts) == sorted(routes.TYPES)

    def take(draft, spoil):
        draft = draft._replace(nonce=len(faults).to_bytes(NONCE_BYTES, "big"))
        sender = peer if draft.link and draft.type not in routes.TO_A_CHANNEL else itself
        item = compose(draft, sender.party(), system_clock())
        *lines, text = item.signed.split(b"\n")
        route, header = map(json.loads, lines)
        parts = {"route": route, "header": header, "body": header["body"]}
        parts[part] = spoil(parts[part])
        header = header | {"body": parts["body"]} if part == "body" else parts["header"]
        signed = b"\n".join((json.dumps(parts["route"]).encode(), json.dumps(header).encode(), text))
        faults.append(entries.take(machine, Entry(Cursor(1, "0"), seal(item._replace(signed=signed), sender.keys))))

    @settings(max_examples=400)
    @given(st.sampled_from(drafts), st.data())
    def take_spoiled(draft, data):
        take(draft, lambda value: data.draw(spoiled(value)))

    with beta.opened() as machine, machine.transaction():
        for draft in drafts:
            take(draft, lambda value: value)
        assert faults == [None] * len(drafts)
        take_spoiled()
    assert len(set(faults)) > 3
    assert [fault for fault in faults if fault and "this build fails" in fault] == []
    for words in ("mail get", "mail history", "mail export", "link list", "link offers", "job list", "logs"):
        beta.ok(*words.split())
    id = alpha.send("beta/manager")
    assert id in beta.inbox()
