"""Signing in, and all the ways in which that is refused."""

import httpx
import pytest

from agentwatch import limits
from agentwatch.times import DAY, SECOND
from tests.support.assistant import CALLBACK, Assistant, OAuthClient, post_to_mcp
from tests.support.browser import PASSWORD, Browser, web_client, words


@pytest.fixture
def client(provisioner, password):
    return OAuthClient(provisioner.url)


def fault(response):
    return response.status_code, response.json()["error"]


def test_discovery_names_the_configured_address_whatever_the_host_header(provisioner):
    url = "https://mail.example.org/agents"
    provisioner.restart("--url", url)
    http = web_client(provisioner.url, headers={"host": "elsewhere.example.org"})
    for path in ("", "/mcp"):
        resource = http.get(f"/.well-known/oauth-protected-resource{path}").json()
        assert resource["resource"] == f"{url}/mcp"
        assert resource["authorization_servers"] == [url]
    server = http.get("/.well-known/oauth-authorization-server/agents").json()
    assert server["issuer"] == url
    assert server["token_endpoint"] == f"{url}/token"
    assert server["code_challenge_methods_supported"] == ["S256"]

    http.headers["authorization"] = "bearer  " + provisioner.json("connector", "token", "x")["token"]
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    assert [http.post(path, json=listing).status_code for path in ("/mcp", "/mcp/")] == [200, 200]


def test_the_answer_carries_state_and_issuer_and_leaves_no_login(provisioner, client):
    answer = client.consent()
    location = httpx.URL(answer.headers["location"])
    assert answer.status_code == 303
    assert str(location.copy_with(query=None)) == CALLBACK
    assert location.params["state"] == "a b&c"
    assert location.params["iss"] == provisioner.url
    assert client.browser.get("/settings").status_code == 303
    assert provisioner.json("connector", "list")["tokens"] == []  # Until the code is redeemed.


def test_only_the_password_or_a_login_gives_a_code(provisioner, client):
    for form in ({"password": "wrong"}, {"other": ""}):
        refusal = client.consent(form)
        assert refusal.status_code == 403
        assert "That is not the password" in words(refusal)
    assert client.http.post(client.page(), data={"password": PASSWORD}).status_code == 403  # From another site.
    assert httpx.URL(client.consent({"deny": "yes"}).headers["location"]).params["error"] == "access_denied"
    assert provisioner.query("SELECT id FROM sign_ins") == []

    client.browser.submit("/login", "/login", password=PASSWORD)
    assert "location" not in client.browser.get(client.page()).headers  # A login alone allows nothing.
    assert "code=" in client.browser.submit(client.page(), client.page()).headers["location"]


def test_guesses_here_count_as_they_do_at_the_login(client):
    statuses = [client.consent({"password": "wrong"}).status_code for _ in range(limits.FREE_GUESSES + 1)]
    assert statuses[0] == 403
    assert client.consent().status_code == 429


def test_a_faulty_request_gets_a_page_and_no_redirect(provisioner, client):
    wrong_addresses = [
        "https://evil.example.org/callback",
        CALLBACK + "/more",
        CALLBACK + "?x=1",
        "https://chat.example.org:8443/callback",
        "https://chat.example.org@evil.example.org/callback",
        "http://chat.example.org/callback",
        "http://127.0.0.1/callback",
        "https://[",
    ]
    faults = [({"redirect_uri": uri}, "did not register") for uri in wrong_addresses]
    faults += [({"client_id": id}, "not registered here") for id in (None, "\x00", "0" * 36)]
    faults += [(change, "PKCE") for change in ({"code_challenge": None}, {"code_challenge_method": "plain"})]
    faults += [({"response_type": "token"}, "PKCE"), ({"resource": "https://other.example.org/mcp"}, "another server")]
    for change, cause in faults:
        for answer in (client.browser.get(client.page(**change)), client.consent(**change)):
            assert answer.status_code == 400
            assert cause in words(answer)
            assert answer.headers.get("location") is None
    assert provisioner.query("SELECT id FROM sign_ins") == []


