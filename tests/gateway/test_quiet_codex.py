"""Codex's screens, down to the cursor. tests/hosts has the real one woken before its first prompt."""

import pytest

from agentwatch.gateway.quiet_codex import awaits_input

SIGN = "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}"


@pytest.mark.parametrize(
    ("lines", "is_idle"),
    [
        (["  >_ OpenAI Codex", "", "────", f"{SIGN} Ask Codex to do anything"], True),
        ([f"{SIGN} agentwatch: mail waits for this session. The command", "  that reads it: agentwatch"], True),
        (["◦ Working (1s • esc to interrupt)", "", f"{SIGN} Ask Codex to do anything"], False),
        ([f"{SIGN} An earlier prompt", "", "Password:"], False),
        (["Welcome to Node.js", "> "], False),
        ([], False),
    ],
)
def test_only_its_input_with_no_work_going_on_counts(lines, is_idle):
    assert awaits_input(lines) == is_idle
