"""Settings for every test, the examples in docstrings and docs included."""

import matplotlib
import matplotlib.pyplot as plt
import pytest
import sklearn.ensemble  # noqa: F401
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

collect_ignore = ["rose_py/r", "docs/validation.md"]  # these need R: see `make validate`
# Two test processes that each run scikit-learn's OpenMP threads are many times slower.
threadpool_limits(1, user_api="openmp")
matplotlib.use("Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
