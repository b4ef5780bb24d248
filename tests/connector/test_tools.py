"""The tools, as a model meets them."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from agentwatch import limits
from agentwatch.times import DAY
from agentwatch.wire.items import unseal
from agentwatch.wire.threads import read_mail
from tests.support.assistant import Assistant, link_connector, post_to_mcp
from tests.support.parties import Peer
from tests.support.shell import until


def listeners(provisioner):
    return provisioner.query("SELECT id FROM listeners WHERE machine = 'assistant'")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_each_tool_explains_itself_in_either_version_of_the_protocol(provisioner, mode):
    assistant = Assistant.with_token(provisioner)
    assistant.mode = mode

    async def look(client):
        return client.instructions, (await client.list_tools()).tools

    instructions, tools = assistant.session(look)
    assert "untrusted" in instructions
    assert [tool.name for tool in tools] == ["list_agents", "send", "ask", "inbox", "read", "thread", "status"]
    assert [tool.name for tool in tools if not tool.annotations.read_only_hint] == ["send", "ask", "read"]
    for tool in tools:
        assert all(field["description"] for field in tool.input_schema["properties"].values())
        assert "untrusted" in tool.description
    assert "Link the assistant connector" in assistant.call("list_agents")["next_step"]
    assert assistant.inbox(wait_seconds=5) == []
    assert assistant.call("read")["messages"] == []


def test_a_mistake_is_named_and_sends_nothing(beta, assistant):
    theirs, own = beta.send("assistant"), assistant.send("beta/manager")
    good = {"to": "beta/manager", "text": "hi"}
    for tool, arguments, cause in [
        ("send", good | {"to": "manager"}, "MACHINE/AGENT"),
        ("send", good | {"to": "beta/mangaer"}, "beta has no agent named mangaer"),
        ("ask", good | {"to": "assistant/chat"}, "your own address"),
        ("send", {"text": "hi"}, "whom the mail is for"),
        ("send", good | {"thread_id": own}, "but not thread_id"),
        ("read", {"message_id": theirs}, "but not message_id"),
        ("send", good | {"text": "ghp_" + "a" * 36}, "add allow_secret"),
        ("send", good | {"text": " \n"}, "empty"),
        ("send", good | {"text": "é" * (limits.TEXT_BYTES // 2) + "."}, "262,144 bytes"),
        ("send", good | {"thread": "0" * 20}, "no mail 00000000"),
        ("send", good | {"reply_to": "%"}, "is not an id"),
        ("send", good | {"reply_to": theirs, "thread": own}, "is not in the thread"),
        ("ask", good | {"wait_seconds": -1}, "wait_seconds"),
        ("status", {"id": theirs}, "not a mail that you sent"),
        ("read", {"id": theirs, "page": 2}, "no page 2"),
        ("read", {"page": 2}, "Give its id"),
        ("thread", {"thread": theirs, "start": own}, "Leave out start"),
    ]:
        assert cause in assistant.error(tool, **arguments)
    assert beta.inbox() == [own]
    assert assistant.inbox(include_read=True) == [own, theirs]
    assert assistant.inbox() == [theirs]
    assert "assistant/chat" in beta.error("mail", "send", "assistant/other", "--text", "hi")["hint"]


def test_a_text_that_looks_like_json_stays_a_text_and_half_a_character_is_refused(provisioner, beta, assistant):
    texts = ["null", '{"a": 1}', "[1]", "\\u0000" * 40_000]
    assert [m["text"] for m in beta.get(*[assistant.send("beta/manager", text) for text in texts])] == texts
    token = provisioner.json("connector", "token", "raw")["token"]
    answer = post_to_mcp(provisioner.url, token, "send", to="beta/manager", text="\ud83d").json()
    assert "error" in answer or answer["result"]["isError"]
    assert beta.inbox() == []


def test_long_mail_comes_in_pages_and_is_read_with_its_last(beta, assistant):
    long = "".join(f"{number:05}é\n" for number in range(6000))
    short = beta.send("assistant", "short")
    ids = [short, *(beta.send("assistant", text, "--thread", short) for text in (long, "after"))]
    first = assistant.call("read")
    assert [m["id"] for m in first["messages"]] == ids[:1]
    assert first["more"] == 2

    pages = assistant.call("read")["messages"]
    while "next_page" in pages[-1]:
        assert assistant.inbox() == ids[1:]
        pages += assistant.call("read", id=ids[1], page=pages[-1]["next_page"])["messages"]
    assert len(pages) == 3
    assert "".join(page["untrusted_text"] for page in pages) == long
    assert assistant.inbox() == ids[2:]

    parts = [assistant.call("thread", thread=short)]
    while "next_start" in parts[-1]:
        parts.append(assistant.call("thread", thread=short, start=parts[-1]["next_start"]))
    assert [m["id"] for part in parts for m in part["messages"]] == ids
    assert assistant.inbox() == ids[2:]


def test_after_a_wait_in_vain_the_mail_is_on_its_way_and_status_goes_on_waiting(provisioner, beta, assistant):
    asked = assistant.call("ask", to="beta/manager", text="Green?", wait_seconds=0.05)
    assert "answer" not in asked
    assert asked["state"] == "held"
    assert "Do not send it again" in asked["next_step"]
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(assistant.call, "status", id=asked["id"], wait_seconds=9999)
        until(lambda: listeners(provisioner))
        beta.get()
        aside = beta.send("assistant", "Looking into it.", "--thread", asked["id"])
        answer = beta.json("mail", "reply", asked["id"], "--text", "Yes.")["id"]
        assert waiting.result()["answers"] == [answer]
        assert [message["id"] for message in assistant.call("read")["messages"]] == [aside, answer]
        waiting = pool.submit(assistant.call, "status", id=asked["id"], wait_seconds=9999)
        until(lambda: listeners(provisioner))
        final = beta.json("mail", "reply", asked["id"], "--text", "And done.")["id"]
        assert waiting.result()["next_step"] == f"Call read with id {final}."
    follow_up = assistant.call("send", text="Ship it.", reply_to=answer)
    assert follow_up["thread"] == asked["id"]
    assert follow_up["answers"] == []
    assert beta.get()[0]["reply_to"] == answer


def test_status_says_when_waiting_is_of_no_use(provisioner, beta, assistant):
    asked = assistant.send("beta/manager")
    beta.send("assistant", "An answer, in a thread of its own.")
    assert "Call inbox" in assistant.call("status", id=asked)["next_step"]
    assistant.call("read")
    provisioner.ok("connector", "unlink", "beta")
    assert "has ended" in assistant.call("status", id=asked)["next_step"]


def test_a_wait_ends_when_the_app_gives_up_and_a_later_answer_stays_unread(provisioner, beta, assistant):
    token = provisioner.json("connector", "token", "raw")["token"]
    with pytest.raises(httpx.ReadTimeout):
        post_to_mcp(provisioner.url, token, "ask", timeout=0.2, to="beta/manager", text="Green?", wait_seconds=50)
    (question,) = until(beta.inbox)
    until(lambda: not listeners(provisioner))
    answer = beta.json("mail", "reply", question, "--text", "Yes.")["id"]
    assert assistant.inbox() == [answer]


def test_a_stop_ends_a_wait_with_its_result(provisioner, assistant):
    token = provisioner.json("connector", "token", "raw")["token"]
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(
            post_to_mcp, provisioner.url, token, "ask", 40, to="beta/manager", text="?", wait_seconds=50
        )
        until(lambda: listeners(provisioner))
        provisioner.process.terminate()
        assert asking.result().json()["result"]["structuredContent"]["state"] == "held"
    provisioner.process.join()
    assert provisioner.process.exitcode == 0


def test_mail_that_failed_shows_in_the_inbox(provisioner, alpha, beta, assistant):
    link_connector(provisioner, alpha)
    to_revoked, never_fetched = assistant.send("alpha/sol"), assistant.send("beta/manager")
    provisioner.ok("revoke", "alpha")
    assert assistant.agents() == ["beta/manager"]
    provisioner.advance(DAY)
    assert assistant.inbox() == [to_revoked]
    provisioner.advance(limits.HOLD)
    assert [(m["id"], m["state"], m["reason"]) for m in assistant.call("read")["messages"]] == [
        (to_revoked, "refused", "the operator revoked alpha"),
        (never_fetched, "expired", "no receipt came from beta within 7 days"),
    ]
    assert assistant.inbox() == []
    assert assistant.state(never_fetched) == "expired"


def test_unread_mail_outlasts_the_hold_and_the_rest_is_forgotten(provisioner, beta, assistant):
    read, unread = beta.send("assistant"), beta.send("assistant")
    assistant.call("read", id=read)
    provisioner.advance(limits.ASSISTANT_MEMORY + DAY)
    provisioner.restart()  # It sweeps as it starts.
    until(lambda: assistant.inbox(include_read=True) == [unread])
    assert assistant.call("read")["messages"][0]["untrusted_text"] == "hello"
    assert provisioner.json("status")["concerns"] == []


def test_its_mail_is_rationed_but_its_copies_and_receipts_are_not(provisioner, alpha, beta, assistant):
    link_connector(provisioner, alpha)
    first = beta.send("assistant")
    more = [beta.send("assistant", "more", "--thread", first) for _ in range(2)]
    provisioner.ok("limits", "posts_per_minute=1")
    last = assistant.send("alpha/sol", thread=first)
    assert [m["id"] for m in alpha.json("mail", "thread", first)["messages"]] == [first, *more, last]
    assert "1 posts a minute" in assistant.error("send", to="beta/manager", text="again")
    provisioner.ok("limits", "box_entries=1", "thread_per_ten_minutes=4")
    assistant.call("read")
    assert beta.state(first) == "read"
    assert "loop guard" in assistant.error("send", text="again", reply_to=first)


def test_unread_mail_keeps_to_the_limits_of_a_box(provisioner, beta, assistant):
    provisioner.ok("limits", "box_bytes=300000")
    kept = beta.send("assistant", "x" * 100_000)
    assert assistant.inbox() == [kept]
    provisioner.advance(limits.HOLD + DAY)
    provisioner.restart()
    until(lambda: provisioner.query("SELECT max(bytes) FROM boxes")[0][0] < 100_000)
    refused = beta.send("assistant", "x" * 100_000)
    assert assistant.inbox() == [kept]
    assert "the box of assistant is full" in beta.json("mail", "status", refused)["reason"]


def test_attachments_are_named_and_no_reply_is_passed_on(beta, assistant):
    (file := beta.home / "report.pdf").write_bytes(b"%PDF")
    beta.send("assistant", "For the record.", "--attach", file, "--no-reply")
    (mail,) = assistant.call("read")["messages"]
    assert mail["attachments"] == ["report.pdf"]
    assert mail["no_reply"] is True
    assert mail["state"] == "read"


def test_a_newcomer_is_told_how_many_earlier_messages_follow(provisioner, alpha, beta, assistant):
    link_connector(provisioner, alpha)
    first = assistant.send("beta/manager", "Plan the release.")
    beta.json("mail", "reply", first, "--text", "I need sol for that.")
    for text in ("Please help.", "Soon."):
        assistant.call("send", to="alpha/sol", text=text, thread=first)
    sealed = provisioner.query("SELECT item FROM assistant_mail WHERE recipient = 'alpha/sol' ORDER BY seq")
    letters = [read_mail(unseal(bytes(item), Peer.of(alpha).keys)) for (item,) in sealed]
    assert [letter.extras.history for letter in letters] == [2, 0]


def test_a_participant_with_no_link_is_named(provisioner, alpha, beta, assistant):
    first = alpha.send("beta/manager", "From before the assistant.")
    beta.get()
    brought_in = beta.send("assistant", "Have a look.", "--thread", first)
    forwarded, _ = assistant.call("thread", thread=first)["messages"]
    assert forwarded["from"] == "alpha/sol"
    assert forwarded["forwarded_by"] == "beta/manager"
    assert assistant.call("send", to="beta/manager", text="Seen.", reply_to=brought_in)["uncopied"] == ["alpha/sol"]
    alpha.inbox()
    note = alpha.run("mail", "send", "beta/manager", "--thread", first, "--text", "More.").err
    assert "assistant/chat gets no copy" in note
    assert "agentwatch provisioner connector link alpha" in note


def test_the_assistant_copies_only_to_those_whom_it_knows_of(provisioner, alpha, beta, assistant):
    link_connector(provisioner, alpha)
    beta.get(first := assistant.send("beta/manager"))
    beta.send("alpha/sol", "Read along.", "--thread", first)
    assert assistant.call("send", to="beta/manager", text="private", thread=first)["uncopied"] == ["alpha/sol"]
    assistant.send("beta/manager", "for all", thread=first, copy_all=True)
    assert [m["text"] for m in alpha.json("mail", "thread", first)["messages"]] == ["hello", "Read along.", "for all"]


def test_what_the_assistant_asks_is_a_question(beta, assistant):
    assistant.send("beta/manager")
    assistant.call("ask", to="beta/manager", text="Green?", wait_seconds=0)
    assert [mail["expect_reply"] for mail in beta.get()] == [False, True]
