import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

import rose_py as rp
from tests.support import EVALUATORS, make_factor_table, make_table, parametrize_calls


@parametrize_calls(EVALUATORS)
def test_results_do_not_depend_on_n_jobs(call):
    assert_array_equal(
        call("y ~ .", make_factor_table(), n_jobs=2), call("y ~ .", make_factor_table())
    )


@pytest.mark.parametrize("method", ["BOOT", "LKOCV"])
def test_parallel_run_consumes_rstream_like_serial_run(method):
    streams = [rp.RStream(1), rp.RStream(1)]
    options = {"method_assess": method}
    options |= {"B": 9} if method == "BOOT" else {"K": 30}
    serial, parallel = (
        rp.ROSE_eval(
            "y ~ .", make_table(), acc_measure="brier", seed=stream, n_jobs=n_jobs, **options
        )
        for n_jobs, stream in enumerate(streams, 1)
    )
    assert_array_equal(serial.acc, parallel.acc)
    assert streams[0].runif(1) == streams[1].runif(1)


def test_zero_n_jobs_raises():
    with pytest.raises(ValueError, match="n_jobs can't be 0"):
        rp.ROSE_eval("y ~ .", make_table(), n_jobs=0)


@pytest.mark.parametrize("error", [ZeroDivisionError("mine"), KeyError("mine")])
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_learner_error_keeps_type_and_names_replicate(error, n_jobs):
    def raise_error(data, newdata):
        raise type(error)(*error.args)

    with pytest.raises(type(error), match=r"(?s)mine.*in replicate 1"):
        rp.ROSE_eval("y ~ .", make_table(), raise_error, method_assess="holdout", n_jobs=n_jobs)


def test_keyboard_interrupt_stops_compare_immediately():
    calls = []

    def raise_interrupt(data, newdata):
        calls.append(1)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rp.compare("y ~ .", make_table(), learners=raise_interrupt)
    assert len(calls) == 1


def test_learners_run_on_one_blas_thread():
    def predict_thread_count(data, newdata):
        threads = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
        return np.full(len(newdata), max(threads, default=1) + 0.5)

    options = {"acc_measure": lambda y, p: p[0], "method_assess": "holdout"}
    assert rp.ROSE_eval("y ~ .", make_table(), predict_thread_count, **options).estimate == 1.5


def test_memory_does_not_grow_with_the_replicates():
    def measure_peak_memory(B):
        tracemalloc.start()
        rp.ROSE_eval("y ~ .", data, method_assess="BOOT", B=B, seed=1)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    data = make_table(5000, 200)
    assert measure_peak_memory(5) * 1.2 > measure_peak_memory(100)


def test_progress_bar_is_shown_only_if_requested(capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    rp.ROSE_eval("y ~ .", make_table(), seed=1)
    assert capsys.readouterr() == ("", "")
    rp.ROSE_eval("y ~ .", make_table(), seed=1, progress=True)
    assert "15/15" in capsys.readouterr().err
