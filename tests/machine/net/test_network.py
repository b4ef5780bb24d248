"""Proxy variables, certificate authorities, and a network that is forbidden."""

import base64
import datetime
import ssl

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from agentwatch import limits, trust
from agentwatch.machine.net import proxies
from tests.support.servers import Proxy, Tunnel

SOCKS = "socks5://user:hunter2@127.0.0.1:1"


@pytest.fixture(autouse=True)
def no_retries(monkeypatch):
    monkeypatch.setattr(limits, "RETRY_PAUSES", ())


@pytest.fixture
def authority(tmp_path):
    """As many a company's: it has no keyUsage."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=Company")
    start, end = (datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(days) for days in (-1, 1))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, start, end)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    made = trustme.CA.from_pem(certificate.public_bytes(pem), secret)
    made.file = str(tmp_path / "ca.pem")
    made.cert_pem.write_to_path(made.file)
    return made


@pytest.fixture
def secure(provisioner, alpha, authority):
    """HTTPS in front of the provisioner, at which alpha points."""
    context, proxy = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Proxy(provisioner.url)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
    alpha.point_at(proxy.url.replace("http:", "https:"))
    with proxy:
        yield proxy


def complaint(host, **env):
    return host.run("mail", "inbox", "--json", **env).err


def test_only_the_variables_that_apply_matter(alpha, secure, authority):
    alpha.env["SSL_CERT_FILE"] = authority.file
    with Tunnel(secure.server_port) as tunnel:
        odd = {"ALL_PROXY": SOCKS, "HTTP_PROXY": "ftp://[", "NO_PROXY": "fd00::/8,[::1],::1"}
        assert complaint(alpha, HTTPS_PROXY=tunnel.url, **odd) == ""
        assert len(tunnel.asked_for) == 1
    assert complaint(alpha, ALL_PROXY=SOCKS, NO_PROXY="127.0.0.0/8") == ""


@pytest.mark.parametrize(
    ("url", "asked_for"),
    [("https://127.0.0.1:443", "127.0.0.1:443"), ("https://bücher.invalid:8443", "xn--bcher-kva.invalid:8443")],
)
def test_a_proxy_is_told_its_password_and_the_host_in_ascii(alpha, secure, authority, url, asked_for):
    alpha.point_at(url)
    with Tunnel(secure.server_port) as tunnel:
        said = complaint(alpha, HTTPS_PROXY=tunnel.url.replace("//", "//me:p%40ss@"), SSL_CERT_FILE=authority.file)
    assert (tunnel.asked_for, tunnel.logins) == ([asked_for], [f"Basic {base64.b64encode(b'me:p@ss').decode()}"])
    assert ("its certificate is not trusted (Hostname mismatch" in said) == ("invalid" in url)


@pytest.mark.parametrize(("name", "value"), [("ALL_PROXY", SOCKS), ("https_proxy", "ftp://hunter2@x")])
def test_one_that_cannot_be_used_is_named_without_its_value(alpha, secure, name, value):
    said = complaint(alpha, **{name: value})
    assert f"the proxy in {name} cannot be used" in said
    assert "hunter2" not in said


@pytest.mark.parametrize(
    ("url", "no_proxy", "is_direct"),
    [
        ("https://mail.example.org", "localhost, .example.org", True),
        ("https://mail.example.org", "localhost,*", True),
        ("https://mail.example.org:8443/sub", "mail.example.org:8443", True),
        ("https://mail.example.org", "ample.org,fd00::/8,[::1]", False),
        ("https://[fd00::7]:8443", "fd00::/8", True),
        ("https://[::1]", "::1", True),
        ("https://10.1.2.3", "fd00::/8,192.168.0.0/16", False),
    ],
)
def test_no_proxy(monkeypatch, url, no_proxy, is_direct):
    monkeypatch.setenv("https_proxy", "proxy.example.org:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert proxies.for_url(url, is_only_way_out=False) == (
        None if is_direct else ("http://proxy.example.org:3128", "https_proxy")
    )


def test_an_authority_in_the_systems_store_is_trusted_whatever_the_python(alpha, secure, authority, monkeypatch):
    def as_in_python_3_13_with_that_store(cafile=None, capath=None):
        context = create(cafile=cafile or (None if capath else authority.file), capath=capath)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    assert "its certificate is not trusted (unable to get local issuer certificate)" in complaint(alpha)
    create = ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13_with_that_store)
    assert complaint(alpha) == ""


def test_a_file_of_authorities_is_all_that_is_trusted(authority, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", authority.file)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    assert len(trust.context().get_ca_certs()) == 1


@pytest.mark.parametrize("verb", ["get", "inbox"])
def test_an_empty_store_does_not_pass_for_an_empty_box(provisioner, alpha, verb):
    with provisioner.down():
        down, forbidden = alpha.run("mail", verb), alpha.run("mail", verb, CODEX_SANDBOX_NETWORK_DISABLED="1")
    assert down.status == 0
    assert "some may be waiting.\nThe provisioner could not be asked." in down.out
    assert "network_access = true" in forbidden.out
