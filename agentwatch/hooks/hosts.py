"""The programs that run agents: where each keeps its hooks, what it tells them, and how it takes a notice."""

from typing import NamedTuple

from agentwatch.wire.encoding import Json
from agentwatch.wire.fields import Fields

# Moments of a conversation
OPENS = "opens"
PROMPTED = "prompted"
STEPS = "steps"
STOPS = "stops"
CLOSES = "closes"
SIGNALS = "signals"


class Host(NamedTuple):
    name: str
    file: str  # Under the home folder or a project's.
    folder_variable: str  # Moves that file's folder.
    id_variable: str
    events: dict[str, str]  # The moment that each of its events is.


_COMMON = {"SessionStart": OPENS, "UserPromptSubmit": PROMPTED, "PostToolUse": STEPS, "Stop": STOPS}
_CURSORS = {"sessionStart": OPENS, "beforeSubmitPrompt": PROMPTED, "postToolUse": STEPS, "stop": STOPS}

CLAUDE = Host(
    "claude",
    ".claude/settings.json",
    "CLAUDE_CONFIG_DIR",
    "CLAUDE_CODE_SESSION_ID",
    _COMMON | {"SessionEnd": CLOSES, "Notification": SIGNALS},
)
CURSOR = Host("cursor", ".cursor/hooks.json", "", "CURSOR_CONVERSATION_ID", _CURSORS | {"sessionEnd": CLOSES})
CODEX = Host("codex", ".codex/hooks.json", "CODEX_HOME", "CODEX_THREAD_ID", _COMMON)

HOSTS = {host.name: host for host in (CLAUDE, CURSOR, CODEX)}

# An interrupted turn has no Stop, but Claude Code signals that it waits. The other two are dialogs that Enter accepts.
_SIGNALS_IDLE = {"idle_prompt": True, "permission_prompt": False, "elicitation_dialog": False}


class Event(NamedTuple):
    host: Host
    name: str
    moment: str
    conversation: str
    is_idle: bool | None  # Afterwards, unless it is given a notice. None if the event does not say.
    takes_notice: bool

    def output(self, notice: str) -> Json:
        if self.host == CURSOR:
            return {"followup_message" if self.moment == STOPS else "additional_context": notice}
        if self.host == CODEX and self.moment == STOPS:
            return {"decision": "block", "reason": notice}
        return {"hookSpecificOutput": {"hookEventName": self.name, "additionalContext": notice}}


def read_event(told: Fields, host_name: str | None) -> Event | None:
    """Parse a host's event. None if it needs no action from us."""
    is_cursor = "conversation_id" in told or "cursor_version" in told
    host = HOSTS[host_name] if host_name else CURSOR if is_cursor else CODEX if "turn_id" in told else CLAUDE
    name = told.text("hook_event_name")
    if is_cursor != (host == CURSOR) or name not in host.events:  # Cursor runs Claude Code's hooks besides its own.
        return None
    moment, conversation = host.events[name], told.text("conversation_id" if is_cursor else "session_id")

    is_idle: bool | None = moment == STOPS
    takes_notice = moment in (OPENS, STEPS) or (moment == PROMPTED and not is_cursor)
    if moment == OPENS:
        is_idle = None if told.optional_text("source") == "compact" else True  # That can be in the middle of a turn.
    elif moment == SIGNALS:
        is_idle = _SIGNALS_IDLE.get(told.optional_text("notification_type") or "")
    elif moment == STOPS:  # A turn is prolonged once at most, and never after a person broke it off.
        is_prolonged = told.flag("stop_hook_active") or told.optional_number("loop_count")
        takes_notice = not is_prolonged and told.optional_text("status") in (None, "completed")
    if "agent_id" in told:  # A subagent is at work, and the mail is not for it.
        is_idle, takes_notice = False, False
    return Event(host, name, moment, conversation, is_idle, takes_notice)
