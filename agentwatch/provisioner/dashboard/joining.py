"""How a machine joins: New mailbox machine, and Approve a code."""

from starlette.responses import Response

from agentwatch.provisioner import machines, registrations
from agentwatch.provisioner.dashboard.acting import MISTAKES, operator
from agentwatch.provisioner.parts import Parts
from agentwatch.web.visit import Visit
from agentwatch.wire.ids import typed_code, typed_fingerprint
from agentwatch.wire.names import machine_name
from agentwatch.wire.registration import MAILBOX, TUNNEL


async def name_form(visit: Visit) -> Response:
    return visit.page("new.html")


async def reserve(parts: Parts, visit: Visit) -> Response:
    try:
        name = machine_name(visit.field("name"))
        role = TUNNEL if visit.field("tunnel") else MAILBOX
        await parts.writer.write(lambda db: machines.reserve(db, name, role, operator(visit)))
    except MISTAKES as error:
        return visit.page("new.html", error)
    return visit.redirect(f"/machines/{name}")


async def code_form(parts: Parts, visit: Visit) -> Response:
    """No page lists the codes that wait. Anyone can ask for one, so it has to come from the machine itself."""
    typed = visit.query.get("code", "")
    if not typed:
        return visit.page("approve.html", code="", waiting=None)
    try:
        code = typed_code(typed)
        waiting = await parts.writer.read(lambda db: registrations.waiting_under(db, code, visit.now))
    except MISTAKES as error:
        return visit.page("approve.html", error, code=typed, waiting=None)
    return visit.page("approve.html", code=code, waiting=waiting)


async def approve(parts: Parts, visit: Visit) -> Response:
    try:
        shown = typed_code(visit.field("code")), typed_fingerprint(visit.field("fingerprint"))
        approved = await parts.writer.write(lambda db: registrations.approve(db, *shown, operator(visit)))
    except MISTAKES as error:
        return visit.page("approve.html", error, code="", waiting=None)
    return visit.redirect(f"/machines/{approved.machine}?done=approved")
