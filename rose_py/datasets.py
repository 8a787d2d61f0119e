"""Simulated imbalanced datasets."""

from __future__ import annotations

from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from rose_py._utils.checks import MAX_VALUES, check_choice, check_fraction, check_integer
from rose_py._utils.typing import FloatArray
from rose_py.stream import Seed, as_stream

# The parameters of `make_bivariate`.
_MAJORITY_MEAN = np.array([13, 18])
_MINORITY_MEAN = np.array([15, 20])
_MAJORITY_VARIANCE = 4.0
_MINORITY_VARIANCES = {"smaller": 2.0, "equal": 4.0, "larger": 8.0}
_CORRELATION = np.array([[1, 0.3], [0.3, 1]])
_CLASS_SIZES = 19_000, 1_000


def make_hacide(n: int = 1000, prevalence: float = 0.02, seed: Seed = None) -> pd.DataFrame:
    """Simulate "half circle depleted" data, from the distribution of R's `hacide`.

    The majority class is N(0, diag(1/4, 1)). The minority class is N(0, I) restricted to the lower
    half-plane outside a circle of radius 2.

    Parameters
    ----------
    n : int
        The number of rows.
    prevalence : float
        The fraction of rows in the minority class. The row count is rounded to an integer.
    seed : int, RStream, Generator or RandomState, optional

    Returns
    -------
    DataFrame
        `cls` (0 or 1), `x1` and `x2`, with the majority class first.

    Examples
    --------
    >>> make_hacide(seed=1)["cls"].value_counts().to_dict()
    {0: 980, 1: 20}
    """
    n = check_integer("n", n, 2, MAX_VALUES // 3)
    stream = as_stream(seed)
    minority_count = round(n * check_fraction("prevalence", prevalence))
    if not 0 < minority_count < n:
        raise ValueError(f"n={n} at prevalence={prevalence} leaves a class empty. Increase n.")
    # A standard normal's squared radius is exponential, so its excess over 4 is exponential too.
    radius = np.sqrt(4 - 2 * np.log(stream.runif(minority_count)))
    angle = np.pi * stream.runif(minority_count)
    majority_count = n - minority_count
    x1 = np.r_[stream.rnorm(majority_count) / 2, radius * np.cos(angle)]
    x2 = np.r_[stream.rnorm(majority_count), -radius * np.sin(angle)]
    y = np.repeat([0, 1], [majority_count, minority_count])
    return pd.DataFrame({"cls": y, "x1": x1, "x2": x2})


def make_bivariate(
    scenario: Literal["smaller", "equal", "larger"], seed: Seed = None
) -> pd.DataFrame:
    """Simulate a scenario of Hirschowitz (2008, chapter 4), with its true probabilities.

    There are 19,000 negatives with means (13, 18) and variances 4, and 1,000 positives with means
    (15, 20). In both classes the correlation is 0.3.

    Parameters
    ----------
    scenario : {"smaller", "equal", "larger"}
        The positives' variances: 2, 4 or 8.
    seed : int, RStream, Generator or RandomState, optional

    Returns
    -------
    DataFrame
        `y` (0 or 1), `x1`, `x2` and `true_prob`.

    Examples
    --------
    >>> print(make_bivariate("smaller", seed=1)["true_prob"].max().round(3))
    0.329
    """
    variance = _MINORITY_VARIANCES[check_choice("scenario", scenario, _MINORITY_VARIANCES)]
    y = np.repeat([0, 1], _CLASS_SIZES)
    z = as_stream(seed).rnorm(2 * len(y)).reshape(-1, 2) @ np.linalg.cholesky(_CORRELATION).T
    x = np.where(
        y[:, None], _MINORITY_MEAN + variance**0.5 * z, _MAJORITY_MEAN + _MAJORITY_VARIANCE**0.5 * z
    )
    log_likelihood_ratio = _compute_log_density(x - _MINORITY_MEAN, variance)
    log_likelihood_ratio -= _compute_log_density(x - _MAJORITY_MEAN, _MAJORITY_VARIANCE)
    true_prob = expit(logit(y.mean()) + log_likelihood_ratio)
    return pd.DataFrame({"y": y, "x1": x[:, 0], "x2": x[:, 1], "true_prob": true_prob})


def _compute_log_density(deviations: FloatArray, variance: float) -> FloatArray:
    """Return the bivariate normal log density, up to a constant that is equal in both classes.

    `deviations` has shape (n_rows, 2), and the result has shape (n_rows,).
    """
    squared_distances = (deviations @ np.linalg.inv(_CORRELATION) * deviations).sum(axis=1)
    return -np.log(variance) - squared_distances / (2 * variance)
