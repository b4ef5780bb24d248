import httpx
import pytest
import trustme

from agentwatch.machine.trust import Trust


@pytest.mark.parametrize("variables", [(), ("SSL_CERT_DIR",), ("SSL_CERT_FILE", "SSL_CERT_DIR")])
def test_it_trusts_what_httpx_would(tmp_path, monkeypatch, variables):
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
    for name, path in (("SSL_CERT_FILE", tmp_path / "ca.pem"), ("SSL_CERT_DIR", tmp_path)):
        monkeypatch.setenv(name, str(path) if name in variables else "")
    ours, theirs = (
        (context.get_ca_certs(binary_form=True), context.verify_mode, context.verify_flags, context.check_hostname)
        for context in (Trust().context(), httpx.create_ssl_context())
    )
    assert ours == theirs
