import pytest
from threadpoolctl import threadpool_info

from rose_py._utils.threads import limit_blas_threads, map_threads
from tests.support import run_python


def test_map_threads_preserves_order_and_propagates_errors(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert map_threads(abs, range(0, -500, -1), 10**9) == list(range(500))
    with pytest.raises(ZeroDivisionError):
        map_threads(lambda x: 1 / x, range(-250, 250), 10**9)


def test_blas_limit_persists_until_outermost_context_exits():
    def get_blas_thread_counts():
        return [
            library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
        ]

    original_counts = get_blas_thread_counts()
    with limit_blas_threads():
        with limit_blas_threads():
            pass
        assert all(count == 1 for count in get_blas_thread_counts())
    assert get_blas_thread_counts() == original_counts


def test_concurrent_calls_restore_blas_thread_count():
    code = """
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info
import rose_py as rp

data = rp.datasets.make_hacide(seed=1)
before = threadpool_info()
with ThreadPoolExecutor(4) as pool:
    list(pool.map(lambda seed: rp.ROSE_eval("cls ~ .", data, seed=seed, repeats=seed), range(1, 9)))
print(threadpool_info()[: len(before)] == before)
"""
    assert run_python(code) == "True"
