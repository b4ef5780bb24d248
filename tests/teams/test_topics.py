"""Topics: a post is stored once, and each follower gets it in its inbox."""

from agentwatch import limits
from tests.support.crews import postgres  # noqa: F401
from tests.support.jobs import unread
from tests.support.shell import finish, until


def follower(crew, topic, *flags, token=None):
    member = crew.member(token)
    member.ok("topic", "follow", topic, *flags)
    return member


def test_each_follower_gets_each_later_post_in_one_order(crew, topic, alpha, provisioner):
    alpha.send(topic, "Early.")
    one, two, other = follower(crew, topic), follower(crew, topic), crew.member()
    sent = alpha.json("mail", "send", topic, "--text", "First.")
    other.send(topic, "Second.")
    one.send(topic, "Third.")
    assert sent["followers"] == 2
    assert one.json("topic", "list")["topics"] == [{"topic": topic, "followers": 2, "following": True, "unread": 2}]
    assert unread(one) == ["First.", "Second."]
    assert unread(two) == ["First.", "Second.", "Third."]
    assert other.inbox() == alpha.inbox() == []
    assert len(provisioner.query("SELECT 1 FROM entries WHERE item_id = ?", sent["id"])) == 2  # Its sender's too.
    assert not any(b"First" in item for item in provisioner.stored_items())


def test_a_post_rings_only_those_who_asked(crew, topic, alpha, provisioner):
    woken, quiet = follower(crew, topic, "--ring"), follower(crew, topic)
    alpha.send(topic, "Quiet.", "--quiet")
    id = alpha.send(topic)
    until(lambda: provisioner.rings_for(woken.address) == [id])
    assert provisioner.rings_for(quiet.address) == []
    woken.get(id)
    assert provisioner.rings_for(woken.address) == []
    assert alpha.state(id) == "held"


def test_a_wait_ends_with_a_post(crew, topic, alpha):
    waiting = follower(crew, topic, "--ring").start("wait", "mail")
    until(lambda: crew.provisioner.query("SELECT 1 FROM listeners"))
    id = alpha.send(topic)
    assert id in finish(waiting).out


def test_a_reply_goes_to_the_author_alone(crew, topic, alpha):
    one, two = follower(crew, topic), follower(crew, topic)
    id = alpha.send(topic, "News.")
    one.ok("mail", "reply", id, "--text", "Thanks.")
    assert unread(alpha) == ["Thanks."]
    assert unread(two) == ["News."]


def test_two_agents_of_one_machine_follow_and_read_apart(crew, topic, alpha):
    luna = {"AGENTWATCH_AGENT": "luna"}
    alpha.ok("topic", "follow", topic, **luna)
    alpha.ok("topic", "follow", topic)
    own, others = alpha.send(topic), crew.member().send(topic)
    assert [post["id"] for post in alpha.get()] == [others]
    assert alpha.inbox(**luna) == [own, others]


def test_unfollow_stops_later_posts(crew, topic, alpha):
    member = follower(crew, topic)
    alpha.send(topic, "Before.")
    member.ok("topic", "unfollow", topic)
    assert alpha.json("mail", "send", topic, "--text", "After.")["followers"] == 0
    assert unread(member) == ["Before."]


def test_any_member_reads_the_last_days_and_can_reply(crew, topic, alpha, provisioner):
    ids, member = [alpha.send(topic, text) for text in "abc"], crew.member()
    page = member.json("topic", "read", topic, "--limit", 2)
    assert ([post["text"] for post in page["messages"]], page["more"]) == (["b", "c"], 1)
    assert member.inbox() == []
    member.ok("mail", "reply", ids[-1], "--text", "Thanks.")
    assert unread(alpha) == ["Thanks."]
    provisioner.advance(limits.HOLD + limits.CLOCK_SKEW)
    member.clock = provisioner.clock
    assert member.json("topic", "read", topic)["messages"] == []


def test_follows_and_read_marks_outlast_the_store_and_a_week(crew, topic, alpha, provisioner):
    member = follower(crew, topic, token=crew.token("--idle", "never"))
    provisioner.advance(2 * limits.LONG_HOLD)
    alpha.clock = member.clock = provisioner.clock
    provisioner.restart()
    member.get(alpha.send(topic, "Read."))
    id = alpha.send(topic, "Unread.")
    member.paths.store.unlink()
    assert member.inbox() == [id]


def test_a_run_with_no_disk_gets_the_post_that_rang(crew, topic, alpha, provisioner, tmp_path):
    member = follower(crew, topic, "--ring")
    member.ok("identity", "export", "--to", tmp_path / "identity")
    identity = {"AGENTWATCH_IDENTITY": (tmp_path / "identity").read_text(), "AGENTWATCH_AGENT": "worker"}
    id = alpha.send(topic, "News.")
    until(lambda: provisioner.rings_for(member.address))
    assert [post["text"] for post in provisioner.host("run1").get(id, **identity)] == ["News."]
    assert provisioner.rings_for(member.address) == provisioner.host("run2").inbox(**identity) == []


