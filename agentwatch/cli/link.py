"""`link offer`, `offers`, `accept`, `decline`, `list`, `remove` and `identity`."""

from agentwatch import errors
from agentwatch.cli.console import counted, row, with_rest
from agentwatch.cli.lifecycle import Run
from agentwatch.cli.send import QUEUED
from agentwatch.machine import linking, outbox
from agentwatch.machine.machine import Machine
from agentwatch.times import rfc3339
from agentwatch.wire.encoding import Json
from agentwatch.wire.links import Link
from agentwatch.wire.names import Address
from agentwatch.wire.routes import LINK_ITEMS


def offer(run: Run) -> None:
    name = run.args.machine
    with run.visit() as machine:
        if name == machine.name:
            raise errors.Usage(f"{name} is this machine.", "Name the other one.")
        run.sync(machine, keys_of=(name,))
        run.require_provisioner()
        if name not in run.findings.keys:
            raise errors.UnknownMachine(f"No machine named {name} is registered at the provisioner.")
        link = linking.offer(machine, name, run.findings.keys[name], run.args.fingerprint)
        state = _post(run, machine, link)
        own = machine.fingerprint
    lines = [
        f"Offered a link to {name}, whose fingerprint is {link.keys.fingerprint}.",
        f"To accept, run there: agentwatch link accept {link.id} --fingerprint {own}",
    ]
    run.console.show({"id": link.id, "to": name, "fingerprint": link.keys.fingerprint, "state": state}, lines)


def offers(run: Run) -> None:
    with run.visit() as machine:
        received = machine.links.offers_received(machine.clock())
        waiting = {link: machine.links.key_changed(link.machine, link.keys) for link in received[: run.args.limit]}
    more = len(received) - len(waiting)
    records = [
        {"id": link.id, "from": link.machine, "fingerprint": link.keys.fingerprint, "grants": link.holds}
        | {"expires_at": rfc3339(link.offer_expires_at), "key_changed": changed}
        for link, changed in waiting.items()
    ]
    lines = [
        row(
            link.id,
            f"from {link.machine}",
            link.keys.fingerprint,
            f"gives {_grants(link.holds)}",
            f"expires {rfc3339(link.offer_expires_at)}",
            changed and "KEY CHANGED: accepting needs --fingerprint",
        )
        for link, changed in waiting.items()
    ]
    rule = "Only if the operator asks for it: agentwatch link accept OFFER_ID [--fingerprint FP]"
    record = {"offers": records, "more": more, "synced": run.synced}
    run.console.show(record, [*with_rest(lines, more), rule] if lines else ["No offers."])


def accept(run: Run) -> None:
    with run.visit() as machine:
        link = linking.accept(machine, run.args.offer_id, run.args.fingerprint)
        state = _post(run, machine, link)
    line = f"Linked with {link.machine}, whose fingerprint is {link.keys.fingerprint}."
    run.console.show(_to_json(link) | {"state": state}, [line])


def decline(run: Run) -> None:
    with run.visit() as machine:
        link = linking.decline(machine, run.args.offer_id)
    run.console.show({"id": link.id, "from": link.machine}, [f"Declined the offer from {link.machine}."])


def listing(run: Run) -> None:
    with run.visit() as machine:
        links, offered = machine.links.standing(), machine.links.offers_made(machine.clock())
        received = len(machine.links.offers_received(machine.clock()))
    record = {
        "links": [_to_json(link) for link in links],
        "offered": [
            {"id": link.id, "to": link.machine, "fingerprint": link.keys.fingerprint}
            | {"expires_at": rfc3339(link.offer_expires_at)}
            for link in offered
        ],
        "requests": [],
        "synced": run.synced,
    }
    lines = [
        row(
            Address(link.machine, link.user or ""),
            link.keys.fingerprint,
            f"gives {_grants(link.gives)}",
            f"holds {_grants(link.holds)}",
        )
        for link in links
    ]
    lines += [row(link.machine, link.keys.fingerprint, f"offer {link.id} waits there") for link in offered]
    if received:
        lines.append(f"{counted(received, 'offer')} waiting here: agentwatch link offers")
    run.console.show(record, lines or ["No links."])


def remove(run: Run) -> None:
    with run.visit() as machine:
        ended = linking.remove(machine, run.args.link)
        state = _post(run, machine, ended[-1])
    name = ended[0].machine
    line = f"Removed the link with {name}." if any(link.joined for link in ended) else f"Withdrew the offer to {name}."
    run.console.show({"machine": name, "removed": [link.id for link in ended], "state": state}, [line])


def identity(run: Run) -> None:
    with run.visit() as machine:
        name, fingerprint = machine.name, machine.fingerprint
    run.console.show({"machine": name, "fingerprint": fingerprint}, [row(name, fingerprint)])


def _post(run: Run, machine: Machine, link: Link) -> str:
    """Post what the command just signed for the link, and return its state: `held` or `queued`."""

    def unsent() -> list[str]:
        return [item.id for item in outbox.pending(machine.store) if item.link == link.id and item.type in LINK_ITEMS]

    signed = unsent()
    run.settle(machine)
    for id in signed:
        if reason := run.take_refusal(id):
            raise reason.error(Address(link.machine))
    if not unsent():
        return "held"
    run.tell_outage(f"{link.machine} has not been told yet. {QUEUED}")
    if reason := run.findings.stalled.get(link.id):
        run.console.note(f"{link.machine} has not been told yet: {reason.words(Address(link.machine))}. {QUEUED}")
    return "queued"


def _to_json(link: Link) -> Json:
    return {
        "id": link.id,
        "machine": link.machine,
        "user": link.user,
        "fingerprint": link.keys.fingerprint,
        "gives": link.gives,
        "holds": link.holds,
    }


def _grants(grants: tuple[str, ...]) -> str:
    return ", ".join(grants) or "nothing"
