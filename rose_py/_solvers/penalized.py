"""Bias-corrected logits (King and Zeng, and Firth), and profile likelihoods."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rose_py._solvers.binomial import BinomialLikelihood
from rose_py._solvers.linalg import compute_cholesky_factor, compute_qr_factor
from rose_py._solvers.newton import (
    Likelihood,
    LikelihoodState,
    OptimizeResult,
    find_highest_maximum,
    maximize_likelihood,
)
from rose_py._utils.typing import FloatArray

_FIRTH_TOLERANCE = 1e-18  # convergence is only linear, so the last step must be very small
_MULTISTART_EVENTS_PER_COLUMN = 100  # with more events, the likelihood dominates Firth's penalty
_PROFILE_MULTISTART_EVENTS = 50  # with fewer, Firth's profile can jump between local maxima
_PROFILE_TOLERANCE = 1e-8  # absolute, in deviance
_MAX_PROFILE_ITERATIONS = 200


def correct_king_zeng_bias(
    likelihood: BinomialLikelihood, beta: FloatArray, positive_class_weight: float
) -> FloatArray:
    """Subtract King and Zeng's (2001) estimate of the bias from maximum-likelihood estimates."""
    _, p, _, variances = likelihood.compute_fitted_values(beta)
    inverse_factor = np.linalg.inv(likelihood.evaluate(beta).cholesky_factor)
    leverages = _compute_leverages(likelihood.z, inverse_factor)
    xi = leverages / 2 * ((1 + positive_class_weight) * p - positive_class_weight)  # the paper's ξ
    return beta - inverse_factor @ inverse_factor.T @ (likelihood.z @ (variances * xi))


@dataclass(frozen=True)
class FirthLikelihood:
    """Firth's (1993) penalized likelihood, whose maximum is finite even under separation."""

    likelihood: BinomialLikelihood

    def evaluate(self, beta: FloatArray) -> LikelihoodState:
        """Return the penalized deviance and its derivatives.

        The score is that of an unpenalized logit in which each row gains half its hat value as a
        positive and half as a negative. That logit's information approximates the Hessian.
        """
        likelihood = self.likelihood
        unpenalized = self.likelihood.evaluate(beta)
        inverse_factor = np.linalg.inv(unpenalized.cholesky_factor)

        def compute_batch(batch: slice) -> tuple[float, FloatArray, FloatArray]:
            z = likelihood.z[:, batch]
            _, p, _, variances = likelihood.compute_fitted_values(beta, batch)
            hat_values = variances * _compute_leverages(z, inverse_factor)
            scaled = z * np.sqrt(hat_values * p * (1 - p))
            return 0, z @ (hat_values * (0.5 - p)), scaled @ scaled.T

        _, penalty_score, penalty_information = likelihood.sum_over_batches(compute_batch)
        cholesky_factor = compute_cholesky_factor(
            unpenalized.cholesky_factor.T @ unpenalized.cholesky_factor + penalty_information
        )
        penalty = 2 * np.log(np.abs(unpenalized.cholesky_factor.diagonal())).sum()
        return LikelihoodState(
            deviance=unpenalized.deviance - penalty,
            score=unpenalized.score + penalty_score,
            cholesky_factor=unpenalized.cholesky_factor
            if cholesky_factor is None
            else cholesky_factor,
        )

    def compute_step_scale(self, beta: FloatArray, step: FloatArray) -> float:
        """Return the fraction of a rejected step to try next."""
        return self.likelihood.compute_step_scale(beta, step)

    def find_maximum(self, initial_beta: FloatArray | None) -> OptimizeResult:
        """Return the highest maximum. Few events can give several, so several starts are tried."""
        zero = np.zeros(len(self.likelihood.z))
        starts = [] if initial_beta is None else [initial_beta]
        if initial_beta is None or self.minority_weight < _MULTISTART_EVENTS_PER_COLUMN * len(zero):
            starts += [zero, *self.generate_starts(zero)]
        return find_highest_maximum(self, starts, _FIRTH_TOLERANCE)

    def generate_starts(
        self, origin: FloatArray, free_directions: FloatArray | None = None
    ) -> list[FloatArray]:
        """Fit unpenalized logits in which each row gains half an initial hat value per class."""
        starts = []
        for hat_values in self._initial_hat_values:
            y = (self._weights * self.likelihood.y + hat_values / 2) / (self._weights + hat_values)
            smoothed = replace(self.likelihood, y=y, weights=self._weights + hat_values)
            starts.append(maximize_likelihood(smoothed, origin, 1e-6, free_directions).beta)
        return starts

    @cached_property
    def minority_weight(self) -> float:
        """The total weight of the minority class."""
        y = self.likelihood.y
        return float(min(self._weights @ y, self._weights @ (1 - y)))

    @cached_property
    def _weights(self) -> FloatArray:
        weights = self.likelihood.weights
        return np.ones(len(self.likelihood.y)) if weights is None else weights

    @cached_property
    def _initial_hat_values(self) -> list[FloatArray]:
        """Initial hat values of shape (n_rows,): uniform, or peaked at one high-leverage row."""
        z = self.likelihood.z
        uniform = np.full(z.shape[1], len(z) / z.shape[1])
        leverages = _compute_leverages(z, np.linalg.inv(compute_qr_factor(z)))
        outlier_indices = [index for index in leverages.argsort()[-4:] if leverages[index] > 0.05]
        candidates = [uniform, uniform / 30]
        for index in outlier_indices:
            is_outlier = np.arange(len(uniform)) == index
            candidates.append(uniform / 30 + is_outlier)
        return candidates


