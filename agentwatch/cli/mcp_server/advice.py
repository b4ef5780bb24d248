"""Errors and notes for an agent that has tools, and perhaps no shell. Their own words name commands and flags."""

import re

from agentwatch import errors, limits
from agentwatch.cli.core.hints import runnable
from agentwatch.wire.encoding import Json

_OF_THE_CLI = re.compile(r"(?<![\w-])--[a-z]|agentwatch'? [a-z]+\b(?! is for)(?<! itself)|AGENTWATCH_AGENT")
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")
_MOST_CHARS = 600  # A message may quote an argument of any length.

# Each takes the place of the sentences that name a command.
_STEPS = {
    errors.Usage.code: "Mend the arguments, and call again.",
    errors.BadText.code: "Call again with a text.",
    errors.TooLarge.code: "Send it in several mails.",
    errors.SecretInText.code: "No tool sends it as it is.",
    errors.UnknownId.code: "mail_inbox lists your unread mail.",
    errors.UnknownThread.code: "Leave out thread to start a new one.",
    errors.UnknownAgent.code: "Call again with the right address.",
    errors.NotAnswerable.code: "To write in its thread, call mail_send with thread.",
    errors.OwnAgent.code: "Write to another address.",
    errors.KeyConflict.code: "Only for a further answer, call mail_reply with again.",
    errors.MaybeSent.code: "Repeat the very same call: that makes no second mail.",
    errors.PartlySent.code: "For that, call mail_send with thread.",
    errors.NotSent.code: "Before this run ends, call mail_inbox until it works: each call tries to send it.",
}


def failure(error: errors.AgentwatchError) -> Json:
    step = _without_commands(error.hint)
    if _OF_THE_CLI.search(error.hint):
        for_the_user = f"No tool mends this. Tell your user: {runnable(error.hint)}"
        step = f"{step} {_STEPS[error.code]}".strip() if error.code in _STEPS else for_the_user
    return {"code": error.code, "message": error.message[:_MOST_CHARS], "next": step}


def notes(said: list[str]) -> list[str]:
    worded = dict.fromkeys(_without_commands(note)[:_MOST_CHARS] for note in said)
    return [note for note in worded if note][: limits.RESULT_NOTES]


def _without_commands(words: str) -> str:
    kept = (sentence for sentence in _SENTENCE_END.split(words) if not _OF_THE_CLI.search(sentence))
    return re.sub(r"([Rr])un the command again", r"\1epeat the call", " ".join(kept))
