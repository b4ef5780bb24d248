"""The allowlist: which commands run on which kind of machine."""

from agentwatch.cli.core.spec import Need
from agentwatch.errors import NotRegistered, WrongRole
from agentwatch.machine.state.home import Home
from agentwatch.machine.state.settings import home_of_the_install

_INSTEAD = {"link": "There, links take a password: use the Links page, or see agentwatch gateway link list"}


def check(words: str, needs: Need) -> None:
    home = Home.of_this_process()
    if Need.MAILBOX in needs and home.is_tunnel:
        mark = home.gateway if home.gateway.exists() else home.api_token
        raise WrongRole(
            f"agentwatch {words} is for mailbox machines, and {mark} marks this as a tunnel machine.",
            _INSTEAD.get(words.partition(" ")[0], "There, mail signs as the session that the command runs in."),
        )
    if Need.GATEWAY in needs:
        refuse_on_mailbox_machine(words)
        if not home.gateway.exists():
            hint = "Run: agentwatch register --name NAME --tunnel" + (
                "" if home_of_the_install(home).install.exists() else " --provisioner URL"
            )
            raise NotRegistered(f"This machine is not registered: there is no {home.gateway}.", hint)


def refuse_on_mailbox_machine(words: str) -> None:
    home = Home.of_this_process()
    if not home.mailbox.exists():
        return
    hint = "Here, session list --at and the board commands reach the gateway of a linked machine."
    if home.api_token.exists():
        hint = (
            f"This box also has {home.api_token}, so it looks like a tunnel machine. "
            f"Move {home.mailbox} away, and the full CLI works again."
        )
    raise WrongRole(f"agentwatch {words} needs a gateway, and {home.mailbox} marks this as a mailbox machine.", hint)
