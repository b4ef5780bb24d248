"""The dashboard in Chromium, used as an operator uses it."""

import re

import pytest
import standardwebhooks
from playwright.sync_api import expect, sync_playwright

from agentwatch.doorbell import prompts
from tests.support.browser import PASSWORD
from tests.support.releases import ReleaseServer
from tests.support.servers import Answer, Receiver
from tests.support.shell import PATIENCE, finish, need
from tests.support.world import link

# The worst contrast of any text against what is behind it, as WCAG measures it.
CONTRAST = """() => {
  const light = (color) => color.match(/[\\d.]+/g).slice(0, 3).map((c) => c / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const behind = (node) => ((color) => (color.startsWith("rgba") ? behind(node.parentElement) : color))
    (getComputedStyle(node).backgroundColor);
  const ratios = [...document.querySelectorAll("body *")].filter((node) => node.innerText)
    .map((node) => light(getComputedStyle(node).color) / light(behind(node)));
  return Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


@pytest.fixture
def page(provisioner):
    """Logged in through the set-up link, by keyboard."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=need("chromium"))
        page = browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page()
        expect.set_options(timeout=PATIENCE * 1000)
        complaints, asked_for = [], []
        page.on("console", lambda message: complaints.append(message.text) if message.type == "error" else None)
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda request: asked_for.append(request.url))
        page.goto(provisioner.setup_url)
        expect(page.get_by_label("Password", exact=True)).to_be_focused()
        page.keyboard.type(PASSWORD)
        page.keyboard.press("Tab")
        page.keyboard.type(f"{PASSWORD}\n")
        expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        yield page
        browser.close()
    assert [text for text in complaints if "status of 400" not in text] == []  # Such as a breach of the CSP.
    assert [url for url in asked_for if not url.startswith(provisioner.url)] == []


def press(page, name):
    """Reach a link or a button with Tab alone, and press it."""
    page.wait_for_load_state()
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.innerText") == name:
            return page.keyboard.press("Enter")
    raise AssertionError(f"Tab never reaches {name}")


def copied(page, name):
    press(page, name)
    expect(page.get_by_role("button", name=name, exact=True)).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def enter(page, label, text):
    expect(page.get_by_label(label, exact=True)).to_be_focused()
    page.keyboard.type(text + "\n")


def test_from_a_new_name_to_a_routine_that_is_rung_by_keyboard_alone(provisioner, alpha, page):
    with ReleaseServer(provisioner.data / "releases") as releases:
        releases.publish("0.1.0")
    press(page, "New mailbox machine")
    enter(page, "Name", "GrokBot")
    expect(page.get_by_role("heading", name="Set it up")).to_be_visible()
    assert copied(page, "Copy the install lines").startswith(f"curl -fsSL {provisioner.url}/stable -o install-")
    program, *words = copied(page, "Copy the register line").split()
    assert (program, words) == ("~/.local/bin/agentwatch", ["register", "--name", "grokbot"])

    grokbot = provisioner.host("grokbot", "manager")
    registering = grokbot.start(*words, "--provisioner", provisioner.url)
    code, fingerprint = (registering.stdout.readline().split()[1].decode() for _ in range(2))
    press(page, "Approve a code")
    enter(page, "Code", code.lower().replace("-", ""))
    expect(page.locator(".fingerprint")).to_have_text(fingerprint)
    expect(page.get_by_role("alert")).to_have_count(0)
    press(page, "They match: approve")
    expect(page.get_by_role("status")).to_contain_text("Approved")
    assert finish(registering).status == 0
    grokbot.ok("agent", "register", "--name", "manager")
    link(alpha, grokbot)

    with Receiver() as routine:
        page.reload()
        page.get_by_label("URL", exact=True).focus()
        page.keyboard.type(f"{routine.url}/automations/webhook/1\n")
        expect(page.get_by_role("alert")).to_contain_text("Grok Bot routine needs its key")
        page.get_by_label("Key or secret").press_sequentially("Bearer the-key\n")  # The URL is still there.
        expect(page.get_by_role("status")).to_contain_text("Saved")
        press(page, "The routine's prompt")
        assert copied(page, "Copy the prompt that answers") == prompts.answer_here()
        assert "the chat of the agent manager" in copied(page, "Copy the prompt that hands over")
        for status, answer in ((401, "401 (wrong key)"), (200, "200")):
            routine.answer = lambda request, status=status: Answer(status)
            press(page, "Test ring")
            expect(page.get_by_role("status")).to_have_text(f"Test ring: the routine answered {answer}.")
        id = alpha.send("grokbot/manager")
        assert (routine.ring(3).json["ids"], routine.ring(3).headers["authorization"]) == ([id], "Bearer the-key")
    assert "the-key" not in page.content()
    press(page, "Log out")
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()


