"""A bug is an error in the usual form, and is never taken for damage."""

import pytest

from agentwatch.machine.store import messages


@pytest.mark.parametrize(
    "mistyped", ["SELECT txet FROM texts", "SELECT 1 FROM txets", "SELEC 1", "INSERT INTO meta VALUES (1)"]
)
def test_a_fault_in_a_statement_is_a_bug(alpha, beta, monkeypatch, mistyped):
    id = alpha.send("beta/manager")
    beta.may_crash = True
    with monkeypatch.context() as patch:
        patch.setattr(messages, "text_of", lambda store, message: store.value(mistyped))
        error = beta.error("mail", "get", id, status=70)
    assert error["code"] == "bug"
    assert error["hint"].endswith("traceback.txt.")
    assert "store.value(mistyped)" in beta.paths.traceback.read_text()
    assert beta.inbox() == [id]


def test_a_store_that_lacks_a_column_is_damaged(alpha, beta):
    id = alpha.send("beta/manager")
    beta.query("ALTER TABLE texts RENAME COLUMN text TO other")
    assert "it has no texts.text" in beta.error("mail", "get", id, status=65)["message"]
