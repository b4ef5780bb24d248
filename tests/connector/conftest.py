import pytest

from tests.support.browser import PASSWORD


@pytest.fixture
def assistant(provisioner, beta):
    """With a bearer token, and linked with beta only."""
    from tests.support.assistant import Assistant, link_connector

    link_connector(provisioner, beta)
    return Assistant.with_token(provisioner)


@pytest.fixture
def password(provisioner):
    provisioner.ok("password", stdin=PASSWORD.encode())
