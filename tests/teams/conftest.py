import pytest

from tests.support.crews import Crew


@pytest.fixture
def crew(provisioner, alpha):
    """The team crew, which alpha owns."""
    return Crew(provisioner, alpha)
