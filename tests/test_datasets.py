import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import ks_2samp, multivariate_normal

from rose_py.datasets import make_bivariate, make_hacide


def test_hacide_has_the_published_distribution():
    data = make_hacide(40_000, 0.25, seed=1)
    majority, minority = (
        data.loc[data["cls"] == label, ["x1", "x2"]].to_numpy() for label in (0, 1)
    )
    assert_allclose(np.cov(majority.T), np.diag([0.25, 1]), atol=0.02)
    x = np.random.RandomState(0).normal(size=(200_000, 2))
    rejection_sample = x[((x**2).sum(axis=1) > 4) & (x[:, 1] <= 0)]
    assert len(minority) == 10_000
    assert (minority**2).sum(axis=1).min() > 4
    assert ks_2samp(minority, rejection_sample).pvalue.min() > 0.001


def test_hacide_raises_for_empty_class():
    with pytest.raises(ValueError, match="leaves a class empty"):
        make_hacide(10)


@pytest.mark.parametrize(("scenario", "variance"), [("smaller", 2), ("equal", 4), ("larger", 8)])
def test_bivariate_probabilities_follow_from_bayes_rule(scenario, variance):
    data = make_bivariate(scenario, seed=1)
    correlation = np.array([[1, 0.3], [0.3, 1]])
    x = data[["x1", "x2"]]
    minority_density = 1000 * multivariate_normal([15, 20], variance * correlation).pdf(x)
    majority_density = 19_000 * multivariate_normal([13, 18], 4 * correlation).pdf(x)
    assert_allclose(
        data["true_prob"], minority_density / (minority_density + majority_density), rtol=1e-10
    )
    assert_allclose(x.groupby(data["y"]).mean(), [[13, 18], [15, 20]], atol=0.3)
    assert_allclose(x[data["y"] == 1].cov() / variance, correlation, atol=0.15)
