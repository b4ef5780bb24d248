"""OAuth's /register, /token and /revoke. The SDK has the protocol and checks PKCE; this gives it the rows.

The fourth endpoint, /authorize, is a page of the dashboard. Expiry goes by the provisioner's clock, so what the SDK
is handed never expires.
"""

import base64
import math
from collections.abc import Callable
from urllib.parse import unquote

from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.revoke import RevocationHandler
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.middleware.client_auth import AuthenticationError, ClientAuthenticator
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    RegistrationError,
    TokenError,
)
from mcp.server.auth.settings import ClientRegistrationOptions
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from pydantic import AnyUrl
from sqlalchemy import Connection
from starlette.requests import Request
from starlette.routing import Route

from agentwatch import errors, limits
from agentwatch.provisioner.assistant import addresses, clients, sign_ins
from agentwatch.provisioner.core import audit, tokens
from agentwatch.provisioner.service.context import ServiceContext
from agentwatch.provisioner.storage.rows import ClientRow, Purpose, SignInRow
from agentwatch.times import SECOND
from agentwatch.wire.names import ASSISTANT

Client = OAuthClientInformationFull

_SCOPES = [addresses.SCOPE]


def routes(context: ServiceContext) -> list[Route]:
    provider = _Provider(context)
    authenticator = _Authenticator(provider, context)
    handlers = {
        addresses.REGISTER: RegistrationHandler(provider, ClientRegistrationOptions(enabled=True)).handle,
        addresses.TOKEN: TokenHandler(provider, authenticator).handle,
        addresses.REVOKE: RevocationHandler(provider, authenticator).handle,
    }
    return [Route(path, handler, methods=["POST"]) for path, handler in handlers.items()]


class _Provider(OAuthAuthorizationServerProvider[AuthorizationCode, RefreshToken, AccessToken]):
    def __init__(self, context: ServiceContext) -> None:
        self._writer, self._clock = context.writer, context.clock

    async def register_client(self, client_info: Client) -> None:
        client_info.scope = addresses.SCOPE  # The answer says what was registered.
        uris = [str(uri) for uri in client_info.redirect_uris or ()]
        facts = client_info.client_id, client_info.client_name or "", uris, client_info.client_secret
        try:
            await self._writer.write(lambda db: clients.register(db, *facts, self._clock()), {ASSISTANT})
        except errors.Usage as error:
            raise RegistrationError("invalid_redirect_uri", f"{error.message} {error.hint}") from None

    async def get_client(self, client_id: str) -> Client | None:
        found = await self._writer.read(lambda db: clients.find(db, client_id))
        return _client(found) if found else None

    async def authorize(self, client: Client, params: AuthorizationParams) -> str:
        """The SDK's protocol requires this. Only the SDK's own /authorize calls it, and `routes` leaves that out."""
        raise NotImplementedError("The dashboard answers /authorize.")

    async def load_authorization_code(self, client: Client, authorization_code: str) -> AuthorizationCode | None:
        """Look up a code, even a used one: only a client that also has its verifier may end the sign-in."""
        found = await self._sign_in_of(authorization_code, tokens.CODE)
        if not (found and found.client and found.challenge):  # Only a bearer token lacks them, and it has no code.
            return None
        return AuthorizationCode(
            code=authorization_code,
            scopes=_SCOPES,
            expires_at=math.inf,
            client_id=found.client,
            code_challenge=found.challenge,
            redirect_uri=AnyUrl(found.redirect_uri or "about:blank"),  # The SDK looks at it only if it was given.
            redirect_uri_provided_explicitly=found.redirect_uri is not None,
        )

    async def exchange_authorization_code(self, client: Client, authorization_code: AuthorizationCode) -> OAuthToken:
        return await self._trade(sign_ins.redeem_code, authorization_code.code)

    async def load_refresh_token(self, client: Client, refresh_token: str) -> RefreshToken | None:
        found = await self._sign_in_of(refresh_token, tokens.REFRESH, tokens.SPENT)
        asked_for = (client.scope or "").split()
        return RefreshToken(token=refresh_token, client_id=found.client or "", scopes=asked_for) if found else None

    async def exchange_refresh_token(
        self, client: Client, refresh_token: RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        return await self._trade(sign_ins.renew, refresh_token.token)

    async def load_access_token(self, token: str) -> AccessToken | None:
        found = await self._sign_in_of(token, tokens.ACCESS)
        return AccessToken(token=token, client_id=found.client or "", scopes=_SCOPES) if found else None

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        def revoke(db: Connection) -> None:
            if found := sign_ins.by_token(db, token.token, now := self._clock(), *tokens.OF_SIGN_INS):
                sign_ins.end(db, found, audit.anonymous(now, "OAuth"), "signed out, which ended")

        await self._writer.write(revoke, {ASSISTANT})

    async def _sign_in_of(self, token: str, *purposes: Purpose) -> SignInRow | None:
        return await self._writer.read(lambda db: sign_ins.by_token(db, token, self._clock(), *purposes))

    async def _trade(self, trade: Callable[[Connection, str, int], sign_ins.Tokens | None], given: str) -> OAuthToken:
        issued = await self._writer.write(lambda db: trade(db, given, self._clock()), {ASSISTANT})
        if issued is None:
            raise TokenError("invalid_grant", "It was used before. Sign in again.")
        life = limits.ACCESS_LIFE // SECOND
        return OAuthToken(
            access_token=issued.access, refresh_token=issued.refresh, expires_in=life, scope=addresses.SCOPE
        )


class _Authenticator(ClientAuthenticator):
    """Checks a client's secret against its stored hash. The SDK's own class needs it in the clear."""

    def __init__(self, provider: _Provider, context: ServiceContext) -> None:
        super().__init__(provider)
        self._writer = context.writer

    async def authenticate_request(self, request: Request) -> Client:
        form = await request.form()
        credentials = _basic(request) or (str(form.get("client_id", "")), str(form.get("client_secret", "")))
        found = await self._writer.read(lambda db: clients.authenticated(db, *credentials))
        if found is None:
            raise AuthenticationError("The client is unknown, or that is not its secret. Register again.")
        # Whichever scope it asks for is let pass, and it gets the only one.
        return _client(found).model_copy(update={"scope": str(form.get("scope", ""))})


def _basic(request: Request) -> tuple[str, str] | None:
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    try:
        id, secret = base64.b64decode(encoded).decode().split(":", 1)
    except ValueError:
        return None
    return (unquote(id), unquote(secret)) if scheme.lower() == "basic" else None


def _client(found: ClientRow) -> Client:
    return Client.model_validate({"client_id": found.id, "redirect_uris": found.redirect_uris.split()})
