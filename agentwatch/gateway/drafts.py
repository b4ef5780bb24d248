"""Whether someone has left half a prompt in a pane, which Enter would submit with the notice."""

import re

from agentwatch.machine.state.home import Home
from agentwatch.machine.state.sessions import Session
from agentwatch.machine.tunnel import activity, tmux

_SGR = re.compile(r"\x1b\[([0-9;]*)m")
_PROMPT_SIGN = re.compile(r"[❯›>](\s|$)")  # noqa: RUF001 (Claude Code's and Codex's, at the start of their input)
_SIGN_WIDTH = 2  # With its space.
_COLOURS = (*range(30, 39), *range(90, 98))
_ENDS = {22: "dim", 27: "reversed", 39: "coloured"}


def may_be_in_pane(home: Home, session: Session, status: tmux.PaneStatus) -> bool:
    had_keys = status.last_key_at > activity.last_prompt_at(home, session)
    return may_be_in(tmux.cursor_line(session.pane), had_keys=had_keys)


def may_be_in(line: tmux.CursorLine, *, had_keys: bool) -> bool:
    """Whether the screen may show a draft. `had_keys` says that a person has pressed a key since the last prompt."""
    text = _SGR.sub("", line.styled)
    sign = _PROMPT_SIGN.match(text)
    if sign is None:  # An input of unknown form, or a later line of a known one.
        is_plainly_empty = line.is_cursor_shown and line.column == 0 and not text.strip()
        return had_keys and not is_plainly_empty
    if text[sign.end() :].startswith("agentwatch: ") and not had_keys:  # A notice whose Enter was withheld.
        return False
    is_cursor_past_the_sign = line.column > _SIGN_WIDTH
    return is_cursor_past_the_sign or bool(_unstyled(line.styled).removeprefix(text[0]).strip())


def _unstyled(styled: str) -> str:
    """The text in the plain style, which is what was typed. A placeholder is dim or coloured, and a cursor reversed."""
    first, *rest = _SGR.split(styled)
    plain, styles = first, set[str]()
    for codes, text in zip(rest[::2], rest[1::2], strict=True):
        for code in re.sub(r"([34]8);(5;\d+|2;\d+;\d+;\d+)", r"\1", codes).split(";"):
            styles = _after(styles, int(code or 0))
        plain += "" if styles else text
    return plain


def _after(styles: set[str], code: int) -> set[str]:
    begun = "dim" if code == 2 else "reversed" if code == 7 else "coloured" if code in _COLOURS else None
    ended = styles if code == 0 else {_ENDS.get(code)}
    return (styles | {begun}) if begun else styles - ended
