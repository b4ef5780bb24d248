"""A chat assistant: the MCP SDK's own client, and OAuth by hand for what that client would never do wrong."""

import asyncio
import base64
import hashlib
import json
from urllib.parse import urlencode

import httpx
import pytest

from tests.support.browser import PASSWORD, Browser, web_client

mcp = pytest.importorskip("mcp", reason="needs Python 3.11, for the mcp SDK")

from mcp.client.oauth import BearerAuth  # noqa: E402

CALLBACK = "https://chat.example.org/callback"
VERIFIER = "v" * 50
CHALLENGE = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode().rstrip("=")


class Assistant:
    def __init__(self, url, auth, mode="auto"):
        self.url, self.auth, self.mode = url, BearerAuth(auth) if isinstance(auth, str) else auth, mode

    @classmethod
    def with_token(cls, provisioner):
        return cls(provisioner.url, provisioner.json("connector", "token", "tests")["token"])

    def session(self, work):
        async def connected():
            async with mcp.Client(f"{self.url}/mcp", auth=self.auth, mode=self.mode) as client:
                return await work(client)

        return asyncio.run(connected())

    def call(self, tool, /, **arguments):
        """The client checks the result against the tool's output schema."""
        result = self.session(lambda client: client.call_tool(tool, arguments))
        assert not result.is_error, result.content
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    def error(self, tool, /, **arguments):
        result = self.session(lambda client: client.call_tool(tool, arguments))
        assert result.is_error, result.content
        return result.content[0].text

    def send(self, to, text="hello", **more):
        return self.call("send", to=to, text=text, **more)["id"]

    def inbox(self, **more):
        return [message["id"] for message in self.call("inbox", **more)["messages"]]

    def agents(self):
        return [agent["address"] for agent in self.call("list_agents")["agents"]]

    def state(self, id):
        return self.call("status", id=id)["state"]


def link_connector(provisioner, *hosts):
    for host in hosts:
        offer = provisioner.json("connector", "link", host.name)
        host.ok("link", "accept", offer["id"], "--fingerprint", offer["fingerprint"])


def post_to_mcp(url, token, tool="inbox", timeout=5, **arguments):
    """As a client of the protocol's 2025 versions, with no SDK in between."""
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
    headers = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
    with web_client(url, headers=headers | ({"authorization": f"Bearer {token}"} if token else {})) as client:
        return client.post("/mcp", content=json.dumps(call), timeout=timeout)


class OAuthClient:
    def __init__(self, url, **metadata):
        self.url, self.http, self.browser = url, web_client(url), Browser(url)
        self.browser.client.follow_redirects = False
        self.registered = self.http.post(
            "/register", json={"client_name": "Chat", "redirect_uris": [CALLBACK]} | metadata
        )
        self.id, self.secret = (self.registered.json().get(name) for name in ("client_id", "client_secret"))

    def page(self, **changes):
        """None leaves a parameter out."""
        query = {"response_type": "code", "client_id": self.id, "redirect_uri": CALLBACK, "state": "a b&c"}
        query |= {"code_challenge": CHALLENGE, "code_challenge_method": "S256", "resource": f"{self.url}/mcp"}
        return "/authorize?" + urlencode(
            {name: value for name, value in (query | changes).items() if value is not None}
        )

    def consent(self, form=None, **changes):
        return self.browser.submit(self.page(**changes), "/login", **form or {"password": PASSWORD})

    def code(self, **changes):
        return httpx.URL(self.consent(**changes).headers["location"]).params["code"]

    def post(self, path, **form):
        form = {"client_id": self.id, "client_secret": self.secret} | form
        return self.http.post(path, data={name: value for name, value in form.items() if value is not None})

    def redeem(self, code, **changes):
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": VERIFIER, "redirect_uri": CALLBACK}
        return self.post("/token", **form | changes)

    def renew(self, tokens):
        return self.post("/token", grant_type="refresh_token", refresh_token=tokens["refresh_token"])

    def sign_in(self):
        return self.redeem(self.code()).json()

    def is_let_in(self, tokens):
        status = post_to_mcp(self.url, tokens["access_token"]).status_code
        assert status in (200, 401)
        return status == 200
