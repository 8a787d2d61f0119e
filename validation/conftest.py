import secrets

import pytest

from rose_py.r import bridge


def pytest_sessionstart(session):
    """Fail, instead of skipping, if R is unavailable."""
    try:
        bridge.get_versions()
    except ImportError as error:
        pytest.exit(str(error), returncode=1)


@pytest.fixture
def random_seed():
    """pytest prints this seed if the test fails."""
    seed = secrets.randbelow(2**31 - 1)
    print(f"random seed: {seed}")
    return seed
