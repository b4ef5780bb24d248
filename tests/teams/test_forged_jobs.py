"""What a hostile provisioner cannot do to a queue or a topic."""

import json
from unittest import mock

import pytest

from agentwatch.wire.encoding import to_base64
from tests.support.jobs import QUEUE, take, unread
from tests.support.servers import Answer


def sealed(provisioner, id):
    return provisioner.query("SELECT item FROM entries WHERE item_id = ? AND item IS NOT NULL", id)[0][0]


def hand_out(proxy, worker, item):
    """Have the worker's takes get this item, until it fails that."""

    def answer(request):
        if request.path != "/v1/lease":
            return proxy.forward(request)
        if request.json["operation"] != "take":
            proxy.be_honest()
        lease = {"item": to_base64(item), "attempt": 1, "attempts": 1, "length": 60_000, "until": 1}
        return Answer(200, json.dumps(json.loads(proxy.forward(request).body) | lease).encode())

    worker.point_at(proxy.url)
    proxy.answer = answer


@pytest.mark.parametrize("lie", [None, "another queue's", "a post", "altered", "from an ended token"])
def test_a_worker_runs_only_a_true_job_of_its_queue(crew, queue, topic, alpha, provisioner, proxy, lie):
    alpha.ok("queue", "create", "crew/other")
    sender, worker = crew.member(token := crew.token()), crew.member()
    id = sender.send({"another queue's": "crew/other", "a post": topic}.get(lie, queue))
    item = sealed(provisioner, id)
    provisioner.query("DELETE FROM jobs")
    if lie == "from an ended token":
        crew.revoke(token)
    hand_out(proxy, worker, item[:-1] + bytes([item[-1] ^ (lie == "altered")]))
    result = worker.run("--json", "job", "take", queue).json
    assert result["error"]["code"] == "timeout" if lie else result["job"]["id"] == id


def test_a_sender_takes_no_result_from_a_token_without_take(crew, queue, alpha, provisioner):
    id, worker = alpha.send(queue), crew.member(token := crew.token("--can", "send"))
    provisioner.query("UPDATE team_tokens SET can = 'send take' WHERE id = ?", token.id)
    with mock.patch("agentwatch.machine.teams.pairing.why_it_may_not", return_value=None):
        take(worker)
        assert worker.json("job", "done", id, "--text", "Forged.")["state"] == "held"
    (notice,) = unread(alpha)
    assert "may not take jobs" in notice
    assert "Forged." not in notice
    assert alpha.state(id) == "failed"


def test_a_job_is_not_done_on_the_provisioners_word(queue, alpha, provisioner):
    id = alpha.send(QUEUE)
    provisioner.query("UPDATE jobs SET state = 'done'")
    assert alpha.state(id) == "held"


def test_a_post_reaches_no_agent_that_does_not_follow_its_topic(crew, topic, alpha, provisioner):
    alpha.ok("topic", "create", "crew/other")
    member = crew.member()
    member.ok("topic", "follow", topic)
    alpha.send("crew/other", "Moved.")
    provisioner.query("UPDATE topic_posts SET topic = 'news'")
    alpha.send(topic, "News.")
    assert unread(member) == ["News."]
    assert [post["text"] for post in member.json("topic", "read", topic)["messages"]] == ["News."]
