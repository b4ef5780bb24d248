"""These tests run real hosts, which must reach nothing but the scripted model. `make test-hosts` sees to that."""

from contextlib import closing
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.hosts.stories")

from tests.hosts.model import Model  # noqa: E402
from tests.hosts.programs import Desk  # noqa: E402


@pytest.fixture(autouse=True, scope="session")
def only_loopback():
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert routes == [], "Run these with make test-hosts, which takes the network away."


@pytest.fixture
def model():
    with Model() as model:
        yield model


@pytest.fixture
def desk(beta, model, tmp_path):
    """At the mailbox machine beta."""
    with closing(Desk(beta, model, tmp_path)) as desk:
        yield desk


@pytest.fixture
def laptop(taylor, model, tmp_path, monkeypatch):
    """At the tunnel machine taylor, with its gateway running."""
    with closing(Desk(taylor, model, tmp_path)) as desk:
        monkeypatch.chdir(desk.project)
        taylor.serve(ENTER_DELAY=500)
        yield desk
