"""The ridge-penalized logit, and the selection of its penalty."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dtrtri
from scipy.sparse import csr_array

from rose_py._solvers.binomial import BinomialLikelihood, compute_deviance
from rose_py._solvers.linalg import compute_moments, compute_range, scale_rows, to_dense
from rose_py._solvers.newton import LikelihoodState, OptimizeResult, maximize_likelihood
from rose_py._utils.typing import FloatArray, IndexArray, Matrix

# Penalties are precisions of the scaled coefficients. The search is over their powers of 10.
_INITIAL_EXPONENT = 1
_MIN_EXPONENT = -2
_MAX_EXPONENT = 5
_SEARCH_TOLERANCE = 1e-3
_MAX_LEFT_OUT = 2_000  # rows; with more, a sample of them is left out


@dataclass(frozen=True)
class RidgeLikelihood:
    """A likelihood whose deviance has sum(penalties * beta**2) added to it."""

    likelihood: BinomialLikelihood
    penalties: FloatArray

    def evaluate(self, beta: FloatArray) -> LikelihoodState:
        """Return the penalized deviance and its derivatives."""
        return _add_penalty(*self.likelihood.compute_derivatives(beta), beta, self.penalties)

    def compute_step_scale(self, beta: FloatArray, step: FloatArray) -> float:
        """Return the fraction of a rejected step to try next."""
        return self.likelihood.compute_step_scale(beta, step)


def _add_penalty(
    deviance: float,
    score: FloatArray,
    information: FloatArray,
    beta: FloatArray,
    penalties: FloatArray,
) -> LikelihoodState:
    """Add sum(penalties * beta**2) to a deviance at `beta`, and update its derivatives."""
    cholesky_factor = np.linalg.cholesky(information + np.diag(penalties)).T
    gradient = penalties * beta
    return LikelihoodState(deviance + float(gradient @ beta), score - gradient, cholesky_factor)


def compute_standard_deviations(z: Matrix, weights: FloatArray | None) -> FloatArray:
    """Return each column's standard deviation, or 1 if it is constant."""
    low, high = compute_range(z)
    _, variances = compute_moments(z, weights)
    return np.where(low < high, np.sqrt(variances), 1)


def compute_gelman_scales(z: Matrix) -> FloatArray:
    """Return the range of each binary column, and two standard deviations of any other.

    This puts indicators and measurements on one scale (Gelman, 2008), so that the coefficient of a
    rare level is penalized as much as any other.
    """
    low, high = compute_range(z)
    means, variances = compute_moments(z)
    # Only a column with two values reaches this bound on the variance (Bhatia and Davis, 2000).
    is_binary = variances > (1 - 1e-6) * (high - means) * (means - low)
    return np.where(low < high, np.where(is_binary, high - low, 2 * np.sqrt(variances)), 1)


def fit_ridge(
    likelihood: BinomialLikelihood,
    scales: FloatArray,
    has_intercept: bool,
    source_indices: IndexArray,
    penalty: float | None = None,
) -> FloatArray:
    """Return the coefficients under a `penalty` on sum((scales * beta)**2), selected if not given.

    The first column is not penalized if `has_intercept`. `scales` has shape (n_columns,). Rows
    with equal `source_indices` were resampled from one row, and are left out together.
    """
    first_slope = int(has_intercept)
    if len(scales) - first_slope > len(likelihood.y):
        # The slopes lie in the span of the rows, which is a smaller problem.
        z = to_dense(likelihood.z)
        basis, coordinates = np.linalg.qr(z[first_slope:] / scales[first_slope:, None])
        reduced = replace(likelihood, z=np.vstack([z[:first_slope], coordinates]))
        beta = fit_ridge(reduced, np.ones(len(reduced.z)), has_intercept, source_indices, penalty)
        return np.append(beta[:first_slope], basis @ beta[first_slope:] / scales[first_slope:])

    beta = np.zeros(len(scales))
    if has_intercept:
        prevalence = np.average(likelihood.y, weights=likelihood.weights)
        beta[0] = np.log(prevalence / (1 - prevalence))
    unit_penalties = scales**2 * (np.arange(len(scales)) >= first_slope)
    tolerance = 1e-12
    if not unit_penalties.any():  # there is no slope to penalize
        penalty = 0.0
    if penalty is None:
        penalty, beta = _select_penalty(likelihood, unit_penalties, beta, source_indices)
        tolerance = 1e-6
    penalized = RidgeLikelihood(likelihood, penalty * unit_penalties)
    return maximize_likelihood(penalized, beta, tolerance).beta


