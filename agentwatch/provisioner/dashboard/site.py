"""The dashboard's routes, and what each request goes through before its page."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from agentwatch import errors, logs
from agentwatch.provisioner.assistant import addresses
from agentwatch.provisioner.assistant.runner import Courier
from agentwatch.provisioner.core import settings, tokens
from agentwatch.provisioner.dashboard import connector, consent, joining, machine, overview, preferences
from agentwatch.provisioner.dashboard.entrance import Entrance
from agentwatch.provisioner.dashboard.ledger import InDatabase
from agentwatch.provisioner.service.context import Parts
from agentwatch.web.entrance import Page, if_logged_in
from agentwatch.web.frame import Frame
from agentwatch.web.visit import Visit

_NAVIGATION = {"/": "Overview", "/connector": "Assistant", "/audit": "Audit log", "/settings": "Settings"}
_COOKIE = "agentwatch-dashboard"

# Any other error that a page does not show in its own form is the provisioner's trouble.
_STATUS: dict[type[errors.AgentwatchError], int] = {
    errors.Usage: 400,
    errors.BadSignature: 403,
    errors.UnknownMachine: 404,
    errors.UnknownDoorbell: 404,
    errors.OutcomeUnknown: 409,
    errors.TooLarge: 413,
}


class Dashboard:
    def __init__(self, parts: Parts, courier: Courier) -> None:
        self._parts, self._frame = parts, Frame(Path(__file__).with_name("templates"), _NAVIGATION)
        self._entrance, self._courier = Entrance(parts), courier
        self._ledger = InDatabase(parts)

    def routes(self) -> list[Route]:
        parts, entrance, courier = self._parts, self._entrance, self._courier
        public: list[tuple[str, str, Page]] = [
            ("GET", "/login", entrance.login_form),
            ("POST", "/login", entrance.log_in),
            ("GET", "/setup", entrance.setup_form),
            ("POST", "/setup", entrance.set_up),
            ("GET", addresses.AUTHORIZE, partial(consent.show, parts)),
            ("POST", addresses.AUTHORIZE, partial(consent.decide, parts, entrance)),
        ]
        private: list[tuple[str, str, Page]] = [
            ("POST", "/logout", entrance.log_out),
            ("GET", "/audit", partial(overview.audit_log, parts)),
            ("GET", "/new", joining.name_form),
            ("POST", "/new", partial(joining.reserve, parts)),
            ("GET", "/approve", partial(joining.code_form, parts)),
            ("POST", "/approve", partial(joining.approve, parts)),
            ("GET", "/machines/{name}", partial(machine.show, parts)),
            ("POST", "/machines/{name}/invite", partial(machine.invite, parts)),
            ("POST", "/machines/{name}/revoke", partial(machine.revoke, parts)),
            ("POST", "/machines/{name}/doorbells/{agent}", partial(machine.set_doorbell, parts)),
            ("POST", "/machines/{name}/doorbells/{agent}/test", partial(machine.ring_doorbell, parts)),
            ("POST", "/machines/{name}/doorbells/{agent}/remove", partial(machine.remove_doorbell, parts)),
            ("POST", "/machines/{name}/connector", partial(connector.link, parts, courier)),
            ("POST", "/machines/{name}/connector/remove", partial(connector.unlink, parts, courier)),
            ("GET", "/connector", partial(connector.show, parts)),
            ("POST", "/connector/tokens", partial(connector.make_token, parts)),
            ("POST", "/connector/tokens/{id}/revoke", partial(connector.revoke_token, parts)),
            ("GET", "/settings", partial(preferences.show, parts)),
            ("POST", "/settings/alert", partial(preferences.set_alert, parts)),
            ("POST", "/settings/alert/test", partial(preferences.send_alert, parts)),
            ("POST", "/settings/alert/remove", partial(preferences.remove_alert, parts)),
            ("POST", "/settings/password", partial(preferences.change_password, parts, entrance)),
        ]
        pages = public + [(method, path, partial(if_logged_in, page)) for method, path, page in private]
        return self._frame.routes() + [
            Route(path, partial(self._respond, page), methods=[method]) for method, path, page in pages
        ]

    async def front_page(self, request: Request) -> Response:
        """`/`, which is also where curl finds the installer."""
        return await self._respond(partial(if_logged_in, partial(overview.show, self._parts)), request)

    async def no_page(self, request: Request, error: Exception) -> Response:
        """For a path or a method that no route has."""
        assert isinstance(error, HTTPException)
        if "text/html" not in request.headers.get("accept", "") or request.method != "GET":
            return PlainTextResponse(error.detail, error.status_code, error.headers)
        return await self._respond(partial(_no_page, error.status_code), request)

    async def _respond(self, page: Page, request: Request) -> Response:
        writer, now = self._parts.writer, self._parts.clock()
        visit = Visit(request, self._frame, _COOKIE, now, is_behind_tls=True)  # For an error that comes first.
        try:
            url = await writer.read(settings.url) or ""
            visit = Visit(request, self._frame, _COOKIE, now, is_behind_tls=url.startswith("https:"))
            visit.is_logged_in = await writer.read(lambda db: tokens.holds(db, tokens.SESSION, visit.token, now))
            if request.method != "POST":
                return await page(visit)
            response = await visit.submit(self._ledger, page)
            with suppress(errors.DiskFull, errors.FileFailed):  # A chore tries again, and logs why it fails.
                await self._parts.sync_withdrawals()
            return response
        except ClientDisconnect:
            return Response(status_code=400)
        except errors.AgentwatchError as error:
            if type(error) in _STATUS:
                return visit.page("error.html", error, _STATUS[type(error)])
            logs.failure("dashboard", error)
            vague = errors.Unreachable("The provisioner cannot use its database.", "Its log says why.")
            return visit.page("error.html", error if visit.is_logged_in else vague, 503)


async def _no_page(status: int, visit: Visit) -> Response:
    return visit.page("error.html", errors.Usage("There is no such page.", "Check the address."), status)
