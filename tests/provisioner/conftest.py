import pytest


@pytest.fixture(params=["sqlite", "postgres"])
def postgres(request):
    """Every test here that has a provisioner runs on both databases."""
    return request.getfixturevalue("cluster") if request.param == "postgres" else None
