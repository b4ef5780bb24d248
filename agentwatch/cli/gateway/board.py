"""The `board` commands that call a linked machine's gateway."""

import json
from collections.abc import Iterable

from agentwatch import errors, limits
from agentwatch.cli.core import inputs
from agentwatch.cli.core.console import row, with_rest
from agentwatch.cli.core.hints import runnable
from agentwatch.cli.core.run import Run
from agentwatch.cli.mail import transcript
from agentwatch.gateway.boards.registry import Boards
from agentwatch.machine.operations import calling, posting
from agentwatch.wire.encoding import Json
from agentwatch.wire.fields import WORD, Fields
from agentwatch.wire.gateway.calls import BD, PROJECTS, Call
from agentwatch.wire.gateway.tasks import Comment, Task
from agentwatch.wire.names import PROJECT

_FOOTER_BYTES = 200


def projects(run: Run) -> None:
    if run.args.at is None:
        return _own_projects(run)
    name = run.args.at.machine
    found = calling.one(run.visit, str(run.args.at), Call(PROJECTS)).children("projects")
    reached = [{"name": board.text("name", PROJECT), "access": board.text("access", WORD)} for board in found]
    lines = [row(f"{name}/{board['name']}", board["access"]) for board in reached]
    return run.console.show({"machine": name, "projects": reached}, lines or [f"{name} offers no board to this link."])


def bd(run: Run) -> None:
    (name, project), typed = run.args.machine_project, run.args.arg
    flags, rest = (typed[: typed.index("--")], typed[typed.index("--") :]) if "--" in typed else (typed, [])
    words = [*(flag for flag in flags if flag != "--allow-secret"), *["--json"] * run.console.as_json, *rest]
    call = Call(BD, project, words=tuple(inputs.argument(word, "An argument") for word in words))
    result = calling.one(run.visit, name, call, allow_secret="--allow-secret" in flags)
    output, is_cut = result.text("output"), result.flag("cut")
    try:
        parsed = None if is_cut or not run.console.as_json else json.loads(output)
    except (ValueError, RecursionError):
        parsed = None
    record = {"board": f"{name}/{project}", "result": parsed, "output": output if parsed is None else None}
    run.console.show(record | {"cut": is_cut}, _fitted(output.strip("\n").splitlines(), is_cut))


def ready(run: Run) -> None:
    result = _call(run, "next", limit=run.args.limit)
    tasks, more = [Task.from_json(task) for task in result.children("tasks")], result.number("more")
    lines = with_rest([row(task.id, f"P{task.priority}", task.type, task.title) for task in tasks], more)
    _show(run, {"tasks": [task._asdict() for task in tasks], "more": more}, lines or ["No work is ready."])


def claim(run: Run) -> None:
    _change(run, "claim", "is yours until you release it, or make no board call for 24 hours", task=run.args.task)


def release(run: Run) -> None:
    _change(run, "release", "is free", task=run.args.task)


def reply(run: Run) -> None:
    _change(run, "reply", "has your comment", task=run.args.task, text=_text(run))


def ask(run: Run) -> None:
    _change(run, "ask", "waits for the operator. The answer will come as mail", text=_text(run))


def respond(run: Run) -> None:
    _change(run, "respond", "is answered", task=run.args.task, text=_text(run))


def dismiss(run: Run) -> None:
    has_text = (run.args.message, run.args.text, run.args.text_file) != (None, None, None)
    _change(run, "dismiss", "is dismissed", task=run.args.task, text=_text(run) if has_text else "")


def comments(run: Run) -> None:
    result = _call(run, "comments", task=run.args.task, limit=run.args.limit)
    (task, found), more = _discussion(result), result.number("more")
    earlier = _earlier(len(found), more)
    lines = [row(task.id, task.status, task.assignee, task.title), *earlier, *(_quoted(found) or ["No comments."])]
    _show(run, {"task": task._asdict(), "comments": [comment._asdict() for comment in found], "more": more}, lines)


def answers(run: Run) -> None:
    result = _call(run, "answers", limit=run.args.limit)
    questions, more = [_discussion(question) for question in result.children("questions")], result.number("more")
    records = [
        {"state": task.outcome, "task": task._asdict(), "comments": [comment._asdict() for comment in found]}
        for task, found in questions
    ]
    lines = [
        line
        for task, found in questions
        for line in (
            row(task.id, task.outcome, task.title, task.reason and f"closed with: {task.reason}"),
            *_quoted(found),
        )
    ]
    earlier = _earlier(len(questions), more)
    _show(run, {"questions": records, "more": more}, [*lines, *earlier] or ["You have asked nothing here."])


def _earlier(shown: int, more: int) -> list[str]:
    return [f"{more} earlier; --limit {shown + more} lists all"] if more else []


def _own_projects(run: Run) -> None:
    with run.visit.open() as machine:
        if not machine.is_tunnel:
            raise errors.Usage("Name the machine whose boards you want.", f"Usage: {run.command.usage}")
        boards, name = list(Boards(run.home.boards)), machine.name
    records = [{"name": board.name, "user": board.user, "directory": board.directory} for board in boards]
    lines = [row(*record.values()) for record in records]
    none = runnable("No boards. To offer one: agentwatch board add PROJECT DIR")
    run.console.show({"machine": name, "projects": records}, lines or [none])


def _call(run: Run, operation: str, task: str = "", text: str = "", limit: int = limits.ROWS) -> Fields:
    name, project = run.args.board
    call = Call(operation, project, task, limit=min(limit, limits.BOARD_ROWS), text=text)
    return calling.one(run.visit, name, call, allow_secret=bool(text) and run.args.allow_secret)


def _change(run: Run, operation: str, news: str, task: str = "", text: str = "") -> None:
    changed = Task.from_json(_call(run, operation, task, text).child("task"))
    _show(run, {"task": changed._asdict()}, [f"{changed.id} {news}."])


def _text(run: Run) -> str:
    args = run.args
    if args.message is not None and args.text is not None:
        raise errors.Usage("The text is given twice.", "Give it once, in quotes.")
    return posting.check_text(inputs.mail_text(args.text if args.message is None else args.message, args.text_file))


def _discussion(result: Fields) -> tuple[Task, list[Comment]]:
    return Task.from_json(result.child("task")), [Comment.from_json(comment) for comment in result.children("comments")]


def _quoted(found: Iterable[Comment]) -> list[str]:
    """Start each line of a text with `|`, as in mail, so that it cannot pass for our own output."""
    return [
        line
        for comment in found
        for page in ([row(f"by {comment.author}", comment.created_at)], *transcript.paginate(comment.text))
        for line in page
    ]


def _show(run: Run, record: Json, lines: list[str]) -> None:
    run.console.show({"board": "/".join(run.args.board)} | record, _fitted(lines))


def _fitted(lines: list[str], is_cut: bool = False) -> list[str]:
    room = limits.PAGE_BYTES - _FOOTER_BYTES
    for index, line in enumerate(lines):
        room -= transcript.size([line])
        if room < 0:
            lines, is_cut = lines[:index], True
            break
    return [*lines, "The output is cut here. Ask for less with --limit, or for more with --json."] if is_cut else lines
