"""How a machine joins: New mailbox machine, and Approve a code."""

from sqlalchemy import Connection
from starlette.responses import Response

from agentwatch import errors
from agentwatch.provisioner.dashboard.acting import MISTAKES, operator
from agentwatch.provisioner.machines import machines, registrations
from agentwatch.provisioner.service.context import ServiceContext
from agentwatch.web.visit import Visit
from agentwatch.wire.http.registration import MAILBOX, TUNNEL
from agentwatch.wire.ids import typed_code, typed_fingerprint
from agentwatch.wire.names import machine_name


async def name_form(visit: Visit) -> Response:
    return visit.page("new.html")


async def reserve(context: ServiceContext, visit: Visit) -> Response:
    try:
        name = machine_name(visit.field("name"))
        role = TUNNEL if visit.field("tunnel") else MAILBOX
        await context.writer.write(lambda db: machines.reserve(db, name, role, operator(visit)))
    except MISTAKES as error:
        return visit.page("new.html", error)
    return visit.redirect(f"/machines/{name}")


async def code_form(context: ServiceContext, visit: Visit, stale: errors.StalePage | None = None) -> Response:
    """Ask for a registration code. Codes are never listed: anyone can request one, so the machine must show it."""
    typed = visit.field("code") or visit.query.get("code", "")
    if not typed:
        return visit.page("approve.html", code="", waiting=None)
    try:
        code = typed_code(typed)
        waiting = await context.writer.read(lambda db: registrations.pending_by_code(db, code, visit.now))
    except MISTAKES as error:
        return visit.page("approve.html", error, code=typed, waiting=None)
    return visit.page("approve.html", stale, code=code, waiting=waiting, loss=registrations.loss(waiting))


async def approve(context: ServiceContext, visit: Visit) -> Response:
    def approve(db: Connection) -> str:
        code, fingerprint = typed_code(visit.field("code")), typed_fingerprint(visit.field("fingerprint"))
        waiting = registrations.pending_by_code(db, code, visit.now)
        visit.require_shown((waiting.machine, waiting.replaces), f"the machine {waiting.machine}")
        return registrations.approve(db, code, fingerprint, operator(visit), may_replace=True).machine

    try:
        name = await context.writer.write(approve)
    except errors.StalePage as error:
        return await code_form(context, visit, error)
    except MISTAKES as error:
        return visit.page("approve.html", error, code="", waiting=None)
    news = "Approved. A register command that waits now finishes; after --no-wait, run it again."
    return visit.redirect(f"/machines/{name}", news)
