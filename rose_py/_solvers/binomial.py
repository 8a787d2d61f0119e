"""The likelihood of a logit, its maximum, and whether that is finite."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from rose_py._solvers.linalg import (
    COLLINEARITY_TOLERANCE,
    compute_cholesky_factor,
    compute_linear_predictor,
    compute_qr_factor,
    compute_range,
    find_independent_columns,
    scale_rows,
    to_dense,
)
from rose_py._solvers.newton import (
    LikelihoodState,
    OptimizeResult,
    compute_newton_step,
    maximize_likelihood,
)
from rose_py._utils.threads import BATCH_SIZE, generate_batches, map_threads
from rose_py._utils.typing import BoolArray, FloatArray, IndexArray, Matrix

_MAX_LOG_ODDS_OVERSHOOT = 5  # how far past 0 a shortened step may move a row's log-odds


def compute_deviance_and_probabilities(
    log_odds: FloatArray, y: FloatArray | BoolArray, weights: FloatArray | None
) -> tuple[float, FloatArray, FloatArray]:
    """Return minus twice the log-likelihood, p and 1 - p, all from one exponential."""
    capped = np.minimum(log_odds, 700)
    odds = np.exp(capped)
    denominator = 1 + odds
    losses = np.log(denominator)
    losses -= y * capped
    q = np.reciprocal(denominator, out=denominator)
    p = np.multiply(odds, q, out=odds)
    return 2 * float(losses.sum() if weights is None else losses @ weights), p, q


def compute_deviance(
    log_odds: FloatArray, y: FloatArray | BoolArray, weights: FloatArray | None = None
) -> float:
    """Return minus twice the log-likelihood."""
    return compute_deviance_and_probabilities(log_odds, y, weights)[0]


@dataclass(frozen=True)
class BinomialLikelihood:
    """The likelihood of responses `y`, from 0 to 1, given the design matrix `z`.

    `z` has shape (n_columns, n_rows), and the other arrays (n_rows,).
    """

    z: Matrix
    y: FloatArray
    weights: FloatArray | None = None
    offset: FloatArray | None = None

    def take(self, mask: BoolArray) -> "BinomialLikelihood":
        """Return the likelihood of the rows that `mask` selects."""
        return BinomialLikelihood(
            z=self.z[:, mask],
            y=self.y[mask],
            weights=None if self.weights is None else self.weights[mask],
            offset=None if self.offset is None else self.offset[mask],
        )

    def compute_log_odds(self, beta: FloatArray, batch: slice = slice(None)) -> FloatArray:
        """Return the linear predictor."""
        z = self._select_rows(batch)
        log_odds = beta[0] * z[0] if len(beta) == 1 else beta @ z  # matmul is slow on one row
        return log_odds if self.offset is None else log_odds + self.offset[batch]

    def compute_probabilities(self, beta: FloatArray) -> FloatArray:
        """Return each row's probability."""
        return expit(self.compute_log_odds(beta))

    def compute_fitted_values(
        self, beta: FloatArray, batch: slice = slice(None)
    ) -> tuple[float, FloatArray, FloatArray, FloatArray]:
        """Return the deviance, and each row's probability, weighted residual and variance."""
        y = self.y[batch]
        weights = None if self.weights is None else self.weights[batch]
        deviance, p, q = compute_deviance_and_probabilities(
            self.compute_log_odds(beta, batch), y, weights
        )
        residuals = y - p
        variances = p * q
        if weights is None:
            return deviance, p, residuals, variances
        return deviance, p, weights * residuals, weights * variances

    def compute_derivatives(self, beta: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        """Return the deviance, the score and the information."""

        def compute_batch(batch: slice) -> tuple[float, FloatArray, FloatArray]:
            z = self._select_rows(batch)
            deviance, _, residuals, variances = self.compute_fitted_values(beta, batch)
            scaled = scale_rows(z, np.sqrt(variances))  # a symmetric product is twice as fast
            return deviance, z @ residuals, to_dense(scaled @ scaled.T)

        return self.sum_over_batches(compute_batch)

    def sum_over_batches(
        self, compute_batch: Callable[[slice], tuple[float, FloatArray, FloatArray]]
    ) -> tuple[float, FloatArray, FloatArray]:
        """Sum a deviance and its derivatives over batches of rows that fit in the CPU cache."""
        column_count, row_count = self.z.shape
        if column_count * row_count <= BATCH_SIZE or not isinstance(self.z, np.ndarray):
            return compute_batch(slice(None))
        batch_size = min(max(2 * BATCH_SIZE // column_count, 2 * column_count), BATCH_SIZE // 2)
        results = map_threads(
            compute_batch, generate_batches(row_count, batch_size), column_count * row_count
        )
        deviances, scores, informations = zip(*results, strict=True)
        return sum(deviances), np.sum(scores, axis=0), np.sum(informations, axis=0)

    def factorize_information(self, beta: FloatArray, information: FloatArray) -> FloatArray:
        """Return the Cholesky factor of `information`, by QR if it is ill-conditioned."""
        cholesky_factor = compute_cholesky_factor(information)
        if cholesky_factor is None:
            _, _, _, variances = self.compute_fitted_values(beta)
            # The floor keeps the step defined if separation leaves a column with no information.
            cholesky_factor = compute_qr_factor(scale_rows(self.z, np.sqrt(variances + 1e-30)))
        return cholesky_factor

    def evaluate(self, beta: FloatArray) -> LikelihoodState:
        """Return the deviance and its derivatives."""
        deviance, score, information = self.compute_derivatives(beta)
        return LikelihoodState(
            deviance=deviance,
            score=score,
            cholesky_factor=self.factorize_information(beta, information),
        )

    def compute_step_scale(self, beta: FloatArray, step: FloatArray) -> float:
        """Return the fraction of `step` that moves no row's log-odds far past 0."""
        log_odds = self.compute_log_odds(beta)
        changes = step @ self.z
        max_changes = _MAX_LOG_ODDS_OVERSHOOT + np.abs(log_odds)
        is_toward_zero = log_odds * changes <= 0
        excess_ratios = np.abs(changes) / max_changes
        return 1 / float(excess_ratios[is_toward_zero].max(initial=1))

    def _select_rows(self, batch: slice) -> Matrix:
        return self.z if batch == slice(None) else self.z[:, batch]  # a sparse slice is a copy


def fit_logit(
    likelihood: BinomialLikelihood, center: FloatArray | None, tolerance: float = 1e-9
) -> tuple[OptimizeResult, IndexArray]:
    """Maximize `likelihood`, and return the result with the indices of the retained columns.

    A collinear column gets a coefficient of 0. `center` is what `add_intercept` subtracted from the
    columns, or None if there is no intercept.
    """
    start = np.zeros(likelihood.z.shape[0])
    if center is not None:
        if likelihood.weights is None:
            prevalence = likelihood.y.mean()
        else:
            prevalence = np.average(likelihood.y, weights=likelihood.weights)
        start[0] = math.log(prevalence / (1 - prevalence))
        if likelihood.offset is not None:
            start[0] -= np.average(likelihood.offset, weights=likelihood.weights)
    deviance, score, information = likelihood.compute_derivatives(start)
    norms = compute_uncentered_norms(information, center)

    def factorize_columns(indices: IndexArray | slice) -> FloatArray | None:
        """Return the Cholesky factor of some columns, or None if they are nearly collinear."""
        factor = compute_cholesky_factor(information[indices][:, indices])
        if factor is None or (factor.diagonal() <= COLLINEARITY_TOLERANCE * norms[indices]).any():
            return None
        return factor

    if (cholesky_factor := factorize_columns(slice(None))) is not None:
        state = LikelihoodState(deviance, score, cholesky_factor)
        initial_step = None
        if center is not None and likelihood.offset is None:
            initial_step = _compute_discriminant_step(state, float(prevalence))
        result = maximize_likelihood(
            likelihood, start, tolerance, state=state, initial_step=initial_step
        )
        return result, np.arange(len(start))

    # The usual cause is an empty factor level, which needs no QR factorization.
    retained = np.flatnonzero(np.sqrt(information.diagonal()) > COLLINEARITY_TOLERANCE * norms)
    qr_factor = None
    if factorize_columns(retained) is None:
        _, _, _, variances = likelihood.compute_fitted_values(start)
        qr_factor = compute_qr_factor(scale_rows(likelihood.z[retained], np.sqrt(variances)))
        independent = find_independent_columns(qr_factor, norms[retained])
        retained = retained[independent]
        qr_factor = compute_qr_factor(qr_factor[:, independent].T)
    reduced = replace(likelihood, z=likelihood.z[retained])
    if qr_factor is not None and factorize_columns(retained) is None:
        result = _maximize_whitened(reduced, start[retained], qr_factor, tolerance)
    else:
        result = maximize_likelihood(reduced, start[retained], tolerance)
    beta = np.zeros(len(start))
    beta[retained] = result.beta
    return result._replace(beta=beta), retained


def _compute_discriminant_step(null_state: LikelihoodState, prevalence: float) -> FloatArray:
    """Return the step from the null model to Fisher's discriminant, which saves an iteration."""
    step = compute_newton_step(null_state)
    # The squared Mahalanobis distance between the classes.
    squared_distance = step @ null_state.score / null_state.cholesky_factor[0, 0] ** 2
    step[0] -= (0.5 - prevalence) * squared_distance
    r_squared = prevalence * (1 - prevalence) * squared_distance
    return step / max(1 - r_squared, 0.5)


def compute_uncentered_norms(information: FloatArray, center: FloatArray | None) -> FloatArray:
    """Return the columns' weighted norms before centering, which determine their rounding error."""
    squares = information.diagonal().copy()
    if center is not None:
        squares[1:] += squares[0] * center.ravel() ** 2
    return np.sqrt(squares)


def _maximize_whitened(
    likelihood: BinomialLikelihood, start: FloatArray, cholesky_factor: FloatArray, tolerance: float
) -> OptimizeResult:
    """Fit nearly collinear columns after whitening, which limits the score's rounding error.

    `start` has shape (n_columns,), and `cholesky_factor` (n_columns, n_columns).
    """
    inverse_factor = np.linalg.inv(cholesky_factor)
    columns = [
        compute_linear_predictor(coefficients, likelihood.z) for coefficients in inverse_factor.T
    ]
    z = np.array(columns).reshape(likelihood.z.shape)
    result = maximize_likelihood(replace(likelihood, z=z), cholesky_factor @ start, tolerance)
    state = result.last_state._replace(
        score=result.last_state.score @ cholesky_factor,
        cholesky_factor=result.last_state.cholesky_factor @ cholesky_factor,
    )
    return result._replace(
        beta=inverse_factor @ result.beta,
        last_step=inverse_factor @ result.last_step,
        last_beta=inverse_factor @ result.last_beta,
        last_state=state,
    )


def has_separating_column(likelihood: BinomialLikelihood) -> bool:
    """Return whether the minority class lies at the minimum or maximum of a varying column.

    If the model has an intercept, that implies separation. A level with no events is the usual
    example.
    """
    is_positive = likelihood.y > 0.5
    is_minority = is_positive if is_positive.mean() < 0.5 else ~is_positive
    minority_indices = np.flatnonzero(is_minority)
    # Most columns already vary within the first few rows.
    low, high = compute_range(likelihood.z[:, minority_indices[:20]])
    z = likelihood.z[np.flatnonzero(low == high)]
    minority_low, minority_high = compute_range(z[:, minority_indices])
    low, high = compute_range(z)
    is_at_minimum = minority_high == low
    is_at_maximum = minority_low == high
    return bool((is_at_minimum != is_at_maximum).any())  # both hold for a constant column


def is_separated(
    likelihood: BinomialLikelihood, result: OptimizeResult, retained: IndexArray
) -> bool:
    """Return whether a fit has no finite maximum, given the columns that `fit_logit` retained."""
    if len(retained) < len(result.beta):
        likelihood = replace(likelihood, z=likelihood.z[retained])
        result = result._replace(beta=result.beta[retained])
    return find_separating_direction(likelihood, result) is not None


def find_separating_direction(
    likelihood: BinomialLikelihood, result: OptimizeResult
) -> FloatArray | None:
    """Return coefficients that classify some rows correctly and none incorrectly, or None.

    The likelihood increases monotonically along such a direction (Albert and Anderson, 1984).
    """
    if likelihood.weights is not None and not likelihood.weights.all():
        likelihood = likelihood.take(likelihood.weights > 0)
    residuals = np.abs(likelihood.compute_fitted_values(result.beta)[2])
    # Barring rounding error, a maximum exists if a Newton step changes no log-odds by 1 or more.
    if residuals.min() > 1e-12 and np.abs(result.last_step @ likelihood.z).max() < 0.1:
        return None
    signs = 2 * likelihood.y - 1
    if (signs * (result.beta @ likelihood.z) > 0).all():
        return result.beta
    # Only rows with a residual near 0 can be separated. The others' log-odds must not change.
    is_perfectly_predicted = residuals < 1e-8 * (result.deviance + 0.1)
    directions = _compute_null_space(likelihood.z[:, ~is_perfectly_predicted])
    signed_rows = scale_rows(likelihood.z[:, is_perfectly_predicted], signs[is_perfectly_predicted])
    margins = directions @ signed_rows
    rounding_errors = 1e-9 * np.abs(directions) @ abs(signed_rows)
    margins[np.abs(margins) < rounding_errors] = 0
    combination = _find_separating_combination(margins[:, margins.any(axis=0)])
    return None if combination is None else combination @ directions


def _compute_null_space(z: Matrix) -> FloatArray:
    """Return a basis of the linear combinations of columns that are 0 in every row.

    `z` has shape (n_columns, n_rows), and the result (n_directions, n_columns).
    """
    factor = compute_qr_factor(z)
    independent = find_independent_columns(factor, np.linalg.norm(factor, axis=0))
    directions = np.delete(np.eye(len(factor)), independent, axis=0)
    q, r = np.linalg.qr(factor[:, independent])
    directions[:, independent] = -np.linalg.solve(r, q.T @ factor @ directions.T).T
    return directions


def _find_separating_combination(margins: FloatArray) -> FloatArray | None:
    """Solve a linear program for a combination that increases some margin and decreases none.

    `margins` has shape (n_directions, n_rows). The result has shape (n_directions,), or is None if
    there is no such combination.
    """
    from scipy.optimize import linprog

    if not margins.size:
        return None
    # linprog's tolerance is absolute, so the directions and the rows are normalized.
    basis = np.linalg.pinv(compute_qr_factor(margins))
    constraints = margins.T @ basis
    constraints /= np.linalg.norm(constraints, axis=1, keepdims=True)
    solution = linprog(
        -constraints.sum(axis=0), A_ub=-constraints, b_ub=np.zeros(len(constraints)), bounds=(-1, 1)
    )
    return basis @ solution.x if solution.fun < -1e-4 else None
