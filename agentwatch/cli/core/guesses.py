"""What agents type to send a text before they have read the manual.

One loose word is the text. For any other near miss nothing is sent, and the hint is the whole command as it was meant.
"""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agentwatch.cli.core import inputs
from agentwatch.cli.core.console import escaped
from agentwatch.cli.core.hints import Verbatim
from agentwatch.cli.core.spec import Command
from agentwatch.errors import SecretInText, Usage
from agentwatch.program import command_line
from agentwatch.wire import guards
from agentwatch.wire.names import AGENT_ADDRESS, tidy

_TARGET = "--to"  # Stands for the command's first argument, which has no flag.
_MEANT = {
    **dict.fromkeys(("--message", "--body", "-m"), "--text"),
    **dict.fromkeys(("--message-file", "--body-file"), "--text-file"),
    _TARGET: _TARGET,
}
_CONTENT = ("--text", "--text-file", "--attach")
_FLAG = re.compile(r"--?[A-Za-z][\w-]*(=.*)?", re.DOTALL)  # Other words with a dash, as in "- first point", are text.
_FILE_NAME = re.compile(r"\S*(/|\.\w)\S*")
_LONGEST_ECHO = 2000  # Characters. A longer text would cost its writer more to read than to put back.
_BLANK = '"$TEXT"'  # Left as it is, this is an empty text, which is refused.


class _Part(NamedTuple):
    flag: str  # Empty for a loose word.
    value: str | None


_STDIN = _Part("--text-file", "-")


class Doubt(NamedTuple):
    """A loose text that has the form of an address, as `yes/no` has too. Only the machine can tell which it is."""

    machines: list[str]
    error: Usage  # For the case that one of them is known.


def settled(command: Command, rest: Sequence[str], *, as_json: bool) -> tuple[list[str], Doubt | None]:
    """The arguments in the form that the table gives. Raise `Usage` if that takes more than naming a loose text."""
    draft = _Draft(command, rest)
    if draft.mistakes:
        raise draft.correction(as_json=as_json)
    flags = (flag if value is None else f"{flag}={value}" for flag, value in draft.parts)
    words = [*flags, "--", draft.target]
    return words, draft.without_its_loose_address(as_json=as_json)