def test_a_code_needs_its_client_its_verifier_and_its_address(provisioner, client):
    code = client.code()
    assert fault(client.redeem(code, code_verifier="w" * 50)) == (400, "invalid_grant")
    assert fault(client.redeem(code, redirect_uri="https://evil.example.org/callback")) == (400, "invalid_request")
    assert fault(client.redeem(code, client_secret="0" * 64)) == (401, "invalid_client")
    assert fault(client.redeem(code, client_secret=None)) == (401, "invalid_client")
    assert fault(OAuthClient(provisioner.url).redeem(code)) == (400, "invalid_grant")
    assert post_to_mcp(provisioner.url, code).status_code == 401

    tokens = client.redeem(code).json()
    assert client.is_let_in(tokens)
    assert post_to_mcp(provisioner.url, tokens["refresh_token"]).status_code == 401
    late = client.code()
    provisioner.advance(limits.SIGN_IN_CODE_LIFE)
    assert fault(client.redeem(late)) == (400, "invalid_grant")


def test_a_reused_code_is_refused_and_ends_its_tokens(provisioner, client):
    other, code = client.sign_in(), client.code()
    tokens = client.redeem(code).json()
    assert fault(client.redeem(code, code_verifier="w" * 50)) == (400, "invalid_grant")
    assert client.is_let_in(tokens)  # Whoever merely saw the code cannot end it.
    assert fault(client.redeem(code)) == (400, "invalid_grant")
    assert not client.is_let_in(tokens)
    assert client.is_let_in(other)
    assert fault(client.renew(tokens)) == (400, "invalid_grant")
    assert "used a code twice" in provisioner.ok("audit")


def test_a_refresh_token_works_once_and_a_late_repeat_ends_the_sign_in(provisioner, client):
    first = client.sign_in()
    provisioner.advance(limits.ACCESS_LIFE)
    assert not client.is_let_in(first)
    second = client.renew(first).json()
    assert fault(client.renew(first)) == (400, "invalid_grant")
    assert client.is_let_in(second)
    provisioner.advance(limits.REFRESH_RACE + SECOND)
    assert fault(client.renew(first)) == (400, "invalid_grant")
    assert not client.is_let_in(second)


def test_a_sign_in_lasts_while_it_is_used(provisioner, client):
    tokens, bearer = client.sign_in(), Assistant.with_token(provisioner)
    for _ in range(2):
        provisioner.advance(limits.REFRESH_LIFE - DAY)
        tokens = client.renew(tokens).json()
        assert client.is_let_in(tokens)
    provisioner.advance(limits.REFRESH_LIFE)
    assert fault(client.renew(tokens)) == (400, "invalid_grant")
    assert [(t["kind"], t["used_at"]) for t in provisioner.json("connector", "list")["tokens"]] == [("bearer", None)]
    assert bearer.inbox() == []
    assert provisioner.json("connector", "list")["tokens"][0]["used_at"]


def test_a_client_can_end_only_its_own_sign_in(provisioner, client):
    tokens = client.sign_in()
    assert OAuthClient(provisioner.url).post("/revoke", token=tokens["access_token"]).status_code == 200
    assert client.is_let_in(tokens)
    assert client.post("/revoke", token=tokens["refresh_token"]).status_code == 200
    assert not client.is_let_in(tokens)