def test_a_follower_far_behind_gets_every_post(crew, topic, alpha, provisioner, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_ITEMS", 10)
    provisioner.restart(BATCH_ITEMS=10)
    member = follower(crew, topic)
    alpha.send(topic)
    ids = alpha.send_many(topic, ["x"] * (2 * limits.BATCH_ITEMS + 1))
    assert member.inbox()[1:] == ids


def test_posts_and_follows_that_a_restore_lost_come_back_once(crew, topic, alpha, provisioner):
    early, late = follower(crew, topic), crew.member()
    provisioner.back_up()
    late.ok("topic", "follow", topic)
    alpha.send(topic, "First.")
    assert unread(early) == ["First."]
    provisioner.restore()
    alpha.send(topic, "Second.")
    assert unread(early) == ["Second."]
    assert unread(late) == ["First.", "Second."]


def test_a_revoked_member_reads_nothing_new(crew, topic, alpha):
    revoked, kept = follower(crew, topic), follower(crew, topic, token=crew.token())
    crew.revoke(crew.shared)
    assert alpha.json("mail", "send", topic, "--text", "New.")["followers"] == 1
    assert unread(kept) == ["New."]
    assert revoked.error("topic", "read", topic)["code"] == "token_ended"


def test_a_token_needs_post_to_write_and_nothing_to_follow(crew, topic, alpha):
    member = follower(crew, topic, token=crew.token("--can", "take"))
    assert member.error("mail", "send", topic, "--text", "x")["code"] == "not_permitted"
    assert alpha.error("mail", "ask", topic, "--text", "x", status=2)["code"] == "usage"
    alpha.send(topic, "News.")
    assert unread(member) == ["News."]


def test_a_removed_topic_takes_no_post_and_has_its_followers_when_made_again(crew, topic, alpha):
    member = follower(crew, topic)
    assert alpha.json("topic", "remove", topic)["followers"] == 1
    assert member.error("mail", "send", topic, "--text", "x")["code"] == "unknown_channel"
    alpha.ok("topic", "create", topic)
    alpha.send(topic)
    assert member.json("topic", "list")["topics"] == [{"topic": topic, "followers": 1, "following": True, "unread": 1}]


def test_a_machine_that_is_admitted_again_still_follows(crew, topic, alpha, gamma, provisioner):
    token = crew.admit(gamma)
    gamma.ok("topic", "follow", topic)
    crew.revoke(token)
    provisioner.restart()
    until(lambda: provisioner.query("SELECT 1 FROM members WHERE freed_at IS NOT NULL"))
    provisioner.advance(limits.HOLD + limits.CLOCK_SKEW)
    provisioner.restart()
    until(lambda: not provisioner.query("SELECT 1 FROM members WHERE machine = 'gamma'"))
    crew.admit(gamma)
    alpha.send(topic, "News.")
    assert unread(gamma) == ["News."]


def test_a_take_from_a_topic_says_what_it_is(crew, topic):
    error = crew.member().error("job", "take", topic)
    assert "crew/news is a topic" in error["message"]
    assert "queue create" not in error["hint"]


def test_a_follow_that_a_restore_loses_during_a_suspension_stands_afterwards(crew, topic, alpha, gamma, provisioner):
    suspend = ("team", "suspend", "crew", "--token", crew.admit(gamma).id)
    provisioner.back_up()
    gamma.ok("topic", "follow", topic)
    provisioner.ok(*suspend)
    provisioner.restore()
    gamma.inbox()
    provisioner.ok(*suspend, "--undo")
    alpha.send(topic, "Later.")
    assert unread(gamma) == ["Later."]


def test_a_follow_that_arrives_late_does_not_undo_a_later_one(crew, topic, alpha, proxy, diskless):
    member = crew.member()
    member.point_at(proxy.url)
    member.ok("topic", "follow", topic)
    member.ok("topic", "unfollow", topic)
    early = next(request for request in proxy.requests if request.json.get("posts"))
    assert proxy.forward(early).status == 200
    assert alpha.json("mail", "send", topic, "--text", "Unheard.")["followers"] == 0
    member.ok("topic", "follow", topic)
    assert proxy.forward(early).status == 200
    id = alpha.send(topic)
    assert [post["id"] for post in diskless(member)(AGENTWATCH_AGENT="worker").json("mail", "get")["messages"]] == [id]


def test_a_follow_that_has_to_wait_after_a_restore_misses_no_post(crew, topic, alpha, provisioner):
    other, member = alpha.json("topic", "create", "crew/other")["topic"], follower(crew, topic)
    provisioner.back_up()
    member.send("alpha/sol")
    member.ok("topic", "follow", other)
    provisioner.restore()
    posts = [alpha.send(other), alpha.send(topic)]
    provisioner.ok("limits", "posts_per_minute=1")
    assert member.inbox() == posts[1:]
    provisioner.ok("limits", "posts_per_minute=100")
    assert set(member.inbox()) == set(posts)


def test_a_repeated_follow_that_is_queued_over_a_restore_misses_no_post(crew, topic, alpha, provisioner, proxy):
    provisioner.back_up()
    member = follower(crew, topic)
    member.point_at(proxy.url)
    proxy.answer = lambda request: None if request.json.get("posts") else proxy.forward(request)
    member.ok("topic", "follow", topic, "--ring")
    provisioner.restore()
    id = alpha.send(topic)
    proxy.be_honest()
    assert member.inbox() == [id]