def _select_penalty(
    likelihood: BinomialLikelihood,
    unit_penalties: FloatArray,
    beta: FloatArray,
    source_indices: IndexArray,
) -> tuple[float, FloatArray]:
    """Minimize the leave-one-out deviance. Return the penalty, and a fit under a nearby one.

    The search steps by factors of 10 until the deviance increases, and then interpolates.
    """
    best = _INITIAL_EXPONENT
    initial = RidgeLikelihood(likelihood, 10.0**best * unit_penalties)
    fits = {best: maximize_likelihood(initial, beta, _SEARCH_TOLERANCE)}
    criterion = _LeaveOneOut.from_fit(likelihood, fits[best].beta, source_indices)
    deviances = {best: criterion.estimate_deviance(fits[best])}
    for direction in 1, -1:
        while _MIN_EXPONENT <= (exponent := best + direction) <= _MAX_EXPONENT:
            if exponent not in deviances:
                penalized = RidgeLikelihood(likelihood, 10.0**exponent * unit_penalties)
                fits[exponent] = _refit(penalized, fits[best], 10.0**best * unit_penalties)
                deviances[exponent] = criterion.estimate_deviance(fits[exponent])
            if not deviances[exponent] < deviances[best]:
                break
            best = exponent
    if best in (_MIN_EXPONENT, _MAX_EXPONENT):
        return 10.0**best, fits[best].beta
    below, above = (deviances[best + direction] - deviances[best] for direction in (-1, 1))
    offset = (below - above) / (2 * (below + above)) if below + above > 0 else 0.0  # the vertex
    offset = round(4 * offset) / 4  # so that small errors in the deviances don't change the fit
    neighbor = fits[best + (1 if offset > 0 else -1)]
    start = fits[best].beta + abs(offset) * (neighbor.beta - fits[best].beta)
    return 10.0 ** (best + offset), start


def _refit(
    penalized: RidgeLikelihood, fit: OptimizeResult, fit_penalties: FloatArray
) -> OptimizeResult:
    """Start from the last derivatives of a `fit` under other penalties, to save an iteration."""
    beta = fit.last_beta
    deviance, score, factor = fit.last_state
    state = _add_penalty(
        deviance, score, factor.T @ factor, beta, penalized.penalties - fit_penalties
    )
    return maximize_likelihood(penalized, beta, _SEARCH_TOLERANCE, state=state)


@dataclass(frozen=True)
class _LeaveOneOut:
    """The approximate leave-one-out deviance of ridge fits (Rad and Maleki, 2020).

    The rows of one source are removed together, as one row at their weighted mean.
    """

    likelihood: BinomialLikelihood
    left_out: BinomialLikelihood  # all the rows of some sources
    sampling_weights: FloatArray  # of those rows, shape (n_left_out,)
    membership: csr_array  # shape (n_left_out, n_left_out_sources)

    @classmethod
    def from_fit(
        cls, likelihood: BinomialLikelihood, beta: FloatArray, source_indices: IndexArray
    ) -> "_LeaveOneOut":
        """Select the sources to leave out, preferring those with large residuals under `beta`."""
        _, source_codes = np.unique(source_indices, return_inverse=True)
        _, _, residuals, _ = likelihood.compute_fitted_values(beta)
        weights = _sample_by_size(np.bincount(source_codes, np.abs(residuals)))[source_codes]
        is_left_out = weights > 0
        _, codes = np.unique(source_codes[is_left_out], return_inverse=True)
        membership = csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
        return cls(likelihood, likelihood.take(is_left_out), weights[is_left_out], membership)

    def estimate_deviance(self, fit: OptimizeResult) -> float:
        """Move each source's log-odds by the Newton step that its removal would cause."""
        rows = self.left_out
        _, _, residuals, _ = rows.compute_fitted_values(fit.beta)
        _, _, _, variances = rows.compute_fitted_values(fit.last_beta)  # as in the factorization
        source_variances = np.maximum(variances @ self.membership, np.finfo(float).tiny)
        source_sums = scale_rows(rows.z, variances) @ self.membership
        inverse_factor, _ = dtrtri(fit.last_state.cholesky_factor)
        whitened_means = source_sums.T @ inverse_factor / source_variances[:, None]
        leverages = np.square(whitened_means).sum(axis=1)
        shifts = (residuals @ self.membership) * leverages / (1 - source_variances * leverages)

        weights = self.sampling_weights * (1 if rows.weights is None else rows.weights)
        log_odds = rows.compute_log_odds(fit.beta)
        optimism = compute_deviance(log_odds - self.membership @ shifts, rows.y, weights)
        optimism -= compute_deviance(log_odds, rows.y, weights)
        return self.likelihood.compute_fitted_values(fit.beta)[0] + optimism


def _sample_by_size(sizes: np.ndarray) -> FloatArray:
    """Sample systematically, in proportion to `sizes`. Return 1 / probability, or 0 if omitted."""
    if len(sizes) <= _MAX_LEFT_OUT:
        return np.ones(len(sizes))
    order = sizes.argsort()
    probabilities = np.minimum(_MAX_LEFT_OUT * sizes[order] / sizes.sum(), 1)
    is_selected = np.diff(probabilities.cumsum().round(), prepend=0) > 0
    weights = np.zeros(len(sizes))
    weights[order[is_selected]] = 1 / probabilities[is_selected]
    return weights
