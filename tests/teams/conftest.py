import pytest

from tests.support.crews import Crew


@pytest.fixture
def crew(provisioner, alpha):
    """The team crew, which alpha owns."""
    return Crew(provisioner, alpha)


@pytest.fixture
def queue(crew, alpha):
    return alpha.json("queue", "create", "crew/build")["queue"]


@pytest.fixture
def topic(crew, alpha):
    return alpha.json("topic", "create", "crew/news")["topic"]
