"""The dashboard over plain HTTP, for what needs no real browser."""

import html
import re
import ssl

import httpx

PASSWORD = "correct horse bättery"
_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Spares loading the certificates.


def web_client(url, **options):
    return httpx.Client(base_url=url, trust_env=False, **{"verify": _NO_TLS} | options)


def words(response):
    """The page's text, as one line."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", response.text)).split())


class Browser:
    def __init__(self, url, **options):
        self.client = web_client(url, follow_redirects=True, **options)
        self.get = self.client.get

    @classmethod
    def logged_in(cls, provisioner):
        browser = cls(provisioner.url)
        token = provisioner.setup_url.partition("=")[2]
        browser.submit("/setup", f"/setup?token={token}", token=token, password=PASSWORD, again=PASSWORD)
        assert browser.is_logged_in()
        return browser

    def csrf(self, page="/"):
        return re.search(r'name="csrf" value="(\w+)"', self.get(page).text)[1]

    def submit(self, action, page="/", /, **fields):
        return self.client.post(action, data={"csrf": self.csrf(page), **fields})

    def is_logged_in(self):
        return self.get("/settings").url.path == "/settings"
