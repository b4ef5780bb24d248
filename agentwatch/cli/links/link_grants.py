"""`link request`, `link grant` and `link revoke`."""

from agentwatch import errors
from agentwatch.cli.core.hints import runnable
from agentwatch.cli.core.run import Run
from agentwatch.cli.links import link
from agentwatch.machine.links import linking, requesting
from agentwatch.machine.machine import Machine
from agentwatch.machine.operations import reports
from agentwatch.wire import grants
from agentwatch.wire.links import Link
from agentwatch.wire.names import Address


def request(run: Run) -> None:
    whom, grant = run.args.whom, grants.typed_grant(run.args.grant, run.args.level)
    with run.visit.open() as machine:
        made = requesting.ask(machine, whom, link.registered_keys(run, machine, whom.machine), grant)
        run.visit.settle(machine)
        if made and (reason := reports.take_refusal(run.visit, made.id)):
            raise reason.error(Address(whom.machine))
    if made is None:
        granted = {"id": None, "to": str(whom), "grant": grant, "state": "granted", "expires_at": None}
        return run.console.show(granted, [f"The link with {whom} gives {grants.in_words(grant)} already."])

    if run.visit.outage and (failure := reports.queued(run.visit, "The request is queued", None)):
        raise failure
    record = link.request_json(machine, made)
    is_linked = any(made.user == each.user for each in machine.links.standing_with(made.party))
    wish = grants.in_words(grant) if is_linked else f"a new link, under the fingerprint {machine.fingerprint}"
    line = runnable(
        f"Asked {record['to']} for {wish}. Its operator has 24 hours; agentwatch link list shows the answer."
    )
    return run.console.show(record, [line])


def grant(run: Run) -> None:
    _check(run.args.grant)
    with run.visit.open() as machine:
        shown = link.restated(run, machine, linking.give(machine, _to_a_tunnel(machine, run.args.link), grants.LIST))
    run.console.show(*shown)


def revoke(run: Run) -> None:
    take_away(run, run.args.grant)


def take_away(run: Run, grant: str) -> None:
    """Take the grant away, for `link revoke` and `link remove --grant`."""
    _check(grant)
    with run.visit.open() as machine:
        shown = link.restated(
            run, machine, linking.take_away(machine, linking.named(machine, run.args.link), grants.LIST)
        )
    run.console.show(*shown)


def _check(typed: str) -> None:
    if (which := grants.typed_grant(typed)) != grants.LIST:
        hint = "To end the mail, run agentwatch link remove LINK. Boards are given on a gateway's Links page."
        raise errors.Usage(f"This command is for {grants.LIST}, not for {grants.in_words(which)}.", hint)


def _to_a_tunnel(machine: Machine, name: str) -> list[Link]:
    links = linking.named(machine, name)
    if any(each.user is None for each in links):
        raise errors.NoGateway(f"{name} is a mailbox machine, and only a tunnel machine keeps a list of agents.")
    return links
