"""The installer and the launcher among company certificates, proxies, pip settings and Pythons that come and go."""

import ssl
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from tests.support.releases import WHEELS, Installed, Operator, ReleaseServer
from tests.support.servers import Answer, Tunnel
from tests.support.shell import REPOSITORY, finish, need

INSTALLER = (REPOSITORY / "install-agentwatch.sh").read_bytes()
PYTHON = Path(sys.executable).resolve()
REACHED = "gave no manifest"  # What the installer says once it has fetched from the site below.


@pytest.fixture
def machine(tmp_path):
    with closing(Installed(tmp_path / "it's my hôme")) as machine:
        yield machine


def without_key_usage(authority):
    """As many companies' authorities are."""
    whole = x509.load_pem_x509_certificate(authority.cert_pem.bytes())
    kept = [each for each in whole.extensions if not isinstance(each.value, x509.KeyUsage)]
    life = (whole.not_valid_before_utc, whole.not_valid_after_utc)
    builder = x509.CertificateBuilder(whole.issuer, whole.subject, whole.public_key(), 1, *life, kept)
    key = serialization.load_pem_private_key(authority.private_key_pem.bytes(), None)
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


@pytest.fixture
def site(tmp_path):
    """HTTPS under a company's authority, behind a CDN that turns Python's own user agent away."""
    authority, context, site = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ReleaseServer(tmp_path)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    site.socket, site.url = context.wrap_socket(site.socket, server_side=True), site.url.replace("http", "https")
    site.answer = lambda request: Answer(200 if request.headers["user-agent"].startswith("agentwatch/") else 403)
    site.store = tmp_path / "certs"
    site.store.mkdir()
    site.authority = site.store / "ca-certificates.crt"
    site.authority.write_bytes(without_key_usage(authority))
    subprocess.run([need("openssl"), "rehash", site.store], check=True)
    with site:
        yield site


def wrapped_python(folder, prelude):
    """A PATH whose only Python runs the prelude first."""
    folder.mkdir()
    for tool in ("grep", "mkdir", "mktemp", "rm"):
        (folder / tool).symlink_to(need(tool))
    (folder / "python3").write_text(
        f"#!{PYTHON}\nimport platform, ssl, sys\n{prelude}\ndel sys.argv[: sys.argv.index('-c')]\nexec(sys.argv.pop(1))"
    )
    (folder / "python3").chmod(0o700)
    return str(folder)


def fetching(machine, site, **env):
    return machine.installer(INSTALLER, "--mailbox", "--provisioner", site.url, **env).err


def with_system_store(site):
    mounted = f'mount --bind {site.store} /etc/ssl/certs && exec "$@"'
    return [need("unshare"), "--map-root-user", "--mount", "/bin/sh", "-c", mounted, "sh"]


def test_an_authority_in_the_systems_store_is_trusted_unless_a_variable_names_others(machine, site, tmp_path):
    def said(**env):
        command = [*with_system_store(site), "/bin/bash", "-s", "--", "--mailbox", "--provisioner", site.url]
        return finish(machine.launch(command, PATH=machine.PATH, **env), INSTALLER).err

    machine.home.mkdir()
    trustme.CA().cert_pem.write_to_path(other := tmp_path / "other.pem")
    assert REACHED in said()
    assert "name it in SSL_CERT_FILE" in said(SSL_CERT_FILE=str(other))
    assert REACHED in fetching(machine, site, SSL_CERT_DIR=str(site.store))
    assert "SSL_CERT_FILE" in fetching(machine, site, SSL_CERT_FILE=str(tmp_path / "missing"))


def test_an_authority_without_key_usage_is_trusted_under_the_defaults_of_python_3_13(machine, site, tmp_path):
    strict = """
def strict(*args, usual=ssl.create_default_context, **options):
    context = usual(*args, **options)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return context
ssl.create_default_context = ssl._create_default_https_context = strict"""
    path = wrapped_python(tmp_path / "bin", strict)
    assert REACHED in fetching(machine, site, PATH=path, SSL_CERT_FILE=str(site.authority))


