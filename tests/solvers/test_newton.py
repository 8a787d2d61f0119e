import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from scipy.special import expit

from rose_py._solvers import newton
from rose_py._solvers.binomial import BinomialLikelihood, find_separating_direction, fit_logit
from rose_py._solvers.linalg import add_intercept


def make_problem(row_count):
    rng = np.random.RandomState(row_count)
    z = add_intercept(rng.normal(size=(3, row_count)))
    return (
        z,
        rng.rand(row_count) < expit(np.array([-2, 1, 0, -0.5]) @ z),
        rng.gamma(2, size=row_count),
    )


def fit_arrays(z, y, weights=None, tolerance=1e-12):
    """Return the result, the retained columns' indices, and whether the classes are separated."""
    likelihood = BinomialLikelihood(z, 1.0 * y, weights)
    result, retained = fit_logit(likelihood, np.zeros(len(z) - 1), tolerance)
    is_full_rank = len(retained) == len(z)
    is_separated = is_full_rank and find_separating_direction(likelihood, result) is not None
    return result, retained, is_separated


@pytest.mark.parametrize("row_count", [200, 50_000])
@pytest.mark.parametrize("weighted", [False, True])
def test_fit_logit_matches_statsmodels(row_count, weighted):
    z, y, weights = make_problem(row_count)
    weights = weights if weighted else None
    glm = sm.GLM(y * 1.0, z.T, sm.families.Binomial(), var_weights=weights).fit(tol=1e-12)
    result, _, is_separated = fit_arrays(z, y, weights, 1e-9)
    assert_allclose(result.beta, glm.params, atol=1e-8)
    assert not is_separated


def test_line_search_converges_from_distant_start():
    z, y, _ = make_problem(200)
    result = newton.maximize_likelihood(
        BinomialLikelihood(z, 1.0 * y), np.array([6.0, -4, 3, 3]), 1e-9
    )
    assert_allclose(result.beta, fit_arrays(z, y)[0].beta, atol=1e-7)


def test_fit_logit_raises_without_convergence(monkeypatch):
    monkeypatch.setattr(newton, "MAX_ITERATIONS", 2)
    with pytest.raises(ValueError, match="did not converge"):
        fit_arrays(*make_problem(200))


def test_collinear_and_zero_columns_get_zero_coefficients():
    z, y, _ = make_problem(200)
    result, retained, _ = fit_arrays(np.vstack([z, z[1] - 2 * z[2], 0 * z[0]]), y)
    assert retained.tolist() == [0, 1, 2, 3]
    assert_allclose(result.beta, [*fit_arrays(z, y)[0].beta, 0, 0], atol=1e-10)


def test_separation_check_matches_linear_program():
    rng = np.random.RandomState(0)
    expected = []
    actual = []
    for _ in range(300):
        z = add_intercept(np.vstack([rng.standard_cauchy((2, 30)), np.arange(30) < 5]))
        y = rng.rand(30) < expit(z[1].clip(-2, 2))
        signed = np.where(y, z, -z).T
        solution = linprog(-signed.sum(axis=0), -signed, [0] * 30, bounds=(-1, 1))
        expected.append(solution.fun < -1e-6)
        actual.append(fit_arrays(z, y)[2])
    assert actual == expected
    assert sum(expected) > 10


def test_separated_fit_terminates_with_zero_deviance():
    z = make_problem(200)[0]
    result, _, is_separated = fit_arrays(z, z[1] > 1)
    assert is_separated
    assert result.deviance < 1e-6


def test_last_step_under_separation_does_not_increase_the_deviance():
    for seed in range(300):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(30, 100))
        likelihood = BinomialLikelihood(add_intercept(x), 1.0 * (x[0] + rng.normal(size=100) > 0.5))
        result, _ = fit_logit(likelihood, np.zeros(30))
        assert likelihood.evaluate(result.beta).deviance < result.deviance + 1e-3
