import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentwatch.errors import AgentwatchError, UnknownTask
from agentwatch.gateway.boards import allowed
from agentwatch.wire.gateway.calls import Call

OUTSIDE = (
    *("--db=x", "-C", "--profile", "--repo=x", "--rig=x", "--prefix=x", "--id=x", "--as-of=x", "--stat", "--help"),
    *("--file=x", "-f", "--body-file=x", "--description-file=x", "--design-file=x", "--stdin", "--metadata=@x"),
    *("--format=x", "--watch", "-w", "-rw", "--author=x", "--actor=x"),
)


def own_task(id):
    if id != "aw-1":
        raise UnknownTask(id)
    return id


def line(*words):
    return allowed.line(words, own_task)


@pytest.mark.parametrize(
    ("typed", "run"),
    [
        ("epic status", "epic status"),
        ("list --status in_progress -n 5 -r", "list --status=in_progress --limit=5 --reverse"),
        ("list --title --db=x", "list --title=--db=x"),
        ("show aw-1 --json aw-1", "show --json -- aw-1 aw-1"),
        ("comments add aw-1 -- --file=x", "comments add -- aw-1 --file=x"),
        ("create Fix -p=1 --parent aw-1", "create --priority=1 --parent=aw-1 -- Fix"),
    ],
)
def test_a_line_is_written_anew(typed, run):
    assert line(*typed.split()) == run.split()


@pytest.mark.parametrize(
    "typed",
    [
        *("close aw-1", "update aw-1 --claim", "delete aw-1", "sql x", "epic", "epic close-eligible", "--db=x list"),
        *("show", "show other-1", "list aw-1", "list --parent other-1", "list --limit", "list --all=false"),
        *("comments --json add aw-1 x", "comments -- add", "comments add aw-1", "create one two", "dep add aw-1 aw-1"),
    ],
)
def test_all_else_is_refused(typed):
    with pytest.raises(AgentwatchError):
        line(*typed.split())


def test_no_command_takes_a_flag_that_reaches_outside():
    for name in allowed._RULES:
        for flag in OUTSIDE:
            with pytest.raises(AgentwatchError, match="does not run over a link"):
                line(*name.split(), flag, "x")


WORDS = [
    "comments",
    "add",
    "comments add",
    "create",
    "list",
    "aw-1",
    "--",
    "--json",
    "-l",
    "a text",
    "-f x",
    "--db=x y",
]


@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=5))
def test_whatever_runs_needs_the_grant_that_was_checked_and_has_no_stray_flag(words):
    try:
        run = line(*words)
    except AgentwatchError:
        return
    assert Call("bd", words=tuple(words)).is_write == (run[0] == "create" or run[:2] == ["comments", "add"])
    before_the_operands = run[: run.index("--")] if "--" in run else run
    assert all(word.startswith(("--json", "--label")) for word in before_the_operands if word.startswith("-"))


ANY_WORD = st.sampled_from([*WORDS, *OUTSIDE, "-s", "--parent", "--title="]) | st.text("-= \nadb") | st.text()


@given(st.sampled_from(list(allowed._RULES)), st.lists(ANY_WORD, max_size=4))
def test_any_words_are_refused_or_written_with_listed_flags_only(name, words):
    try:
        run = line(*name.split(), *words)
    except AgentwatchError:
        return
    flags = (run[: run.index("--")] if "--" in run else run)[2 if " ".join(run[:2]) in allowed._RULES else 1 :]
    listed = {entry.rpartition("|")[2].rstrip("=") for entry in f"{allowed._RULES[name].flags} json".split()}
    assert {flag.partition("=")[0] for flag in flags} <= {f"--{flag}" for flag in listed}
