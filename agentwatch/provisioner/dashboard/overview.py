"""The first page, and the audit log."""

import re

from sqlalchemy import Connection
from starlette.responses import Response

from agentwatch import limits
from agentwatch.provisioner.admin import alerts, attention, summaries
from agentwatch.provisioner.core import audit, traffic
from agentwatch.provisioner.dashboard.acting import searched_for
from agentwatch.provisioner.service.context import ServiceContext
from agentwatch.provisioner.teams import summaries as team_summaries
from agentwatch.web.visit import Visit
from agentwatch.wire.names import machine_name


async def show(context: ServiceContext, visit: Visit) -> Response:
    wanted = searched_for(visit)

    def page(db: Connection) -> Response:
        concerns = attention.concerns(db, context.paths, visit.now)
        machines, more = summaries.of_machines(db, visit.now, limits.ROWS, wanted, only_named=not wanted)
        return visit.page(
            "overview.html",
            concerns=concerns[: limits.ROWS],
            more_concerns=len(concerns[limits.ROWS :]),
            alert_hook=alerts.find(db),
            teams=team_summaries.every(db, visit.now),
            machines=machines,
            more=more,
            wanted=wanted,
            hours=traffic.last_day(db, visit.now),
        )

    return await context.writer.read(page)


async def audit_log(context: ServiceContext, visit: Visit) -> Response:
    machine = machine_name(visit.query["machine"]) if visit.query.get("machine") else None
    before = int(typed) if re.fullmatch(r"[0-9]{1,15}", typed := visit.query.get("before", "")) else None
    with_members = bool(visit.query.get("members"))

    def page(db: Connection) -> Response:
        entries, more = audit.latest(db, limits.ROWS, machine, before, with_members=with_members)
        return visit.page(
            "audit.html",
            entries=entries,
            more=more,
            machine=machine,
            with_members=with_members,
            has_members=summaries.has_logged_members(db),
        )

    return await context.writer.read(page)
