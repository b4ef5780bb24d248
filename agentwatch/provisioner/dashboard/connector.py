"""The Assistant page, with the connector's address, links and tokens; and the buttons on a machine's page."""

from collections.abc import Callable
from functools import partial

from sqlalchemy import Connection
from starlette.responses import Response

from agentwatch import errors
from agentwatch.provisioner.assistant import addresses, links, party, sign_ins
from agentwatch.provisioner.assistant.runner import Courier
from agentwatch.provisioner.assistant.party import Assistant
from agentwatch.provisioner.core import settings
from agentwatch.provisioner.core.audit import Actor
from agentwatch.provisioner.dashboard import machine, subjects
from agentwatch.provisioner.dashboard.acting import MISTAKES, if_shown, operator
from agentwatch.provisioner.service.context import Parts
from agentwatch.web.visit import Visit
from agentwatch.wire.ids import typed_id
from agentwatch.wire.names import machine_name

_CANNOT_LINK = (errors.AlreadyLinked, errors.NotRegistered, errors.NoLink, errors.BoxFull, errors.StalePage)


async def show(parts: Parts, visit: Visit, error: errors.AgentwatchError | None = None) -> Response:
    def page(db: Connection) -> Response:
        return visit.page(
            "connector.html",
            error,
            lack=addresses.lack_of_sdk(),
            address=f"{settings.url(db)}{addresses.MCP}",
            fingerprint=party.fingerprint(db),
            links=links.live(db, visit.now),
            tokens=sign_ins.every(db, visit.now),
        )

    return await parts.writer.read(page)


async def make_token(parts: Parts, visit: Visit) -> Response:
    try:
        _, token = await parts.writer.write(lambda db: sign_ins.make_bearer(db, visit.field("name"), operator(visit)))
    except MISTAKES as error:
        return await show(parts, visit, error)
    return visit.redirect("/connector#bearer", secret=token)


async def revoke_token(parts: Parts, visit: Visit) -> Response:
    id = typed_id(visit.path_params["id"])
    try:
        await parts.writer.write(lambda db: sign_ins.revoke(db, id, operator(visit)))
    except errors.UnknownToken:
        return await show(parts, visit, errors.UnknownToken("That token has ended already.", "These still work."))
    return visit.redirect("/connector", "Revoked the token. It no longer works.")


async def link(parts: Parts, courier: Courier, visit: Visit) -> Response:
    name = machine_name(visit.path_params["name"])
    try:
        await courier.act(partial(_change_link, visit, name, links.offer))
    except _CANNOT_LINK as error:
        return await machine.show(parts, visit, error)
    return visit.redirect(f"/machines/{name}#connector")


async def unlink(parts: Parts, courier: Courier, visit: Visit) -> Response:
    name = machine_name(visit.path_params["name"])
    try:
        await courier.act(partial(_change_link, visit, name, links.remove))
    except _CANNOT_LINK as error:
        return await machine.show(parts, visit, error)
    return visit.redirect(f"/machines/{name}", "Unlinked. No more mail goes between the assistant and this machine.")


def _change_link(visit: Visit, name: str, change: Callable[[Assistant, str, Actor], object], me: Assistant) -> None:
    if_shown(visit, subjects.connector_link(name, visit.now), lambda db: change(me, name, operator(visit)))(me.db)
