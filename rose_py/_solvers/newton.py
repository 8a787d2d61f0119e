"""Newton's method with a line search."""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg.lapack import dpotrs

from rose_py._solvers.linalg import compute_qr_factor
from rose_py._utils.typing import FloatArray

MAX_ITERATIONS = 1000
_MAX_LINE_SEARCH_STEPS = 100
_MIN_DIVERGENT_STEPS = 10  # a fit without a finite maximum takes more
_MAX_FINAL_INCREASE = 1e-4  # in deviance, from the last step
_DEVIANCE_ROUNDING = 1e-10  # relative rounding error of a deviance
# Relative. With two exposed rows, a case and a control, Firth's likelihood can have equal maxima.
_TIE_TOLERANCE = 1e-12
_MIN_RELATIVE_DECREMENT = 1e-13  # under separation, a smaller decrement is mostly rounding error


class LikelihoodState(NamedTuple):
    """The deviance, score and factorized information at one coefficient vector."""

    deviance: float
    score: FloatArray
    cholesky_factor: FloatArray  # upper triangular R, where R'R is the information matrix


class Likelihood(Protocol):
    """The objective of `maximize_likelihood`."""

    def evaluate(self, beta: FloatArray) -> LikelihoodState:
        """Return the deviance and its derivatives."""

    def compute_step_scale(self, beta: FloatArray, step: FloatArray) -> float:
        """Return the fraction of a rejected step to try next."""


class OptimizeResult(NamedTuple):
    """The final iterate. Under separation, it is where the deviance stopped decreasing."""

    beta: FloatArray
    deviance: float
    last_step: FloatArray
    last_beta: FloatArray
    last_state: LikelihoodState  # at `last_beta`
    step_count: int


def maximize_likelihood(
    likelihood: Likelihood,
    beta: FloatArray,
    tolerance: float,
    free_directions: FloatArray | None = None,
    state: LikelihoodState | None = None,
    initial_step: FloatArray | None = None,
) -> OptimizeResult:
    """Iterate from `beta` until the Newton decrement is below `tolerance` times the deviance.

    The columns of `free_directions`, of shape (n_columns, n_directions), span the permitted steps.
    `state` is the likelihood at `beta`, if already known. `initial_step` replaces the first Newton
    step.
    """
    state = state or likelihood.evaluate(beta)
    decrement = np.inf  # the fall in deviance that the quadratic approximation predicts
    step: FloatArray = np.zeros(len(beta))
    for step_count in range(1, MAX_ITERATIONS + 1):
        previous_step = step
        previous_decrement = decrement
        step = compute_newton_step(state, free_directions)
        decrement = float(step @ state.score)

        # An outlier can slow the convergence of a slope, so slow progress tightens the tolerance.
        step_tolerance = tolerance
        if decrement > previous_decrement / 10:
            step_tolerance = min(tolerance, max(tolerance / 1000, _MIN_RELATIVE_DECREMENT))
        is_oscillating = (
            previous_decrement <= decrement < _DEVIANCE_ROUNDING
            and previous_step @ state.score <= 0
        )
        if is_oscillating or decrement < step_tolerance * (abs(state.deviance) + 0.1):
            # Under separation the information is nearly singular, so a step with a tiny decrement
            # can be long, and misclassify rows.
            is_harmful = step_count >= _MIN_DIVERGENT_STEPS and (
                likelihood.evaluate(beta + step).deviance > state.deviance + _MAX_FINAL_INCREASE
            )
            return OptimizeResult(
                beta=beta if is_harmful else beta + step,
                deviance=state.deviance if is_harmful else state.deviance - decrement,
                last_step=step,
                last_beta=beta,
                last_state=state,
                step_count=step_count,
            )

        trial_step = step if initial_step is None else initial_step
        accepted_step, next_state = _backtrack_step(likelihood, beta, state, trial_step)
        scale = abs(state.deviance) + 1
        reduction = state.deviance - next_state.deviance
        has_stalled = reduction < _DEVIANCE_ROUNDING * scale and accepted_step is not step
        if has_stalled and previous_decrement < 1e-7 * scale:
            # The fit had converged, and rounding error has inflated the latest step.
            return OptimizeResult(
                beta=beta,
                deviance=state.deviance,
                last_step=previous_step,
                last_beta=beta,
                last_state=state,
                step_count=step_count,
            )
        beta = beta + accepted_step
        state = next_state
        initial_step = None
    raise ValueError(
        f"Newton's method did not converge in {MAX_ITERATIONS} iterations (Newton decrement "
        f"{decrement:.3g}, relative tolerance {tolerance:.3g}). Use fewer terms, or rescale the "
        "columns."
    )


def find_highest_maximum(
    likelihood: Likelihood,
    starts: list[FloatArray],
    tolerance: float,
    free_directions: FloatArray | None = None,
) -> OptimizeResult:
    """Return the best maximum from `starts`, and raise only if none converges.

    A tie goes to the `beta` with the smallest norm.
    """
    results = []
    for start in starts:
        try:
            results.append(maximize_likelihood(likelihood, start, tolerance, free_directions))
        except ValueError:
            if start is starts[-1] and not results:
                raise
    min_deviance = min(result.deviance for result in results)
    tied = [
        result
        for result in results
        if result.deviance - min_deviance < _TIE_TOLERANCE * (abs(min_deviance) + 1)
    ]
    return min(tied, key=lambda result: float(result.beta @ result.beta))


def compute_newton_step(
    state: LikelihoodState, free_directions: FloatArray | None = None
) -> FloatArray:
    """Return the step to the maximum of the likelihood's quadratic approximation."""
    if free_directions is not None:
        projected = LikelihoodState(
            deviance=state.deviance,
            score=state.score @ free_directions,
            cholesky_factor=compute_qr_factor((state.cholesky_factor @ free_directions).T),
        )
        return free_directions @ compute_newton_step(projected)
    return dpotrs(state.cholesky_factor, state.score)[0] if len(state.score) else state.score


def _backtrack_step(
    likelihood: Likelihood, beta: FloatArray, state: LikelihoodState, step: FloatArray
) -> tuple[FloatArray, LikelihoodState]:
    """Shorten `step` until it meets Armijo's condition, and return it with the new state.

    `beta` and `step` have shape (n_columns,).
    """
    for _ in range(_MAX_LINE_SEARCH_STEPS):
        trial = likelihood.evaluate(beta + step)
        reduction = state.deviance - trial.deviance
        if reduction >= 0.25 * (step @ state.score) - _DEVIANCE_ROUNDING * (
            abs(state.deviance) + 1
        ):
            return step, trial
        step = step * min(likelihood.compute_step_scale(beta, step), 0.5)
    raise ValueError(
        "Newton's method did not converge: the line search did not reduce the deviance, "
        f"{state.deviance:.6g}, in {_MAX_LINE_SEARCH_STEPS} steps. Use fewer terms."
    )
