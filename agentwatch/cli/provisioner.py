"""The operator's commands. All but `serve` work on the database directly, whether or not the service runs."""

import logging
import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from sqlalchemy import Connection

from agentwatch.cli import inputs
from agentwatch.cli.call import Call
from agentwatch.cli.console import row
from agentwatch.doorbell import webhook
from agentwatch.provisioner import doorbells, machines, presence, settings
from agentwatch.provisioner.database import Database
from agentwatch.provisioner.places import Places, places
from agentwatch.provisioner.vault import Vault
from agentwatch.release.shelf import Shelf
from agentwatch.times import rfc3339
from agentwatch.wire.names import Address
from agentwatch.wire.urls import is_loopback, web_url


def serve(call: Call) -> None:
    from agentwatch.provisioner import server  # The web stack, which the other commands do without.

    where = _places(call)
    database = Database(where.database)
    host, port = call.args.listen
    listener = server.listen(host, port)
    local = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    with database.writing() as db:
        settings.put(db, "listening", local)
        if call.args.url:
            settings.put(db, "url", call.args.url)
        url = settings.url(db) or local
    service = server.Service(where, database, url, call.clock)
    for stop in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises the signal again once it has stopped cleanly.
        signal.signal(stop, service.handle_exit)

    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("agentwatch").setLevel(logging.INFO)
    if url == local and not is_loopback(host):
        call.console.note(
            "Machines on other hosts need HTTPS. Put a TLS proxy in front, and give its address as --url."
        )
    record = {"listening": local, "url": url, "data": str(where.folder)}
    call.console.show(record, [f"The provisioner listens on {local}, with its data in {where.folder}."])
    call.console.flush_notes()
    service.run([listener])


def reserve(call: Call) -> None:
    name, role = call.args.name, "tunnel" if call.args.tunnel else "mailbox"
    with _writing(call) as db:
        machines.reserve(db, name, role)
        url = settings.url(db) or "URL"
    step = f" On that machine, run: agentwatch register --name {name} --provisioner {url}" if role == "mailbox" else ""
    call.console.show({"machine": name, "role": role}, [f"Reserved {name}.{step}"])


def approve(call: Call) -> None:
    with _writing(call) as db:
        name, replaced = machines.approve(db, call.args.code, call.args.fingerprint, call.clock())
    warning = f" This replaces its key {replaced}; each of its links must be made again." if replaced else ""
    record = {"machine": name, "fingerprint": call.args.fingerprint, "replaced": replaced}
    call.console.show(record, [f"Approved {name}.{warning}"])


def listing(call: Call) -> None:
    with _writing(call) as db:
        summaries = machines.summaries(db, call.clock())
    records, lines = [], []
    for machine, agents, unread in summaries:
        seen = machine.last_seen and rfc3339(machine.last_seen)
        records.append(
            {"name": machine.name, "role": machine.role, "state": machine.state, "fingerprint": machine.box}
            | {"agents": agents, "unread": unread, "last_seen": seen, "version": machine.version}
        )
        activity = (agents and f"agents {', '.join(agents)}", unread and f"{unread} unread", seen and f"seen {seen}")
        lines.append(row(machine.name, machine.role, machine.state, machine.box, *activity, machine.version))
    call.console.show({"machines": records}, lines or ["No machines. Run: agentwatch provisioner reserve NAME"])


def revoke(call: Call) -> None:
    name = call.args.name
    with _writing(call) as db:
        refused = machines.revoke(db, name, call.clock())
    told = f" Unread mail that was refused: {refused}." if refused else ""
    call.console.show({"machine": name, "refused": refused}, [f"Revoked {name}.{told}"])


def quotas(call: Call) -> None:
    with _writing(call) as db:
        for name, value in call.args.name_n:
            settings.put(db, name, str(value))
        current = settings.quotas(db)._asdict()
        for doorbell in doorbells.every(db) if call.args.name_n else ():  # A wake budget may have changed.
            doorbells.plan(db, Address(doorbell.machine, doorbell.agent), call.clock())
    call.console.show({"limits": current}, [f"{name}={value}" for name, value in current.items()])


def set_doorbell(call: Call) -> None:
    agent, url = call.args.machine_agent, web_url(call.args.url).geturl()
    given = inputs.read_text(call.args.secret_file).strip() if call.args.secret_file is not None else None
    secret = webhook.new_secret() if given is None else given
    webhook.signing_key(secret)
    with _writing(call) as db:
        machines.require(db, agent.machine)
        doorbells.put(db, agent, call.args.kind, url, Vault(_places(call).folder).lock(secret), call.clock())
        if not presence.exists(db, agent):
            call.console.note(f"{agent.machine} has no agent named {agent.agent} yet. Check the spelling.")
    lines = [f"Set the doorbell of {agent}."]
    if given is None:
        lines.append(f"Its secret, shown only now: {secret}")
    call.console.show({"agent": str(agent), "kind": call.args.kind, "secret": None if given else secret}, lines)


def list_doorbells(call: Call) -> None:
    with _writing(call) as db:
        found = doorbells.every(db)
    records = [
        {
            "agent": f"{doorbell.machine}/{doorbell.agent}",
            "kind": doorbell.kind,
            "host": urlsplit(doorbell.url).netloc,  # The path of a webhook's URL is often a secret.
            "state": "declined" if doorbell.declined else "failing" if doorbell.failures else "ready",
            "answer": doorbell.answer or None,
        }
        for doorbell in found
    ]
    call.console.show({"doorbells": records}, [row(*record.values()) for record in records] or ["No doorbells."])


def remove_doorbell(call: Call) -> None:
    agent = call.args.machine_agent
    with _writing(call) as db:
        doorbells.remove(db, agent)
    call.console.show({"agent": str(agent)}, [f"Removed the doorbell of {agent}."])


def _places(call: Call) -> Places:
    return places(call.args.data, call.args.database)


@contextmanager
def _writing(call: Call) -> Iterator[Connection]:
    where = _places(call)
    with closing(Database(where.database)) as database, database.writing() as db:
        if database.is_new:
            call.console.note(
                f"There was no provisioner, so {database.path} is new. If yours is elsewhere, give --data."
            )
        yield db
    for warning in Shelf(where.releases).warnings(call.clock()):
        call.console.note(warning)
