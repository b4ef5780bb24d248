import re

from hypothesis import given, settings
from hypothesis import strategies as st

from agentwatch import limits
from agentwatch.cli.core.console import escaped
from agentwatch.cli.mail.transcript import paginate, size
from agentwatch.machine.mail import reading
from agentwatch.machine.sync import exchange
from agentwatch.machine.sync.findings import Findings
from agentwatch.times import HOUR
from tests.support.printed import line_of
from tests.support.shell import PROGRAM

NOBODY = {"CURSOR_CONVERSATION_ID": None}
UNKNOWN = "0" * 20


def follow(host, first):
    """Run each `next:` command as printed, and return all the outputs."""
    outputs = [first]
    while step := re.search(r"(?m)^next[^:]*: (.*)", outputs[-1]):
        outputs.append(host.sh(step[1]).out)
    for output in outputs:
        assert len(output.encode()) <= limits.PAGE_BYTES
        assert output.splitlines()[-1].startswith("end · ")
    return outputs


def unquoted(lines):
    return "".join(line[2:] if line.startswith("|+") else "\n" + line[2:] for line in lines if line[0] == "|")[1:]


def test_get_prints_the_envelope_the_text_and_commands_that_run_anywhere(alpha, beta):
    id = alpha.send("beta/manager", "one\n\ntwo\n")
    envelope, *text, reply, hand_off, end = beta.ok("mail", "get", id, **NOBODY).splitlines()
    assert envelope == f"{id} · from alpha/sol · to beta/manager · agent"
    assert text == ["| one", "| ", "| two"]
    assert end == "end · 1 message"
    assert re.fullmatch("hand-off: .*chat-of-manager.*", hand_off)
    assert f" · thread {id[:8]} · " in beta.sh(reply.removeprefix("reply: ")).out
    thread = line_of("thread", alpha.ok("mail", "get", *alpha.inbox(), **NOBODY))
    assert alpha.sh(thread).out.endswith("| TEXT\nend · 2 messages\n")


def test_read_mail_is_printed_again_and_marked_so(alpha, beta):
    id = alpha.send("beta/manager")
    assert ["read before" in beta.ok("mail", "get", id) for _ in range(2)] == [False, True]
    assert beta.run("mail", "get", id, "--raw")[1:] == ("hello", f"agentwatch: {id} was read before.\n")


def test_an_id_names_its_agent(alpha, beta):
    for number in range(25):
        beta.add_agent(f"agent-{number}")
    id = alpha.send("beta/agent-0")
    assert beta.json("mail", "status", id, **NOBODY)["state"] == "delivered"
    assert beta.get(f' "{id[:8].upper()}", ')[0]["to"] == "beta/agent-0"
    assert alpha.json("mail", "status", id, **NOBODY)["state"] == "read"


def test_an_unknown_id(beta):
    for verb in (["get"], ["status"], ["reply", "--text=hi"]):
        error = beta.error("mail", *verb, UNKNOWN, **NOBODY)
        assert error["message"] == f"{UNKNOWN} is not waiting in any agent's mailbox on this machine."
    assert beta.error("mail", "get", UNKNOWN)["message"] == f"{UNKNOWN} is not waiting in manager's mailbox."


def test_an_unknown_id_among_known_ones(alpha, beta):
    a, c, d = (alpha.send("beta/manager", text) for text in "acd")
    result = beta.run("mail", "get", a, UNKNOWN, c)
    assert result.status == 1
    assert re.findall(r"(?m)^\| (.)", result.out) == ["a", "c"]
    assert UNKNOWN in result.err
    assert beta.inbox() == [d]
    result = beta.run("mail", "get", UNKNOWN, "--json", d)
    assert result.status == 1
    assert result.json["error"]["code"] == "unknown_id"
    assert result.json["messages"][0]["id"] == d
    assert beta.inbox() == []


def test_get_without_an_id_reads_the_agents_own_mail_oldest_first(alpha, beta):
    beta.add_agent("coder")
    first, theirs, second = (alpha.send(f"beta/{agent}") for agent in ("manager", "coder", "manager"))
    page = beta.json("mail", "get", "--limit", 1)
    assert [message["id"] for message in page["messages"]] == [first]
    assert page["more"] == 1
    assert [message["id"] for message in beta.get()] == [second]
    assert beta.ok("mail", "get") == "No unread mail.\n"
    assert beta.inbox(AGENTWATCH_AGENT="coder") == [theirs]


def test_output_stops_between_messages_and_leaves_the_rest_unread(alpha, beta):
    ids = alpha.send_many("beta/manager", [f"{n}" * 7000 for n in range(5)])
    first = beta.ok("mail", "get")
    assert beta.inbox() == ids[2:]
    assert re.findall(r"(?m)^\| (\d)", "".join(follow(beta, first))) == list("01234")
    assert beta.inbox() == []
    assert re.findall(r"(?m)^\| (\d)", "".join(follow(beta, beta.ok("mail", "get", *ids[::-1])))) == list("43210")


def test_a_long_message_comes_in_pages_and_is_read_with_the_last(alpha, beta):
    text = "a short line\n" * 1000 + "é" * 20_000
    id = alpha.send("beta/manager", text)
    first = beta.ok("mail", "get", id)
    assert " · page 1 of 4\n" in first
    assert beta.inbox() == [id]
    assert unquoted("".join(follow(beta, first)).splitlines()) == text
    assert alpha.state(id) == "read"
    assert beta.run("mail", "get", id, "--page", 5).status == 2


