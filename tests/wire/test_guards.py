import base64
import uuid
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentwatch.errors import LoopGuard, SecretInText
from agentwatch.limits import Quotas
from agentwatch.times import MINUTE, SECOND
from agentwatch.wire import guards

# Put together here, so that no scanner takes this file for a leak.
SECRETS = [
    *((f"-----BEGIN {kind}PRIVATE" + " KEY-----", "a private key") for kind in ("", "RSA ", "OPENSSH ", "ENCRYPTED ")),
    ("-----BEGIN PGP PRIVATE" + " KEY BLOCK-----", "a private key"),
    ("AGE-SECRET-KEY-1" + "Q" * 58, "an age secret key"),
    ("AKIA" + "IOSFODNN7EXAMPLE", "an AWS access key"),
    ("ghp_" + "aB3" * 12, "a GitHub token"),
    ("github_pat_" + "11AB_c" * 13, "a GitHub token"),
    ("glpat-" + "aB3-" * 5, "a GitLab token"),
    ("xoxb-" + "1234567890-abcDEF123", "a Slack token"),
    ("sk-ant-" + "api03-" + "aB3_" * 20, "an Anthropic key"),
    ("sk-proj-" + "aB3_" * 20, "an OpenAI key"),
    ("sk-" + "aB3" * 16, "an OpenAI key"),
    ("xai-" + "aB3d" * 20, "an xAI key"),
    ("crsr_" + "0a1b" * 16, "a Cursor key"),
    ("AIza" + "aB3-d" * 7, "a Google API key"),
    ("sk_live_" + "aB3" * 8, "a Stripe key"),
    ("whsec_" + "aB3+" * 10 + "abc=", "a webhook's secret"),
    ("npm_" + "aB3" * 12, "an npm token"),
    ("pypi-" + "AgEIcHlwaS5vcmc" + "aB3_" * 15, "a PyPI token"),
    ("hf_" + "aB" * 17, "a Hugging Face token"),
    ("SG." + "a" * 22 + "." + "b" * 43, "a SendGrid key"),
    ("eyJhbGciOiJIUzI1NiJ9" + ".eyJzdWIiOiIxIn0." + "aB3_" * 10, "a JSON Web Token"),
    (guards.IDENTITY.prefix + "aB3_" * 60 + ".12345678", "a machine's exported identity"),
]
CONTEXTS = ["-{}", "${{T:-{}}}", "_{}_", "\x1b[1;32m{}\x1b[0m", "?token%3D{}"]


@pytest.mark.parametrize(("secret", "kind"), SECRETS, ids=[kind for _, kind in SECRETS])
def test_a_secret_is_named_by_its_kind_and_line_and_never_shown(secret, kind):
    for frame in ("{}", "KEY={}", '"token": "{}",', "https://x:{}@host", "first\\n{}\\n", "`{}`。", *CONTEXTS):
        with pytest.raises(SecretInText) as raised:
            guards.refuse_secret("one\r\ntwo\n" + frame.format(secret) + "\nfour")
        assert raised.value.message == f"Not sent: line 3 of the text seems to hold {kind}."


@given(st.sampled_from(SECRETS), st.integers(0, 60_000), st.integers(5000, 40_000))
def test_a_secret_is_found_wherever_the_pieces_end(secret, place, size):
    text, scanner = ("a line\n" * 10_000)[:place] + f" {secret[0]} " + "." * 20_000, guards.SecretScanner("it", None)

    def scan():
        for start in range(0, len(text), size):
            scanner.feed(text[start : start + size], is_last=start + size >= len(text))

    with pytest.raises(SecretInText) as raised:
        scan()
    assert raised.value.message == f"Not sent: line {place // 7 + 1} of it seems to hold {secret[1]}."


@pytest.mark.parametrize("before_the_cut", [5, 30, 10_000, 20_000, 60_000])
@pytest.mark.parametrize("form", [guards.IDENTITY.prefix + "{}.12345678", "eyJhbGciOiJIUzI1NiJ9.eyJ{}." + "aB3_" * 10])
def test_a_very_long_secret_is_found_across_two_pieces(form, before_the_cut):
    secret, scanner = form.format("aB3_" * 16_000), guards.SecretScanner("it", None)

    def scan():
        scanner.feed(" " * 50_000 + secret[:before_the_cut], is_last=False)
        scanner.feed(secret[before_the_cut:], is_last=True)

    with pytest.raises(SecretInText):
        scan()


def test_what_only_looks_like_one_passes():
    guards.refuse_secret(
        "-----BEGIN PUBLIC KEY----- -----BEGIN CERTIFICATE----- ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 the private key is "
        "in ghp_xxx, task-0123456789abcdef0123456789abcdef01234567, sk-learn, npm_config_cache, hf_hub_download, "
        "abc+" + "AKIA" + "IOSFODNN7EXAMPLE/def sk_test_123 crsr_your_api_key_here xoxb-your-token-goes-here"
    )


@given(st.binary(min_size=16, max_size=600))
def test_hashes_uuids_and_base64_pass(data):
    forms = [data[:20].hex(), data.hex().upper(), str(uuid.UUID(bytes=data[:16])), base64.encodebytes(data).decode()]
    guards.refuse_secret(" ".join([*forms, base64.urlsafe_b64encode(data).decode(), base64.b32encode(data).decode()]))


@pytest.mark.parametrize(("pause", "most"), [(SECOND, 30), (19 * SECOND, 30), (3 * MINUTE, 100), (15 * MINUTE, None)])
def test_the_loop_guard_stops_a_fast_loop_and_a_slow_one_but_no_conversation(pause, most):
    sent_at, limits = [10**14] * 200, guards.LoopLimits.of(Quotas())  # Times in the future count for nothing.
    with suppress(LoopGuard):
        for now in range(0, 300 * pause, pause):
            guards.refuse_loop("thread", sent_at, limits, now)
            sent_at.append(now)
    assert len(sent_at) - 200 == (most or 300)