def test_each_kind_of_client_signs_in(provisioner, password):
    basic = OAuthClient(provisioner.url, token_endpoint_auth_method="client_secret_basic", scope="anything")
    basic.http.auth = (basic.id, basic.secret)
    code = basic.code(redirect_uri=None, resource=None, scope="claudeai")
    tokens = basic.redeem(code, client_id=None, client_secret=None, redirect_uri=None).json()
    renewed = basic.post("/token", grant_type="refresh_token", refresh_token=tokens["refresh_token"], scope="claudeai")
    assert renewed.json()["scope"] == "mail"
    assert basic.is_let_in(renewed.json())

    uris = {"http://localhost/cb?app=1": "http://localhost:40123/cb?app=1", "cursor://mcp/cb": "cursor://mcp/cb"}
    uris["https://Chat.example.org:443/cb"] = "https://Chat.example.org:443/cb"
    public = OAuthClient(provisioner.url, token_endpoint_auth_method="none", redirect_uris=list(uris))
    assert public.secret is None
    for uri in uris.values():
        code = public.code(redirect_uri=uri, resource=provisioner.url.upper() + "/")
        assert public.is_let_in(public.redeem(code, redirect_uri=uri).json())


def test_a_registration_is_checked_and_bounded(provisioner, password):
    unsafe = ["http://chat.example.org/cb", "javascript:alert(1)", "https://a.example/#x", "https://me@a.example/"]
    for uris in (*([uri] for uri in unsafe), [CALLBACK + "x" * 500], [CALLBACK] * 11, None):
        assert fault(OAuthClient(provisioner.url, redirect_uris=uris).registered) == (400, "invalid_redirect_uri")
    assert fault(OAuthClient(provisioner.url, client_name="x" * limits.SMALL_BODY).registered)[0] == 413
    http = web_client(provisioner.url)
    for path in ("/register", "/token", "/revoke"):
        for kind in ("application/json", "application/x-www-form-urlencoded", "multipart/form-data; boundary=x"):
            assert http.post(path, content=b"\xff{", headers={"content-type": kind}).status_code in (400, 401)

    provisioner.restart(NEW_CLIENTS=2)
    allowed = OAuthClient(provisioner.url, client_name="Chat\n\x00\u202e\x1b[2J" + "y" * 99)
    tokens = allowed.sign_in()
    assert provisioner.json("connector", "list")["tokens"][0]["name"] == f"Chat [2J{'y' * 52} (chat.example.org)"
    newest = [OAuthClient(provisioner.url).id for _ in range(4)][-2:]
    assert {id for (id,) in provisioner.query("SELECT id FROM clients")} == {allowed.id, *newest}
    assert allowed.renew(tokens).status_code == 200


def test_no_secret_and_no_mail_is_in_the_database_or_the_log(provisioner, beta, assistant, client):
    code = client.code()
    tokens = client.redeem(code).json()
    page = Browser(provisioner.url)
    page.submit("/login", "/login", password=PASSWORD)
    bearer = page.submit("/connector/tokens", name="laptop").text.partition("<pre>")[2].partition("<pre>")[2][:64]
    assert post_to_mcp(provisioner.url, bearer, "send", to="beta/manager", text="question-7").status_code == 200
    post_to_mcp(provisioner.url, bearer, "send", to=["question-7"], text={"question-7": 1})
    beta.send("assistant", "answer-7")
    assert len(assistant.inbox(include_read=True)) == 2

    stored = b"".join(path.read_bytes() for path in (*provisioner.data.glob("*.sqlite3*"), provisioner.log))
    assert client.id.encode() in stored
    for secret in (
        code,
        tokens["access_token"],
        tokens["refresh_token"],
        client.secret,
        bearer,
        "question-7",
        "answer-7",
    ):
        assert secret.encode() not in stored


def test_a_restore_neither_revives_a_token_nor_loses_one(provisioner, client):
    revoked, tokens = provisioner.json("connector", "token", "old"), client.sign_in()
    provisioner.back_up()
    provisioner.ok("connector", "revoke", revoked["id"])
    tokens = client.renew(tokens).json()
    provisioner.restore()
    assert post_to_mcp(provisioner.url, revoked["token"]).status_code == 401
    assert client.is_let_in(client.renew(tokens).json())

    elsewhere = ("--data", provisioner.folder / "new server")
    provisioner.ok("restore", provisioner.folder / "backup", *elsewhere)
    assert len(provisioner.json("connector", "list", *elsewhere)["tokens"]) == 2
