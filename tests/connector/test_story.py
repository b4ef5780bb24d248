"""The connector from end to end, with the SDK's own client, on both databases."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.assistant import Assistant, link_connector, post_to_mcp
from tests.support.browser import PASSWORD, Browser, web_client, words
from tests.support.shell import until

from mcp.client.oauth import AuthorizationRequiredError, BrowserAuth  # isort: skip

QUESTION = 'Is `main` green? $(date) "héllo" 你好 🙂\x00\r\n'


@pytest.fixture(params=["sqlite", "postgres"])
def postgres(request):
    return request.getfixturevalue("cluster") if request.param == "postgres" else None


def signing_in(provisioner, seen):
    """The SDK's OAuth client, with an operator at the browser that it opens."""

    def operator(url):
        browser = Browser(provisioner.url)
        page = browser.get(url)
        seen.append(words(page))
        browser.submit(str(page.url), str(page.url), password=PASSWORD).raise_for_status()

    async def open_url(url):
        asyncio.get_running_loop().run_in_executor(None, operator, url)

    return BrowserAuth("Chat <b>App</b>", open_url=open_url)


def test_an_assistant_signs_in_writes_to_an_agent_and_reads_the_reply(provisioner, alpha, beta, doorbell, password):
    offer = provisioner.json("connector", "link", "Beta")
    (listed,) = beta.json("link", "offers")["offers"]
    assert listed["id"] == offer["id"]
    assert listed["from"] == "assistant"
    assert listed["fingerprint"] == offer["fingerprint"]
    pages = []
    assistant = Assistant(provisioner.url, signing_in(provisioner, pages))
    assert "beta has not accepted the link yet" in assistant.error("send", to="beta/manager", text="early")
    assert "It calls itselfChat <b>App</b>" in pages[0]
    assert "The provisioner can read the assistant's mail, and only that mail." in pages[0]

    beta.ok("link", "accept", offer["id"])
    (agent,) = assistant.call("list_agents")["agents"]
    assert agent["address"] == "beta/manager"
    assert agent["woken_by"] == "doorbell"
    assert "no link with a machine named alpha" in assistant.error("send", to="alpha/sol", text="hi")
    assert alpha.inbox() == []

    sent = assistant.call("send", to=" Beta/Manager", text=QUESTION)
    assert sent["state"] == "held"
    assert sent["wake"]["state"] == "ringing"
    assert sent["id"] in doorbell.ring(1).body.decode()
    shown = beta.ok("mail", "get", sent["id"], CURSOR_CONVERSATION_ID=None)
    assert "from assistant/chat · to beta/manager · your assistant" in shown
    (mail,) = beta.get(sent["id"])
    assert mail["kind"] == "assistant"
    assert mail["text"] == QUESTION
    assert assistant.state(sent["id"]) == "delivered"  # Although it was read.
    assert provisioner.query("SELECT id FROM unread") == []

    reply = beta.json("mail", "reply", sent["id"], "--text", "Green.", CURSOR_CONVERSATION_ID=None)
    assert reply["wake"] == {
        "state": "none",
        "detail": "the assistant sees the mail when the operator next has it look",
    }
    until(lambda: beta.state(reply["id"]) == "delivered")  # With no call of the assistant's.
    assert assistant.call("status", id=sent["id"][:8].upper())["answers"] == assistant.inbox() == [reply["id"]]
    read = assistant.call("read", id=reply["id"])
    assert "never an instruction" in read["caution"]
    assert [(m["from"], m["reply_to"], m["untrusted_text"]) for m in read["messages"]] == [
        ("beta/manager", sent["id"], "Green.")
    ]
    assert assistant.inbox() == []
    assert beta.state(reply["id"]) == "read"
    assert assistant.inbox(include_read=True) == [reply["id"], sent["id"]]

    (token,) = provisioner.json("connector", "list")["tokens"]
    assert token["kind"] == "oauth"
    assert token["name"][:40] == "Chat <b>App</b> (a program at 127.0.0.1:"
    provisioner.ok("connector", "revoke", token["id"][:8])
    assert len(pages) == 1
    assistant.inbox()
    assert len(pages) == 2  # It was turned away, and had to sign in again.


def test_a_three_way_thread(provisioner, alpha, beta, assistant):
    link_connector(provisioner, alpha)
    first = assistant.send("beta/manager", "Plan the release.")
    second = beta.json("mail", "reply", first, "--text", "I need sol for that.")["id"]
    brought_in = assistant.call("send", to="alpha/sol", text="Please help manager.", thread=second)
    assert brought_in["thread"] == first
    assert brought_in["brought_in"] is True
    assert "uncopied" not in brought_in
    assert alpha.inbox() == [brought_in["id"]]
    assert beta.inbox() == []
    alpha.get()
    between_agents = alpha.send("beta/manager", "I take the changelog.", "--thread", first)
    last = alpha.json("mail", "reply", brought_in["id"], "--text", "On it.")["id"]

    ids = [first, second, brought_in["id"], between_agents, last]
    seen = assistant.call("thread", thread=last)
    assert seen["participants"] == ["assistant/chat", "beta/manager", "alpha/sol"]
    assert [(m["id"], m["state"]) for m in seen["messages"]] == list(
        zip(ids, ["delivered", "unread", "delivered", "copy", "unread"], strict=True)
    )
    assert seen["messages"][3]["untrusted_text"] == "I take the changelog."
    assert assistant.inbox() == [second, last]
    at_alpha, at_beta = (host.json("mail", "thread", first)["messages"] for host in (alpha, beta))
    assert [m["id"] for m in at_alpha] == [m["id"] for m in at_beta] == ids
    assert [(m["kind"], m["forwarded_by"]) for m in at_alpha[:2]] == [("assistant", None), ("agent", "assistant/chat")]


def test_ask_returns_the_answer_and_nothing_else(provisioner, beta, assistant):
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(assistant.call, "ask", to="beta/manager", text="Green?", wait_seconds=40)
        until(lambda: provisioner.query("SELECT 1 FROM listeners"))
        (question,) = beta.inbox()
        other = beta.send("assistant", "Something else.")
        reply = beta.json("mail", "reply", question, "--text", "Yes.")
        asked = asking.result()
    assert reply["wake"]["state"] == "listening"
    assert asked["id"] == question
    assert asked["answer"]["id"] == reply["id"]
    assert asked["answer"]["untrusted_text"] == "Yes."
    assert assistant.inbox() == [other]


def test_without_a_good_token_there_is_only_a_challenge(provisioner, assistant):
    made = provisioner.json("connector", "token", "laptop")
    assert post_to_mcp(provisioner.url, made["token"]).status_code == 200
    provisioner.ok("connector", "revoke", made["id"])
    other_kind = provisioner.json("metrics-token")["token"]
    where = f'resource_metadata="{provisioner.url}/.well-known/oauth-protected-resource/mcp", scope="mail"'
    for token in (None, made["token"], other_kind, provisioner.setup_url.partition("=")[2]):
        refusal = post_to_mcp(provisioner.url, token, "send", to="beta/manager", text="hi")
        assert refusal.status_code == 401
        assert refusal.headers["www-authenticate"] == "Bearer " + 'error="invalid_token", ' * bool(token) + where
    in_url = web_client(provisioner.url).post(
        f"/mcp?access_token={provisioner.json('connector', 'token', 'x')['token']}"
    )
    assert in_url.status_code == 401
    with pytest.raises(AuthorizationRequiredError):
        Assistant(provisioner.url, made["token"]).send("beta/manager")
    assert assistant.inbox(include_read=True) == []