def test_only_the_proxy_variable_that_applies_matters(machine, site):
    machine.env["SSL_CERT_FILE"] = str(site.authority)
    with Tunnel(site.server_port) as proxy:
        socks = proxy.url.replace("http", "socks5")
        for env, is_proxied in (
            ({"HTTPS_PROXY": proxy.url, "ALL_PROXY": socks, "NO_PROXY": "fd00::/8,[::1]"}, True),
            ({"ALL_PROXY": proxy.url}, True),
            ({"HTTP_PROXY": socks}, False),
            ({"ALL_PROXY": socks, "NO_PROXY": "127.0.0.1"}, False),
        ):
            proxy.asked_for.clear()
            assert REACHED in fetching(machine, site, **env), env
            assert bool(proxy.asked_for) == is_proxied, env
        assert "ALL_PROXY names a socks5 proxy" in fetching(machine, site, ALL_PROXY=socks)


def test_uv_trusts_the_systems_store_in_an_update(machine, site, tmp_path):
    with ReleaseServer(tmp_path / "releases") as server:
        server.publish("1.0")
        machine.install_small(server)
        server.publish("2.0", server.members("2.0", [("first", 2)]), with_wheels=False)
        wheel = server.shelf.wheels / "first-2-py3-none-any.whl"
        page = Answer(200, f'<a href="/{wheel.name}">{wheel.name}</a>'.encode(), [("content-type", "text/html")])
        site.answer = lambda request: Answer(200, wheel.read_bytes()) if request.path.endswith(".whl") else page
        (machine.layout.program.parent / "uv").symlink_to(Path(sys.executable).with_name("uv"))
        index = {"UV_DEFAULT_INDEX": site.url, "UV_HTTP_RETRIES": "0", "PIP_NO_INDEX": "1"}
        machine.ok("update", under=with_system_store(site), PATH="/usr/bin:/bin", **index)
    assert machine.version() == "2.0"


def test_an_intel_mac_is_told_before_anything_changes(machine, site, tmp_path):
    path = wrapped_python(tmp_path / "bin", "platform.system, platform.machine = lambda: 'Darwin', lambda: 'x86_64'")
    assert "Intel Mac" in fetching(machine, site, PATH=path)
    assert list(machine.home.iterdir()) == []
    assert site.connections == 0


def test_pips_settings_choose_the_index_but_not_where_packages_go(provisioner, machine, tmp_path):
    operator, settings = Operator(provisioner), machine.home / ".config/pip/pip.conf"
    operator.publish("--no-wheels")
    settings.parent.mkdir(parents=True)
    settings.write_text(
        f"[global]\nrequire-virtualenv = true\nno-index = true\nfind-links = {WHEELS}\n"
        f"[install]\nuser = true\nprefix = {tmp_path}/prefix\nroot = {tmp_path}/root\n"
    )
    result = machine.installer(operator.script(), "--mailbox")
    assert result.status == 0, result
    assert len(list(machine.layout.current.glob("packages-*/lib/httpx"))) == 1


@pytest.mark.usefixtures("quick_trial")
def test_with_no_fitting_python_the_launcher_prints_the_command_that_repairs_it(provisioner, machine):
    assert machine.installer(Operator(provisioner).script("/unstable"), "--mailbox").status == 0
    launcher, version = machine.layout.program.resolve(), machine.version()
    minor = f"3{sys.version_info.minor}"  # From here on, it is as if it had been installed with a Python 3.99.
    text = launcher.read_text().replace(str(PYTHON), "/gone/python3").replace(f"cpython-{minor}", "cpython-399")
    launcher.write_text(text)
    gone = machine.run("mail", "inbox", PATH=machine.PATH)
    assert gone.status == 1
    repair = finish(machine.launch(["/bin/sh", "-c", gone.err.splitlines()[-1]], PATH=machine.PATH))
    assert "on the unstable channel.\n" in repair.out, repair
    assert machine.version() == version
