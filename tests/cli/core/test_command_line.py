"""What holds for every command: usage errors, --json, --help and the allowlist."""

import os
import sys
import typing

import pytest

from agentwatch.cli.core import parsing
from agentwatch.cli.core.arguments import Arguments
from agentwatch.cli.core.spec import Need
from agentwatch.cli.core.table import COMMANDS
from tests.support.shell import Shell, finish

ID = "0" * 20
SAMPLES = {
    "DURATION": "1d",
    "ID": ID,
    "OFFER_ID": ID,
    "THREAD": ID,
    "TOKEN_ID": ID,
    "TO": "b/x",
    "TEAM/NAME": "b/x",
    "MACHINE/PROJECT": "b/x",
    "GRANT": "mail.list",
    "COMMAND...": "/bin/true",
}


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path, CURSOR_CONVERSATION_ID="chat-of-sol")


def complete_line(command):
    required = (word for arg in command.args if arg.name[0] != "[" for word in arg.name.split())
    text = ["--text", "hi"] if "--text" in command.usage else []
    return [*command.name.split(), *(word if word[0] == "-" else SAMPLES.get(word, "x") for word in required), *text]


@pytest.mark.parametrize(
    "words",
    [
        "",
        "mail",
        "mail snd b/x",
        "bogus",
        "--limit 5 mail inbox",
        "mail inbox --lim 5",
        "mail inbox --limit 0",
        "mail inbox --limit many",
        "mail inbox extra",
        "mail status",
        "mail status short",
        "mail send b/x",
        "mail send b/x --text",
        "mail send b/x --text -",
        "mail send b/x --text -h",
        "mail send b/x hi -h",
        "mail send b/x --text --help",
        "mail send b/x --text --json hi",
        "mail send b/x --text a --text b",
        "mail send b/x --text a --text-file b",
        "mail send b/x --txt hi",
        "mail send b/x --text hi --key=",
        f"mail get {ID} {ID} --raw",
        "mail recover --since 30",
        "wait mail --timeout nan",
        "wait mail --timeout=-1",
        "agent messaging --set x --clear",
        "register --name a_b",
        "provisioner serve --listen 8750",
        "provisioner limits hold=3",
        "provisioner machines --database mysql://db",
        "provisioner doorbell set manager --url https://example.org",
        "provisioner doorbell set b/x --url https://example.org --kind carrier-pigeon",
    ],
)
def test_usage_errors_exit_2_and_touch_nothing(shell, words):
    as_json = shell.run("--json", *words.split())
    assert as_json.status == 2
    assert as_json.json["error"]["code"] == "usage"
    assert as_json.err == ""
    if "--json" not in words:
        as_text = shell.run(*words.split())
        assert as_text.status == 2
        assert as_text.out == ""
        assert as_text.err.count("\n") == 2
    assert list(shell.home.iterdir()) == []


def test_json_works_anywhere_on_the_line(alpha):
    for place in range(4):
        words = ["mail", "inbox", "--limit=1"]
        words.insert(place, "--json")
        assert alpha.run(*words).json == {"messages": [], "more": 0, "synced": True}


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_every_command_has_help(shell, command):
    lines = shell.ok(*command.name.split(), "--help").splitlines()
    assert lines[:2] == [command.usage, command.summary]
    assert len(lines) == 3 + len(command.args)
    assert f"  {command.name} " in shell.json("-h", "--all")["help"]


@pytest.mark.parametrize("name", [name for name, command in COMMANDS.items() if Need.HOME in command.needs])
def test_before_registration_a_command_says_to_register(shell, name):
    more = ["0" * 20] * (name in ("mail unread", "claim check")) + ["--repo=app"] * name.startswith("claim ")
    line = ["job", "add", "b/x", "--each=-", "--batch=b"] if name == "job add" else complete_line(COMMANDS[name])
    result = shell.run(*line, *more, stdin=b"x")
    assert result.status == {"mail rules": 0, "register": 2, "team join": 2}.get(name, 1)
    says_to_register = "--provisioner URL" in (result.out if name == "doctor" else result.err)
    assert says_to_register == (name not in ("mail rules", "team join"))


@pytest.mark.parametrize("words", ["restart", "health", "session start x", "gateway serve"])
def test_a_mailbox_machine_refuses_gateway_commands_naming_its_file(alpha, words):
    error = alpha.error(*words.split())
    assert error["code"] == "wrong_role"
    assert str(alpha.paths.mailbox) in error["message"]
    assert "tunnel" not in error["hint"]
    alpha.paths.api_token.touch()
    assert "looks like a tunnel machine" in alpha.error(*words.split())["hint"]


@pytest.mark.parametrize("words", ["agent list", "agent register --name x", "wait mail", "link offers"])
def test_a_tunnel_machine_refuses_mailbox_commands(shell, words):
    token = shell.home / ".config/agentwatch/tokens/api-token"
    token.parent.mkdir(parents=True)
    token.touch()
    assert shell.error(*words.split())["code"] == "wrong_role"


def test_a_home_that_cannot_be_used_is_named(shell):
    (shell.home / ".local").write_text("a file")
    error = shell.error("whoami")
    assert error["code"] == "file_error"
    assert str(shell.home) in error["message"]


def test_without_the_server_extra_the_provisioner_says_how_to_get_it(shell):
    script = "import sys; sys.modules['sqlalchemy'] = None; from agentwatch.__main__ import main; sys.exit(main())"
    result = finish(shell.launch([sys.executable, "-c", script, "provisioner", "machines"]))
    assert result.status == 1
    assert ".[server]" in result.err


def test_version_into_a_closed_pipe_is_no_traceback(shell):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as closed:
        assert "Traceback" not in finish(shell.start("--version", stdout=closed)).err


def test_version(shell):
    assert shell.spawn("--version").out == f"agentwatch {shell.json('--version')['version']}\n" == "agentwatch 0.1.0\n"


def test_each_argument_has_the_type_that_handlers_take_it_for():
    declared = typing.get_type_hints(Arguments)
    for command in COMMANDS.values():
        for arg in command.args:
            flag, _, value = arg.bare.partition(" ")
            kind = str if arg.read is str else typing.get_type_hints(arg.read)["return"]
            if arg.name.endswith(("...", "...]")):
                kind = list[kind]
            elif flag.startswith("--") and not value:
                kind = bool
            elif arg.name.startswith("[") and not arg.default:
                kind |= None
            assert declared[parsing._key(arg)] in (kind, kind | None), (command.name, arg.name)
