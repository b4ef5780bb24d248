"""The Settings page: the alert webhook and the password."""

from sqlalchemy import Connection
from starlette.responses import Response

from agentwatch import errors
from agentwatch.provisioner.admin import alerts, logins
from agentwatch.provisioner.dashboard import subjects
from agentwatch.provisioner.dashboard.acting import MISTAKES, if_shown, operator
from agentwatch.provisioner.dashboard.entrance import Entrance
from agentwatch.provisioner.service.context import Parts
from agentwatch.web.visit import Visit

_WEBHOOK = subjects.alert_webhook()


async def show(parts: Parts, visit: Visit, error: errors.AgentwatchError | None = None) -> Response:
    return await parts.writer.read(
        lambda db: visit.page("settings.html", error, hook=alerts.find(db), shown=_WEBHOOK.state(db))
    )


async def set_alert(parts: Parts, visit: Visit) -> Response:
    typed = visit.field("url"), visit.field("secret") or None
    try:
        work = if_shown(visit, _WEBHOOK, lambda db: alerts.put(db, parts.vault, *typed, operator(visit)))
        new_secret = await parts.writer.write(work)
    except MISTAKES as error:
        return await show(parts, visit, error)
    return visit.redirect("/settings", "Saved the alert webhook.", secret=new_secret)


async def send_alert(parts: Parts, visit: Visit) -> Response:
    try:
        work = if_shown(visit, _WEBHOOK, lambda db: alerts.trial(db, parts.vault, parts.where, visit.now))
        alert = await parts.writer.read(work)
    except MISTAKES as error:
        return await show(parts, visit, error)
    outcome = await parts.caller.make(alert)
    await parts.writer.write(lambda db: alerts.note(db, alert, outcome))
    if outcome.ok:
        return visit.redirect("/settings", "The test alert arrived.")
    return visit.redirect("/settings", failure=f"The test alert failed: {outcome.answer}. Check the URL.")


async def remove_alert(parts: Parts, visit: Visit) -> Response:
    try:
        await parts.writer.write(if_shown(visit, _WEBHOOK, lambda db: alerts.remove(db, operator(visit))))
    except MISTAKES as error:
        return await show(parts, visit, error)
    return visit.redirect("/settings", "Removed the alert webhook.")


async def change_password(parts: Parts, entrance: Entrance, visit: Visit) -> Response:
    try:
        await entrance.check(visit, visit.field("current"))
        hashed = await entrance.hash_new(visit)
    except MISTAKES as error:
        return await show(parts, visit, error)

    def change(db: Connection) -> str:
        logins.set_password(db, hashed, operator(visit))
        return logins.start_session(db, operator(visit))

    visit.token = await parts.writer.write(change)
    return visit.redirect("/settings", "Changed the password. Every other browser is logged out.")