class _Draft:
    """A command line as it was meant, and a sentence on each mistake in what was typed."""

    def __init__(self, command: Command, rest: Sequence[str]) -> None:
        self._command = command
        self.mistakes: list[str] = []
        self.parts = list(self._scan(rest))
        self.target = self._take_target()
        self._loose_text = self._place_loose_words()
        self._require_content()

    def without_its_loose_address(self, *, as_json: bool) -> Doubt | None:
        """If the loose text could be more addresses, correct the draft as if it were."""
        if not _is_list(word := self._loose_text):
            return None
        self.parts.remove(_Part("--text", word))
        self.target += f",{word}"
        self.mistakes.append("Several addresses need commas between them. To send an address as the text, use --text.")
        self._require_content()
        return Doubt([tidy(each).partition("/")[0] for each in word.split(",")], self.correction(as_json=as_json))

    def _require_content(self) -> None:
        if not self._has(*_CONTENT):
            is_piped = inputs.is_piped()
            self.parts.append(_STDIN if is_piped else _Part("--text", None))
            what = "A piped text" if is_piped else f"The text is missing: put it in place of {_BLANK}. A piped one"
            self.mistakes.append(f"{what} is read only with --text-file -.")

    def correction(self, *, as_json: bool) -> Usage:
        words = [self._shown(self.target)]
        for flag, value in self.parts:
            if value is None:
                words += [flag, _BLANK] if flag == "--text" else [flag]
            else:
                joint = "=" if value.startswith("-") and (flag, value) != _STDIN else " "
                words.append(flag + joint + self._shown(value))
        words += ["--json"] * (as_json and not self._has("--json"))
        start = command_line(*self._command.name.split(), agent=os.environ.get("AGENTWATCH_AGENT"))
        return Usage(" ".join(["Not sent.", *dict.fromkeys(self.mistakes)]), Verbatim(" ".join([start, *words])))

    def _scan(self, rest: Sequence[str]) -> Iterator[_Part]:
        named = (arg.bare.partition(" ") for arg in self._command.args[1:])
        takes_value = {flag: bool(value) for flag, _, value in named} | {"--json": False, _TARGET: True}
        words = iter(rest)
        for word in words:
            if word == "--":
                yield from (_Part("", each) for each in words)
            elif word == "-":
                self.mistakes.append("A dash alone does not stand for stdin.")
                yield _STDIN
            elif not _FLAG.fullmatch(word):
                yield _Part("", word)
            else:
                typed, equals, value = word.partition("=")
                if (flag := _MEANT.get(typed, typed)) not in takes_value:
                    raise self._unclear(f"Unrecognized flag: {typed[:20]}.")  # Too short to give a token away.
                if typed in _MEANT:
                    self.mistakes.append(f"There is no flag {typed}.")
                if equals or not takes_value[flag]:
                    yield _Part(flag, value if equals else None)
                else:
                    yield self._with_value(flag, next(words, None))

    def _with_value(self, flag: str, value: str | None) -> _Part:
        if (flag, value) == ("--text", "-"):
            self.mistakes.append("--text - would send a dash. If that is meant, write --text=-.")
            return _STDIN
        if value is None or value == "--" or (_FLAG.fullmatch(value) and " " not in value):
            raise Usage(f"{flag} needs a value after it.", f"If the value starts with a dash, write {flag}=VALUE.")
        return _Part(flag, value)

    def _take_target(self) -> str:
        """Take out the recipient, or the id of the mail to answer."""
        name = self._command.args[0].name
        found = [part for flag in (_TARGET, "") for part in self.parts if part.flag == flag]
        target = found[0].value if found else None
        is_text = target and len(target.split()) > 1 and not _is_list(target)
        if target is None or (is_text and len(found) == 1 and not self._has(*_CONTENT)):
            raise self._unclear(f"{name} is missing. It comes before the text.")
        place = self.parts.index(found[0])
        del self.parts[place]
        target = self._with_the_rest_of_its_list(target, place) if name == "TO" else target
        if self._has(_TARGET) or (found[0].flag and name != "TO"):
            raise self._unclear(f"Unrecognized flag: {_TARGET}.")
        agent, at, machine = tidy(target).partition("@")
        address = f"{machine}/{agent}" if at else agent.replace(":", "/")  # As in an email address, or for scp.
        if name == "TO" and address != tidy(target) and AGENT_ADDRESS.fullmatch(address):
            self.mistakes.append("An address is MACHINE/AGENT.")
            return address
        return target

    def _with_the_rest_of_its_list(self, target: str, place: int) -> str:
        """The shell cuts `A/x, B/y` in two, and the second address must not pass for the text."""
        while place < len(self.parts) and not self.parts[place].flag:
            word = self.parts[place].value or ""
            has_comma = target.rstrip().endswith(",") or word.startswith(",")
            if not (word == "," or _is_list(word)) or not (has_comma or self._has("--text", "--text-file")):
                break
            if not has_comma:
                self.mistakes.append("Several addresses need commas between them.")
            target += word if has_comma else f",{word}"
            del self.parts[place]
        return target

    def _place_loose_words(self) -> str:
        """A loose word is one more file to attach, the rest of an unquoted text, or the text, which is returned."""
        placed: list[_Part] = []
        loose: list[str] = []
        for part in self.parts:
            word, before = part.value or "", placed[-1] if placed else _Part("", None)
            if part.flag:
                placed.append(part)
            elif before.flag == "--attach" and os.path.exists(word):  # noqa: PTH110 (pathlib's raises for a long name)
                self.mistakes.append("Each file needs its own --attach.")
                placed.append(_Part("--attach", word))
            elif before.flag == "--attach" and _FILE_NAME.fullmatch(word):
                self.mistakes.append("The word after the attachment names no file. If it is the text, it needs --text.")
                loose.append(word)
            elif before.flag == "--text" and not loose:
                self.mistakes.append("A text of several words needs quotes.")
                placed[-1] = _Part("--text", f"{before.value} {word}")
            else:
                loose.append(word)
        self.parts = [_Part("--text", " ".join(loose)), *placed] if loose else placed
        if loose and _Part("--attach", "-") not in placed and inputs.is_piped(patience=0):
            raise Usage("Not sent. There is a text and a piped one.", "Use either --text TEXT or --text-file -.")
        if len(loose) > 1:
            self.mistakes.append("A text of several words needs quotes.")
        if sum(part.flag in ("--text", "--text-file") for part in self.parts) > 1:
            raise self._unclear("The text is given more than once, or a word is left over.")
        return " ".join(loose)

    def _shown(self, word: str) -> str:
        if len(word) > _LONGEST_ECHO or _has_secret(word):
            why = "is long" if len(word) > _LONGEST_ECHO else "seems to hold a secret"
            self.mistakes.append(f"What you typed {why}, so it is not repeated: put it in place of {_BLANK}.")
            return _BLANK
        return _quoted(word)

    def _has(self, *flags: str) -> bool:
        return any(part.flag in flags for part in self.parts)

    def _unclear(self, message: str) -> Usage:
        return Usage(message, f"Usage: {self._command.usage}")


def _is_list(word: str) -> bool:
    """Whether it is one address or more, and nothing else."""
    addresses = [tidy(each) for each in word.split(",") if each.strip()]
    return bool(addresses) and all(AGENT_ADDRESS.fullmatch(each) for each in addresses)


def _has_secret(word: str) -> bool:
    try:
        guards.refuse_secret(word)
    except SecretInText:
        return True
    return False


def _quoted(word: str) -> str:
    """Quote a word for any POSIX shell, on one line. printf spells what the console would escape, like a newline."""
    if escaped(word) == word:
        return shlex.quote(word)
    spelled = {"\\": r"\\", "\n": r"\n"}
    for character in set(word) - set(spelled):
        if escaped(character) != character:
            spelled[character] = "".join(f"\\0{byte:03o}" for byte in character.encode(errors="surrogateescape"))
    return f'"$(printf %b {shlex.quote(word.translate(str.maketrans(spelled)))})"'