def test_a_lost_key_an_invite_webhooks_and_a_revocation(provisioner, alpha, page):
    def submit(path, button, **fields):
        page.goto(provisioner.url + path)
        for label, text in fields.items():
            page.get_by_label(re.compile(f"^{label}")).fill(text)
        page.get_by_role("button", name=button).click()

    alpha.paths.identity_key.unlink()
    submit("/approve", "Show its fingerprint", Code=alpha.json("register", "--name", "alpha", "--no-wait")["code"])
    expect(page.get_by_role("alert")).to_contain_text(f"replaces the key that alpha has now, {alpha.fingerprint}")
    page.get_by_role("button", name="replace the key").click()
    expect(page.get_by_role("status")).to_contain_text("Approved")
    assert alpha.json("register", "--name", "alpha")["state"] == "registered"

    with Receiver() as receiver:
        forms = (("/machines/alpha", "Save the doorbell", "Test ring"), ("/settings", "Save the webhook", "Test alert"))
        for number, (path, save, test) in enumerate(forms, start=1):
            submit(path, save, URL=receiver.url)
            secret = page.locator("pre", has_text="whsec_").inner_text()
            page.reload()
            assert secret not in page.content()
            submit(path, test)
            call = receiver.ring(number)
            assert standardwebhooks.Webhook(secret).verify(call.body, call.headers)["test"] is True
            expect(page.get_by_role("status")).to_contain_text(re.compile("answered 200|arrived"))
            if test == "Test ring":
                page.get_by_text("Replace or remove").click()
            page.get_by_role("button", name="Remove it").click()
            expect(page.get_by_role("status")).to_contain_text("Removed")

    submit("/machines/alpha", "Revoke this machine", Type="beta")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was revoked")
    submit("/machines/alpha", "Revoke this machine", Type="alpha")
    expect(page.get_by_role("status")).to_contain_text("Revoked")
    assert alpha.error("mail", "inbox")["code"] == "revoked"

    provisioner.ok("reserve", "job")
    with page.expect_download() as download:
        submit("/machines/job", "Download an invite")
    assert provisioner.host("job").json("register", "--invite-file", download.value.path())["machine"] == "job"


def test_every_page_fits_a_phone_and_is_legible_in_light_and_dark(provisioner, alpha, doorbell, page):
    doorbell.answer = lambda request: Answer(401)
    alpha.send("beta/manager")
    doorbell.ring(1)
    alpha.add_agent("w" * 32)
    provisioner.ok("reserve", "w" * 32)
    page.set_viewport_size({"width": 320, "height": 600})
    for path in ("", "machines/alpha", "machines/beta", f"machines/{'w' * 32}", "audit", "settings", "approve?code=x"):
        page.goto(f"{provisioner.url}/{path}")
        page.evaluate("document.querySelectorAll('details').forEach((node) => (node.open = true))")
        assert page.evaluate("document.documentElement.scrollWidth") == 320, path
        assert page.locator("input:visible, select").evaluate_all("(all) => all.every((node) => node.labels.length)")
        backgrounds = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
            assert page.evaluate(CONTRAST) >= 4.5, (path, scheme)
        assert len(backgrounds) == 2
