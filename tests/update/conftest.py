import pytest

from tests.support.releases import Installed, ReleaseServer


@pytest.fixture
def server(tmp_path):
    with ReleaseServer(tmp_path / "releases") as server:
        server.publish("1.0")
        yield server


@pytest.fixture
def machine(server, tmp_path):
    """With version 1.0 installed."""
    machine = Installed(tmp_path / "it's my hôme")
    machine.install_small(server)
    server.requests.clear()
    yield machine
    machine.close()
