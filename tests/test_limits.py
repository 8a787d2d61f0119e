"""A request that exceeds a limit raises ValueError before its memory is allocated."""

import sys

import numpy as np
import pandas as pd
import pytest

import rose_py as rp
from tests.support import ROSE_SAMPLERS, SAMPLERS, make_tiny_table, parametrize_calls, run_python

SETUP = """
import numpy as np, pandas as pd
from rose_py import *

d = datasets.make_hacide(seed=1)
wide = pd.DataFrame(np.zeros((20, 2000))).add_prefix("x").assign(cls=[0, 1] * 10)
ids = pd.DataFrame({"cls": np.arange(50_000) % 2, "id": [f"id{i}" for i in range(50_000)]})
levels = ids.assign(g=ids.index % 900, h=ids.index % 901, cls=ids.index % 7 == 0)
"""
EXPECTED_ERRORS = {
    "ROSE('cls ~ .', d, N=10**12)": "N must be an integer",
    "ROSE('cls ~ .', d, N=10**9)": "limit of 2,000,000,000 values",
    "ovun_sample('cls ~ .', d, 'over', p=0.999999999)": "limit of 2,000,000,000 values",
    "ovun_sample('cls ~ .', d, 'over', ratio=1e-8)": "limit of 2,000,000,000 values",
    "ROSE_eval('cls ~ .', d, control_rose={'N': 10**10})": "limit of 2,000,000,000 values",
    "ROSE_eval('cls ~ .', d, method_assess='BOOT', B=10**9)": "B must be an integer",
    "ROSE_eval('cls ~ C(g, contr.sum)', levels, control_rose={'N': 10**7})": "limit of 2,000,",
    "compare('cls ~ .', d, repeats=10**9)": "repeats must be an integer",
    "ratio_study('cls ~ .', d, runs=10**9)": "runs must be an integer",
    "datasets.make_hacide(10**12)": "n must be an integer",
    "RStream(1).rnorm(10**12)": "size must be an integer",
    "ROSE('cls ~ x1' + ' + x1' * 10**6, d)": "limit of 100,000",
    "ROSE('cls ~ ' + '(' * 5000 + 'x1' + ')' * 5000, d)": "limit of 50 levels",
    "ROSE('cls ~ ' + '-' * 5000 + 'x1', d)": "limit of 50 levels",
    "ROSE('cls ~ x1' + '^2' * 5000, d)": "limit of 50 levels",
    "ROSE('cls ~ .^9', wide)": "limit of 100,000 terms",
    "ROSE('cls ~ ' + '*'.join(wide.columns[:99]), wide)": "limit of 100,000 terms",
    "case_control_logit('cls ~ .', ids, prevalence=0.1)": "50,000 levels",
    "compare('cls ~ factor(g):factor(h)', levels)": "limit of 10,000",
}


def test_oversized_requests_raise_within_two_gigabytes(monkeypatch):
    limit_memory = "import resource; resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))"
    try_template = "\ntry: {}\nexcept ValueError as error: print(error)\nelse: print('accepted')"
    for name in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS":  # each thread reserves address space
        monkeypatch.setenv(name, "1")
    code = SETUP + limit_memory if sys.platform == "linux" else SETUP
    code += "".join(map(try_template.format, EXPECTED_ERRORS))
    messages = run_python(code).splitlines()
    for (call, expected), message in zip(EXPECTED_ERRORS.items(), messages, strict=True):
        assert expected in message, call


@parametrize_calls(SAMPLERS)
@pytest.mark.parametrize(
    "option",
    [{"N": 10**12}, {"N": 10.5}, {"N": 0}, {"N": True}, {"N": float("nan")}, {"p": 50}, {"p": "a"}],
    ids=str,
)
def test_invalid_sample_size_raises(call, option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} must"):
        call("y ~ .", make_tiny_table(), **option)


@parametrize_calls(ROSE_SAMPLERS)
@pytest.mark.parametrize("name", ["hmult_majo", "hmult_mino"])
def test_negative_bandwidth_raises(call, name):
    with pytest.raises(ValueError, match=f"{name} must be a number from 0"):
        call("y ~ .", make_tiny_table(), **{name: -1})


def test_more_coefficients_than_rows_raises():
    data = pd.DataFrame(np.random.RandomState(0).normal(size=(20, 30))).add_prefix("x")
    with pytest.raises(ValueError, match="31 coefficients but there are only 20 rows"):
        rp.case_control_logit("y ~ .", data.assign(y=data.index % 4 == 0))


@pytest.mark.parametrize("term", ["ns(a, 1001)", "cut(a, 1001)", "I(a %in% 1:1001)"])
def test_formula_function_raises_for_size_above_1000(term):
    with pytest.raises(ValueError, match="to 1,000; got 1001"):
        rp.fit_model(f"y ~ {term}", make_tiny_table())
