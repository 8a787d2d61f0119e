"""Probabilities: prior correction, and the metrics of their error and calibration."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from rose_py._data.scores import read_probabilities
from rose_py._formula.functions import State, compute_natural_spline_basis
from rose_py._metrics.ranking import EPSILON, MetricEstimate, MetricInput, to_log_odds
from rose_py._metrics.survey_design import compute_critical_value
from rose_py._solvers.binomial import BinomialLikelihood, fit_logit
from rose_py._solvers.linalg import add_intercept
from rose_py._solvers.newton import maximize_likelihood
from rose_py._utils.checks import check_fraction
from rose_py._utils.typing import BoolArray, FloatArray

_MAX_SHIFT = 60.0  # in log-odds
_TOLERANCE = 1e-11


def compute_prior_shift(sample_prevalence: float, prevalence: float) -> float:
    """Return the increase in log-odds that sampling by class causes."""
    return math.log(sample_prevalence * (1 - prevalence) / ((1 - sample_prevalence) * prevalence))


def shift_probabilities(probabilities: FloatArray, log_odds_shift: float) -> FloatArray:
    """Subtract `log_odds_shift` from the log-odds. Probabilities of 0 and 1 are unchanged."""
    return probabilities / (probabilities + (1 - probabilities) * math.exp(log_odds_shift))


def solve_log_odds_shift(
    probabilities: FloatArray, targets: FloatArray | BoolArray, weights: FloatArray | None = None
) -> float:
    """Return what to subtract from the log-odds to give `probabilities` the mean of `targets`.

    All the arrays have shape (n_rows,). The result is 0 if no shift can do that.
    """
    from scipy.optimize import brentq

    target_mean = np.average(targets, weights=weights)

    def compute_excess(shift: float) -> float:
        return float(
            np.average(shift_probabilities(probabilities, shift), weights=weights) - target_mean
        )

    if not compute_excess(-_MAX_SHIFT) > 0 > compute_excess(_MAX_SHIFT):
        return 0.0
    return float(brentq(compute_excess, -_MAX_SHIFT, _MAX_SHIFT))


def correct_probabilities(predicted: Any, *, sample_prevalence: float, prevalence: float) -> Any:
    """Correct a model's probabilities from its training sample's prevalence to the population's.

    Parameters
    ----------
    predicted : array_like
        Probabilities of the positive class, one per row. Missing values stay missing.
    sample_prevalence, prevalence : float
        The positive class's fraction of the training sample, and of the population.

    Returns
    -------
    ndarray or Series
        A Series keeps its index.

    Examples
    --------
    >>> correct_probabilities([0, 0.5, 1], sample_prevalence=0.5, prevalence=0.05)
    array([0.  , 0.05, 1.  ])
    """
    log_odds_shift = compute_prior_shift(
        check_fraction("sample_prevalence", sample_prevalence),
        check_fraction("prevalence", prevalence),
    )
    values = read_probabilities("predicted", [predicted] if np.isscalar(predicted) else predicted)
    corrected = shift_probabilities(values, log_odds_shift)
    if isinstance(predicted, pd.Series):
        return pd.Series(corrected, predicted.index, name=predicted.name)
    return corrected.reshape(np.shape(predicted))[()]


def estimate_brier_score(metric_input: MetricInput) -> MetricEstimate:
    """Return the mean squared error."""
    return _estimate_mean_loss(
        metric_input, np.square(metric_input.require_probabilities("brier") - metric_input.design.y)
    )


def estimate_mean_deviance(metric_input: MetricInput) -> MetricEstimate:
    """Return the mean deviance: twice the log loss."""
    probabilities = metric_input.require_probabilities("deviance")
    true_class_probabilities = np.where(
        metric_input.design.y, probabilities, 1 - probabilities
    ).clip(EPSILON, 1 - EPSILON)
    return _estimate_mean_loss(metric_input, -2 * np.log(true_class_probabilities))


def estimate_msd(metric_input: MetricInput) -> MetricEstimate:
    """Return the mean squared difference from the true probabilities."""
    assert metric_input.truth is not None
    return _estimate_mean_loss(
        metric_input, np.square(metric_input.require_probabilities("msd") - metric_input.truth)
    )


def estimate_observed_expected(metric_input: MetricInput) -> MetricEstimate:
    """Return the observed number of positives divided by the sum of the probabilities."""
    probabilities = metric_input.require_probabilities("observed_expected")
    design = metric_input.design
    expected = design.compute_mean(probabilities) * design.class_totals.sum()
    if not expected:
        return MetricEstimate(np.inf)
    value = float(design.class_totals[1] / expected)
    return MetricEstimate(value, lambda: (design.y - value * probabilities) / expected)


def estimate_intercept(metric_input: MetricInput) -> MetricEstimate:
    """Return the intercept of a logit that has the predicted log-odds as an offset."""
    log_odds, y, weights = _select_finite_log_odds(metric_input)
    if y.all() or not y.any():
        return MetricEstimate(np.nan)
    likelihood = BinomialLikelihood(np.ones((1, len(y))), y.astype(float), weights, log_odds)
    start = np.array([_estimate_initial_intercept(metric_input)])
    return _estimate_last_coefficient(likelihood, start, metric_input.has_finite_log_odds)


def estimate_slope(metric_input: MetricInput) -> MetricEstimate:
    """Return the slope of a logit on the predicted log-odds, or NaN under separation."""
    log_odds, y, weights = _select_finite_log_odds(metric_input)
    positives = log_odds.compress(y)
    negatives = log_odds[~y]
    if (
        y.all()
        or not y.any()
        or positives.min() >= negatives.max()
        or negatives.min() >= positives.max()
    ):
        return MetricEstimate(np.nan)
    center = float(positives.mean())
    likelihood = BinomialLikelihood(add_intercept(log_odds[None], center), y.astype(float), weights)
    start = np.array([center + _estimate_initial_intercept(metric_input), 1.0])
    return _estimate_last_coefficient(likelihood, start, metric_input.has_finite_log_odds)


def describe_excluded_predictions(metric_input: MetricInput, repeat_count: int = 1) -> list[str]:
    """Return a note on any rows that the calibration intercept and slope exclude."""
    if metric_input.probabilities is None or metric_input.has_finite_log_odds.all():
        return []
    is_certain = ~metric_input.has_finite_log_odds
    counts = metric_input.design.counts
    count = is_certain.sum() if counts is None else counts[is_certain].sum()
    return [
        f"The calibration intercept and slope exclude {count / repeat_count:,.0f} rows whose "
        "predicted probability is exactly 0 or 1."
    ]


def fit_calibration_curve(
    metric_input: MetricInput,
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
    """Return predicted probabilities, and the observed rate at each with its 95% band.

    The curve is a logit on a natural spline of the log-odds. More events give more knots.
    """
    design = metric_input.design
    finite_log_odds = metric_input.log_odds[metric_input.has_finite_log_odds]
    if (distinct_count := len(np.unique(finite_log_odds))) < 2:
        raise ValueError(
            "A calibration curve needs predictions that differ, other than 0 and 1: predicted has "
            f"{distinct_count} distinct value(s) between them."
        )
    # Predictions of 0 or 1 have infinite log-odds, so they are clipped to the range of the others.
    log_odds = metric_input.log_odds.clip(finite_log_odds.min(), finite_log_odds.max())
    df = int(np.clip(design.group_counts.min() // 20, 1, 4))
    low, high = np.quantile(log_odds, [0.005, 0.995])
    if low == high:
        raise ValueError(
            "A calibration curve needs predictions that differ: at least 99% of the values of "
            f"predicted are {expit(low):.4g}."
        )
    # The knots are quantiles of the minority class, which carries most of the information.
    is_minority = design.y == (design.y.mean() < 0.5)
    minority_log_odds = log_odds[is_minority]
    knots = np.unique(np.quantile(minority_log_odds, np.arange(1, df) / df))
    state: State = {"knots": np.r_[low, knots[(knots > low) & (knots < high)], high]}
    grid = np.linspace(low, high, 40)
    z = add_intercept(compute_natural_spline_basis(state, log_odds).values)
    grid_z = add_intercept(compute_natural_spline_basis(state, grid).values)
    likelihood = BinomialLikelihood(z, design.y.astype(float), design.weights)
    result, retained = fit_logit(likelihood, np.zeros(len(z) - 1))
    factor = result.last_state.cholesky_factor
    residuals = likelihood.y - likelihood.compute_probabilities(result.beta)
    gradients = np.linalg.solve(factor, np.linalg.solve(factor.T, grid_z[retained])).T
    row_scores = z[retained] * residuals
    variances = [
        design.compute_variance(design.compute_contributions(gradient @ row_scores))
        for gradient in gradients
    ]
    fitted = result.beta @ grid_z
    half_width = compute_critical_value(0.95, design.df) * np.sqrt(variances)
    return expit(grid), expit(fitted), expit(fitted - half_width), expit(fitted + half_width)


def compute_decile_means(metric_input: MetricInput) -> FloatArray:
    """Return the mean prediction and the observed rate in each decile of the predictions."""
    probabilities = metric_input.require_probabilities("A calibration plot")
    design = metric_input.design
    decile_indices = np.quantile(probabilities, np.linspace(0.1, 0.9, 9)).searchsorted(
        probabilities
    )
    weights = np.ones(len(probabilities)) if design.weights is None else design.weights
    totals, predicted, observed = (
        np.bincount(decile_indices, weights * values) for values in (1, probabilities, design.y)
    )
    is_nonempty = totals > 0
    return np.array([predicted, observed])[:, is_nonempty] / totals[is_nonempty]


def _estimate_mean_loss(metric_input: MetricInput, losses: FloatArray) -> MetricEstimate:
    """Return the weighted mean of `losses`, of shape (n_rows,)."""
    value = metric_input.design.compute_mean(losses)
    return MetricEstimate(value, lambda: (losses - value) / metric_input.design.class_totals.sum())


def _select_finite_log_odds(
    metric_input: MetricInput,
) -> tuple[FloatArray, BoolArray, FloatArray | None]:
    """Return the log-odds, classes and weights without predictions of 0 or 1, as rms does."""
    is_finite = metric_input.has_finite_log_odds
    selected = slice(None) if is_finite.all() else is_finite
    weights = metric_input.design.weights
    return (
        metric_input.log_odds[selected],
        metric_input.design.y[selected],
        None if weights is None else weights[selected],
    )


def _estimate_initial_intercept(metric_input: MetricInput) -> float:
    """Return the observed rate's log-odds minus the mean prediction's, where those are finite."""
    design = metric_input.design
    is_finite = metric_input.has_finite_log_odds
    probabilities = metric_input.require_probabilities("Calibration")
    totals = [design.compute_mean(values * is_finite) for values in (design.y, probabilities)]
    observed, predicted = to_log_odds(np.array(totals) / design.compute_mean(is_finite))
    return float(observed - predicted)


def _estimate_last_coefficient(
    likelihood: BinomialLikelihood, start: FloatArray, is_used: BoolArray
) -> MetricEstimate:
    """Fit `likelihood`, which holds the rows marked in `is_used`, of shape (n_rows,)."""
    result = maximize_likelihood(likelihood, start, _TOLERANCE)

    def compute_influence() -> FloatArray:
        inverse_factor = np.linalg.inv(result.last_state.cholesky_factor)
        last_row = inverse_factor[-1] @ inverse_factor.T  # of the inverse information
        residuals = likelihood.y - likelihood.compute_probabilities(result.beta)
        influence = np.zeros(len(is_used))
        influence[is_used] = np.dot(last_row, likelihood.z) * residuals
        return influence

    return MetricEstimate(float(result.beta[-1]), compute_influence)
