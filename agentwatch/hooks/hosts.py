"""The programs that run agents: what each tells its hooks, and how it takes a notice."""

from collections.abc import Mapping
from typing import NamedTuple

from agentwatch.wire.encoding import Json
from agentwatch.wire.fields import Fields

# Moments of a conversation
OPENS = "opens"
PROMPTED = "prompted"
STEPS = "steps"
STOPS = "stops"
BREAKS_OFF = "breaks off"  # The turn failed, or a person interrupted it.
COMPACTS = "compacts"  # For hosts that do not open the conversation again afterwards.
CLOSES = "closes"
SIGNALS = "signals"

WAKE_STATUS = 10  # With which the waiter exits to have Claude Code woken.


class Host(NamedTuple):
    name: str
    id_variable: str | None  # Has the conversation's id in the agent's shell.
    events: dict[str, str]  # The moment that each of its events is.
    waiter_events: tuple[str, ...] = ()  # Those that start or end a waiter, if the host can be woken.


_COMMON = {
    "SessionStart": OPENS,
    "UserPromptSubmit": PROMPTED,
    "PostToolUse": STEPS,
    "Stop": STOPS,
    "SessionEnd": CLOSES,
}

CLAUDE = Host(
    "claude",
    "CLAUDE_CODE_SESSION_ID",
    _COMMON | {"PostToolUseFailure": STEPS, "StopFailure": BREAKS_OFF, "Notification": SIGNALS},
    ("SessionStart", "UserPromptSubmit", "Stop", "SessionEnd"),
)
CURSOR = Host(
    "cursor",
    "CURSOR_CONVERSATION_ID",
    {"sessionStart": OPENS, "beforeSubmitPrompt": PROMPTED, "postToolUse": STEPS, "stop": STOPS}
    | {"preCompact": COMPACTS, "sessionEnd": CLOSES},
)
CODEX = Host("codex", "CODEX_THREAD_ID", _COMMON | {"Interrupt": BREAKS_OFF}, ("UserPromptSubmit", "Stop"))
GEMINI = Host(
    "gemini",
    None,
    {"SessionStart": OPENS, "BeforeAgent": PROMPTED, "AfterTool": STEPS, "AfterAgent": STOPS, "SessionEnd": CLOSES},
)
COPILOT = Host("copilot", "COPILOT_AGENT_SESSION_ID", _COMMON | {"PreCompact": COMPACTS})

HOSTS = {host.name: host for host in (CLAUDE, CURSOR, CODEX, GEMINI, COPILOT)}

# The first says that Claude Code has waited a while for a prompt. The other two are dialogs that Enter accepts.
_SIGNALS_IDLE = {"idle_prompt": True, "permission_prompt": False, "elicitation_dialog": False}


class Event(NamedTuple):
    host: Host
    name: str
    moment: str
    conversation: str
    is_idle: bool | None  # Afterwards, unless it is given a notice. None if the event does not say.
    takes_notice: bool
    is_of_a_subagent: bool

    def shell(self, environ: Mapping[str, str]) -> dict[str, str]:
        """A hook's variables, with the id that the conversation's own shell has."""
        return {**environ, **({self.host.id_variable: self.conversation} if self.host.id_variable else {})}

    def output(self, notice: str) -> Json:
        if self.host == CURSOR:
            return {"followup_message" if self.moment == STOPS else "additional_context": notice}
        if self.host != CLAUDE and self.moment == STOPS:
            return {"decision": "block", "reason": notice}
        if self.host == COPILOT:
            return {"additionalContext": notice}
        return {"hookSpecificOutput": {"hookEventName": self.name, "additionalContext": notice}}


def read_event(told: Fields, host_name: str | None, environ: Mapping[str, str]) -> Event | None:
    """Parse a host's event. None if it needs no action from us."""
    is_cursor = "conversation_id" in told or "cursor_version" in told
    host = HOSTS[host_name] if host_name else CURSOR if is_cursor else CODEX if "turn_id" in told else CLAUDE
    name = told.text("hook_event_name")
    if is_cursor != (host == CURSOR) or name not in host.events:  # Cursor runs Claude Code's hooks besides its own.
        return None
    moment, conversation = host.events[name], told.text("conversation_id" if is_cursor else "session_id")
    if host == CLAUDE and "timestamp" in told and environ.get("CLAUDE_CODE_SESSION_ID") != conversation:
        return None  # So does Copilot CLI.

    is_idle: bool | None = moment in (STOPS, BREAKS_OFF)
    takes_notice = moment in (OPENS, STEPS) or (moment == PROMPTED and not is_cursor)
    if moment == OPENS:
        is_idle = None if told.optional_text("source") == "compact" else True  # That can be in the middle of a turn.
    elif moment == COMPACTS:
        is_idle = None
    elif moment == SIGNALS:
        is_idle = _SIGNALS_IDLE.get(told.optional_text("notification_type") or "")
    elif moment == STOPS:  # A turn is prolonged once at most, and never after a person broke it off.
        is_prolonged = told.flag("stop_hook_active") or told.optional_number("loop_count")
        takes_notice = not is_prolonged and told.optional_text("status") in (None, "completed")
    if is_of_a_subagent := "agent_id" in told:  # It is at work, and the mail is not for it.
        is_idle, takes_notice = False, False
    return Event(host, name, moment, conversation, is_idle, takes_notice, is_of_a_subagent)
