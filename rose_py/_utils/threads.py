"""Threads for the array kernels, and joblib for whole fits. No result depends on their number."""

import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import lru_cache
from itertools import starmap
from typing import TypeVar

from threadpoolctl import ThreadpoolController

BATCH_SIZE = 1 << 16  # values per batch, so that temporary arrays fit in the CPU cache
MIN_THREADED_SIZE = 1 << 17  # below this many values, starting threads costs more than it saves

Item = TypeVar("Item")
Output = TypeVar("Output")

_worker_state = threading.local()
_blas_lock = threading.Lock()
_shared_blas_limit = ExitStack()
_blas_context_count = 0  # the number of active `limit_blas_threads` contexts


def generate_batches(stop: int, batch_size: int, start: int = 0) -> list[slice]:
    """Split range(start, stop) into slices of `batch_size` items, or of one if that is 0."""
    batch_size = max(batch_size, 1)
    return [slice(first, min(first + batch_size, stop)) for first in range(start, stop, batch_size)]


def get_thread_count() -> int:
    """Return the thread count, respecting OMP_NUM_THREADS, which joblib and Dask workers set."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(limit), 1) if limit.isdigit() else min(os.cpu_count() or 1, 8)


def map_threads(
    function: Callable[[Item], Output], items: Iterable[Item], value_count: int
) -> list[Output]:
    """Apply `function` to `items` in threads, and return the results in order.

    `items` is consumed lazily and in order. `value_count` is the total number of array values to
    process, which decides whether threads are used. A nested call runs in its caller's thread.
    """
    is_serial = value_count < MIN_THREADED_SIZE or getattr(_worker_state, "is_active", False)
    if is_serial or (worker_count := get_thread_count() - 1) == 0:
        return [function(item) for item in items]
    queue = enumerate(items)
    lock = threading.Lock()
    failed = threading.Event()
    results: dict[int, Output] = {}

    def process_queue() -> None:
        _worker_state.is_active = True
        try:
            while not failed.is_set():
                with lock:
                    entry = next(queue, None)
                if entry is None:
                    return
                index, item = entry
                results[index] = function(item)
        except BaseException:
            failed.set()
            raise
        finally:
            _worker_state.is_active = False

    with ThreadPoolExecutor(worker_count) as pool:
        futures = [pool.submit(process_queue) for _ in range(worker_count)]
        process_queue()
        for future in futures:
            future.result()
    return [results[index] for index in range(len(results))]


def run_concurrently(
    first: Callable[[], Item], second: Callable[[], Output], value_count: int
) -> tuple[Item, Output]:
    """Run two independent functions, concurrently if `value_count` is large enough."""
    if value_count < MIN_THREADED_SIZE or get_thread_count() == 1:
        return first(), second()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(second)
        return first(), future.result()


def map_jobs(
    function: Callable[..., Output], arguments: Iterable[tuple[object, ...]], n_jobs: int | None
) -> Generator[Output, None, None]:
    """Yield `function` of each tuple of `arguments`, in order, from joblib's active back end."""
    import joblib

    if joblib.effective_n_jobs(n_jobs) == 1:
        yield from starmap(function, arguments)
        return
    # scikit-learn's wrappers carry its configuration into the workers.
    parallel = sys.modules.get("sklearn.utils.parallel", joblib)
    tasks = (parallel.delayed(_call_in_worker)(function, *values) for values in arguments)
    backend, _ = joblib.parallel.get_active_backend()
    return_as = "generator" if backend.supports_return_generator else "list"
    yield from parallel.Parallel(n_jobs, return_as=return_as)(tasks)


def _call_in_worker(function: Callable[..., Output], *arguments: object) -> Output:
    with limit_blas_threads():
        return function(*arguments)


@lru_cache(maxsize=1)
def _find_blas_libraries(module_count: int) -> ThreadpoolController:
    """Find the loaded BLAS libraries. The search is slow, so it is repeated only after an import.

    `module_count` serves only as the cache key.
    """
    return ThreadpoolController().select(user_api="blas")


def _set_blas_limit() -> AbstractContextManager[object]:
    return _find_blas_libraries(len(sys.modules)).limit(limits=1)


@contextmanager
def _set_shared_blas_limit() -> Iterator[None]:
    """Set and restore the limit on a dedicated thread.

    threadpoolctl can restore a limit only from the thread that set it.
    """
    with ThreadPoolExecutor(1) as executor:
        limit = ExitStack()
        executor.submit(lambda: limit.enter_context(_set_blas_limit())).result()
        try:
            yield
        finally:
            executor.submit(limit.close).result()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, for a fixed summation order and to avoid oversubscription.

    Some builds have one setting per process, which the last caller to exit restores. Others have
    one setting per thread.
    """
    global _blas_context_count
    with _blas_lock:
        if _blas_context_count == 0 and threading.active_count() > 1:
            _shared_blas_limit.enter_context(_set_shared_blas_limit())
        _blas_context_count += 1
    try:
        with _set_blas_limit():
            yield
    finally:
        with _blas_lock:
            _blas_context_count -= 1
            if _blas_context_count == 0:
                _shared_blas_limit.close()
