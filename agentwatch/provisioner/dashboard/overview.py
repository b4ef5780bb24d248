"""The first page, and the audit log."""

import re

from sqlalchemy import Connection
from starlette.responses import Response

from agentwatch import limits
from agentwatch.provisioner.admin import alerts, attention, summaries
from agentwatch.provisioner.core import audit, traffic
from agentwatch.provisioner.service.context import ServiceContext
from agentwatch.web.visit import Visit
from agentwatch.wire.names import machine_name, tidy


async def show(context: ServiceContext, visit: Visit) -> Response:
    wanted = re.sub(r"[^a-z0-9-]", "", tidy(visit.query.get("q", "")))

    def page(db: Connection) -> Response:
        concerns = attention.concerns(db, context.paths, visit.now)
        machines, more = summaries.of_machines(db, visit.now, limits.ROWS, wanted)
        return visit.page(
            "overview.html",
            concerns=concerns[: limits.ROWS],
            more_concerns=len(concerns[limits.ROWS :]),
            alert_hook=alerts.find(db),
            machines=machines,
            more=more,
            wanted=wanted,
            hours=traffic.last_day(db, visit.now),
        )

    return await context.writer.read(page)


async def audit_log(context: ServiceContext, visit: Visit) -> Response:
    machine = machine_name(visit.query["machine"]) if visit.query.get("machine") else None
    before = int(typed) if re.fullmatch(r"[0-9]{1,15}", typed := visit.query.get("before", "")) else None
    entries, more = await context.writer.read(lambda db: audit.latest(db, limits.ROWS, machine, before))
    return visit.page("audit.html", entries=entries, more=more, machine=machine)
