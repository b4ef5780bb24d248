"""The Settings page: the alert webhook and the password."""

from sqlalchemy import Connection
from starlette.responses import Response

from agentwatch import errors
from agentwatch.provisioner import alerts, logins
from agentwatch.provisioner.dashboard.acting import MISTAKES, operator
from agentwatch.provisioner.dashboard.entrance import Entrance
from agentwatch.provisioner.parts import Parts
from agentwatch.web.visit import Visit

_DONE = {
    "saved": "Saved the alert webhook.",
    "sent": "The test alert arrived.",
    "removed": "Removed the alert webhook.",
    "changed": "Changed the password. Every other browser is logged out.",
}


async def show(parts: Parts, visit: Visit, error: errors.AgentwatchError | None = None) -> Response:
    hook, notice = await parts.writer.read(alerts.find), _DONE.get(visit.query.get("done", ""))
    return visit.page("settings.html", error, notice=notice, hook=hook)


async def set_alert(parts: Parts, visit: Visit) -> Response:
    typed = visit.field("url"), visit.field("secret") or None
    try:
        new_secret = await parts.writer.write(lambda db: alerts.put(db, parts.vault, *typed, operator(visit)))
    except MISTAKES as error:
        return await show(parts, visit, error)
    return visit.redirect("/settings?done=saved", once=new_secret)


async def send_alert(parts: Parts, visit: Visit) -> Response:
    alert = await parts.writer.read(lambda db: alerts.trial(db, parts.vault, parts.shelf, visit.now))
    outcome = await parts.caller.make(alert)
    await parts.writer.write(lambda db: alerts.note(db, alert, outcome))
    if outcome.ok:
        return visit.redirect("/settings?done=sent")
    return await show(parts, visit, errors.RingFailed(f"The test alert failed: {outcome.answer}.", "Check the URL."))


async def remove_alert(parts: Parts, visit: Visit) -> Response:
    await parts.writer.write(lambda db: alerts.remove(db, operator(visit)))
    return visit.redirect("/settings?done=removed")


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
    return visit.redirect("/settings?done=changed")