def _compute_leverages(z: FloatArray, inverse_factor: FloatArray) -> FloatArray:
    """Return each row's x'A⁻¹x, where A is the information matrix.

    `z` has shape (n_columns, n_rows). `inverse_factor` is the inverse of A's Cholesky factor.
    """
    whitened = inverse_factor.T @ z
    return np.einsum("jn,jn->n", whitened, whitened)


@dataclass(frozen=True)
class ProfileLikelihood:
    """A likelihood around its maximum. A constraint is a vector c that fixes c @ beta."""

    likelihood: Likelihood
    beta: FloatArray
    covariance: FloatArray

    @cached_property
    def _deviance(self) -> float:
        return self.likelihood.evaluate(self.beta).deviance

    def compute_statistic(self, constraints: FloatArray, value: float = 0.0) -> float:
        """Return the increase in deviance when each constraint is fixed at `value`."""
        cross_covariance = self.covariance @ constraints.T
        difference = value - constraints @ self.beta
        start = self.beta + cross_covariance @ np.linalg.solve(
            constraints @ cross_covariance, difference
        )
        result = self._maximize_constrained(start, _compute_free_directions(constraints))
        return max(result.deviance - self._deviance, 0.0)

    def find_limits(self, constraint: FloatArray, critical_value: float) -> tuple[float, float]:
        """Return the two values of c @ beta where the deviance is higher by critical_value²."""
        standard_error = math.sqrt(constraint @ self.covariance @ constraint)
        direction = self.covariance @ constraint / standard_error  # moves it one standard error
        free_directions = _compute_free_directions(constraint[None])
        estimate = float(constraint @ self.beta)
        lower_distance, upper_distance = (
            self._find_limit_distance(sign * direction, free_directions, critical_value)
            for sign in (-1, 1)
        )
        return (
            estimate - lower_distance * standard_error,
            estimate + upper_distance * standard_error,
        )

    def _find_limit_distance(
        self, direction: FloatArray, free_directions: FloatArray, critical_value: float
    ) -> float:
        """Return the distance along `direction` to one limit, in standard errors.

        This is Newton's method on the square root of the deviance's increase, with bisection as a
        fallback. `direction` has shape (n_columns,), and `free_directions` (n_columns, n_free).
        """
        beta = self.beta
        previous_distance = 0.0
        lower = 0.0
        upper = math.inf
        distance = critical_value
        for _ in range(_MAX_PROFILE_ITERATIONS):
            result = self._maximize_constrained(
                beta + (distance - previous_distance) * direction, free_directions
            )
            beta = result.beta
            previous_distance = distance
            sqrt_statistic = math.sqrt(max(result.deviance - self._deviance, 1e-12))
            if sqrt_statistic < critical_value:
                lower = distance
            else:
                upper = distance
            slope = -float(result.last_state.score @ direction) / sqrt_statistic
            change = (critical_value - sqrt_statistic) / slope if slope > 0 else math.inf
            distance += change
            if abs(change) < 1e-4 * previous_distance:  # the error is about its square
                return distance
            if not lower < distance < min(upper, 4 * previous_distance):
                distance = min((lower + upper) / 2, 4 * previous_distance)
        raise ValueError(
            f"The search for a profile limit did not converge in {_MAX_PROFILE_ITERATIONS} "
            f"iterations (bracket {lower:.3g} to {upper:.3g} standard errors). "
            'Use method="wald".'
        )

    def _maximize_constrained(
        self, start: FloatArray, free_directions: FloatArray
    ) -> OptimizeResult:
        """Maximize from `start`, of shape (n_columns,), along `free_directions` only."""
        starts = [start]
        likelihood = self.likelihood
        if (
            isinstance(likelihood, FirthLikelihood)
            and likelihood.minority_weight < _PROFILE_MULTISTART_EVENTS
            and free_directions.size
        ):
            starts += likelihood.generate_starts(start, free_directions)
        tolerance = _PROFILE_TOLERANCE / (abs(self._deviance) + 0.1)
        return find_highest_maximum(likelihood, starts, tolerance, free_directions)


def _compute_free_directions(constraints: FloatArray) -> FloatArray:
    """Return a basis of the null space of `constraints`, of shape (n_constraints, n_columns).

    The basis vectors are the result's columns.
    """
    return np.linalg.qr(constraints.T, mode="complete")[0][:, len(constraints) :]
