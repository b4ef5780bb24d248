"""Returns a visitor to the page that they asked for, after the login."""

import re
from collections.abc import Awaitable, Callable
from urllib.parse import quote

from starlette.responses import Response

from agentwatch.web.visit import Visit

Page = Callable[[Visit], Awaitable[Response]]

_OWN_PAGE = re.compile(r"(/[a-z0-9-]+)+")


async def if_logged_in(page: Page, visit: Visit) -> Response:
    if visit.is_logged_in:
        return await page(visit)
    return visit.redirect("/login" if visit.form or visit.path == "/" else f"/login?next={quote(visit.path)}")


def onward(visit: Visit) -> str:
    """The path to go to after a login: the page that was asked for, if it is one of ours."""
    wanted = visit.field("next") or visit.query.get("next", "")
    return wanted if _OWN_PAGE.fullmatch(wanted) else "/"
