"""Tasks and comments, as `bd` gives them and as results carry them."""

import re
from typing import NamedTuple

from agentwatch.wire.fields import UNICODE, Fields

QUESTION_LABEL = "human"  # How beads marks a question for the operator.
RESPONDED, DISMISSED = "Responded", "Dismissed"  # The reasons for which such a question is closed.

_ONE_WORD = re.compile(r"[^\s\ud800-\udfff]{1,200}")


class Task(NamedTuple):
    id: str
    title: str
    status: str
    priority: int
    type: str
    assignee: str | None
    created_by: str | None
    is_question: bool
    comments: int
    close_reason: str | None

    @property
    def is_closed(self) -> bool:
        return self.status == "closed"

    @property
    def outcome(self) -> str:
        """What became of the task, if it is a question."""
        if not self.is_closed:
            return "waiting"
        is_dismissed = (self.close_reason or "").lower().startswith(DISMISSED.lower())
        return "dismissed" if is_dismissed or not (self.reason or self.comments) else "answered"

    @property
    def reason(self) -> str | None:
        """Why it was closed, if someone said more than that it was."""
        return None if self.close_reason in (RESPONDED, DISMISSED, "Closed") else self.close_reason

    @classmethod
    def from_bd(cls, f: Fields) -> "Task":
        is_question = QUESTION_LABEL in f.texts("labels", UNICODE, most=10_000)
        return cls._of(f, f.optional_text("issue_type"), is_question, f.optional_number("comment_count"))

    @classmethod
    def from_json(cls, f: Fields) -> "Task":
        return cls._of(f, f.optional_text("type"), f.flag("is_question"), f.optional_number("comments"))

    @classmethod
    def _of(cls, f: Fields, kind: str | None, is_question: bool, comments: int | None) -> "Task":
        return cls(
            id=f.text("id", _ONE_WORD),
            title=f.text("title"),
            status=f.text("status"),
            priority=f.optional_number("priority") or 0,
            type=kind or "task",
            assignee=f.optional_text("assignee") or None,
            created_by=f.optional_text("created_by"),
            is_question=is_question,
            comments=comments or 0,
            close_reason=f.optional_text("close_reason"),
        )


class Comment(NamedTuple):
    author: str
    created_at: str
    text: str

    @classmethod
    def from_json(cls, f: Fields) -> "Comment":
        return cls(f.text("author"), f.text("created_at"), f.text("text"))
