"""The marks of the mail that hooks have told an agent of: one empty file for each."""

import shutil

from agentwatch.machine.state.home import Home


def forget(home: Home, agent: str) -> None:
    """Have the next hook tell of all the agent's unread mail again."""
    shutil.rmtree(home.told / agent, ignore_errors=True)
    home.hook_calm.unlink(missing_ok=True)