def test_a_page_has_room_for_the_most_participants_and_attachments(alpha, beta):
    names = [f"{number:02}".ljust(32, "n") for number in range(limits.PARTICIPANTS - 2)]
    for name in names[: limits.ATTACHMENTS]:
        (alpha.home / (name * 6)).write_text("attached")
    attached = [f"--attach={alpha.home / (name * 6)}" for name in names[: limits.ATTACHMENTS]]
    id = alpha.send("beta/manager", "x" * 20_000, "--expect-reply", *attached)
    beta.ok("agent", "messaging", "--set", "Use the tool SendToAgent, with the conversation {conversation}")
    beta.inbox()
    beta.query("UPDATE messages SET participants = participants || ?", "".join(f" {n}/{n}" for n in names))
    pages = follow(beta, beta.ok("mail", "get", id, **NOBODY))
    assert len(pages) == 2
    assert names[-1] in pages[0]
    assert "\nhand-off: " in pages[0]


def test_a_long_thread_comes_in_pages(alpha, beta):
    texts = ["a" * 9000, "b" * 9000, "c" * 20_000, "d"]
    thread = alpha.send("beta/manager", texts[0])
    for text in texts[1:]:
        alpha.send("beta/manager", text, "--thread", thread)
    assert unquoted("".join(follow(beta, beta.ok("mail", "thread", thread))).splitlines()) == "\n".join(texts)
    assert len(beta.inbox()) == 4
    assert beta.json("mail", "thread", thread, "--limit", 3)["more"] == 1


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.text(st.characters(exclude_characters="\r\n"), max_size=3), st.integers(1, 6000)), max_size=5)
)
def test_pages_are_bounded_and_lose_nothing(runs):
    lines = [piece * times for piece, times in runs] + ["last"]
    pages = paginate("\n".join(lines))
    assert all(0 < size(page) < limits.PAGE_BYTES for page in pages)
    assert unquoted(line for page in pages for line in page) == "\n".join(map(escaped, lines))


def test_recover_since_gives_back_what_was_read(provisioner, alpha, beta):
    assert beta.ok("mail", "recover") == "Nothing to recover.\n"
    beta.get(alpha.send("beta/manager", "long ago"))
    provisioner.advance(HOUR)
    beta.get(alpha.send("beta/manager", "just now"))
    unread = alpha.send("beta/manager")
    assert [message["text"] for message in beta.json("mail", "recover", "--since", "30m")["messages"]] == ["just now"]
    assert beta.inbox() == [unread]


def test_history_lists_the_latest_in_and_out(alpha, beta):
    ids = [alpha.send("beta/manager"), beta.send("alpha/sol"), alpha.send("beta/manager")]
    *rows, more = alpha.ok("mail", "history", "--limit", 2).splitlines()
    assert [(row.split()[0], row.split()[-1]) for row in rows] == [(ids[1], "unread"), (ids[2], "held")]
    assert more.startswith("next (1 older): ")


def test_the_inbox_lists_50_and_its_work_does_not_grow_with_read_mail(alpha, beta):
    def add(state, count):
        beta.query(
            """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?2)
            INSERT INTO messages (id, agent, folder, kind, sender, recipient, nonce, thread, thread_secret,
                participants, sent_at, expires_at, bytes, state)
            SELECT ?1 || i, agent, folder, kind, sender, recipient, nonce, ?1 || i, thread_secret,
                participants, sent_at, expires_at, bytes, ?1 FROM n, messages WHERE seq = 1""",
            state,
            count,
        )

    def steps():
        """SQLite's count of instructions: exact, where a time would depend on the machine."""
        counted = []
        with beta.opened() as machine:
            machine.store._db.set_progress_handler(lambda: counted.append(1), 1)
            exchange.sync(machine, beta.client(), Findings())
            reading.inbox(machine, "manager", limits.ROWS)
        return len(counted)

    alpha.send("beta/manager")
    beta.inbox()
    add("delivered", 1999)
    with_none = steps()
    add("read", 20_000)
    assert steps() <= with_none + 10
    *rows, more = beta.ok("mail", "inbox").splitlines()
    assert len(rows) == 50
    assert more == "1950 more; --limit 2000 lists all"


def test_a_backlog_larger_than_one_exchange_arrives_whole_and_in_order(alpha, beta):
    ids = alpha.send_many("beta/manager", ["small"] * (limits.BATCH_ITEMS + 1) + ["x" * limits.TEXT_BYTES] * 6)
    assert beta.inbox() == ids
    assert {message["state"] for message in alpha.json("mail", "history", "--limit", 1000)["messages"]} == {"delivered"}


def test_rules_name_every_kind_and_the_platforms_tool(beta):
    beta.ok("agent", "messaging", "--set", "SendToAgent")
    assert list(beta.json("mail", "rules")["kinds"]) == ["agent", "assistant", "board", "notice"]
    assert beta.ok("mail", "rules").endswith("own messaging: SendToAgent\n")


def test_skipping_pages_does_not_make_a_mail_read(alpha, beta):
    id = alpha.send("beta/manager", "line of text\n" * 2500)
    beta.ok("mail", "get", id)
    skipped = beta.ok("mail", "get", id, "--page", 3)
    assert f"mail get {id} --page 2\n" in skipped
    assert beta.inbox() == [id]
    assert " · page 1 of 3\n" in beta.ok("mail", "recover")
    follow(beta, skipped)
    assert alpha.state(id) == "read"


def test_a_mistyped_agent_is_pointed_out_once(beta):
    notes = [beta.run("mail", "get", AGENTWATCH_AGENT="mangaer").err for _ in range(2)]
    note = f"mangaer is a new agent on this machine, beside manager. If that is a slip: {PROGRAM} agent remove mangaer"
    assert notes == [f"agentwatch: {note}\n", ""]
