"""Logistic regression: by maximum likelihood, penalized, or with forward selection."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc, expit

from rose_py._data.dataset import Dataset
from rose_py._metrics.calibration import solve_log_odds_shift
from rose_py._solvers.binomial import (
    BinomialLikelihood,
    compute_deviance,
    compute_uncentered_norms,
    fit_logit,
    has_separating_column,
    is_separated,
)
from rose_py._solvers.linalg import (
    add_intercept,
    compute_center,
    compute_linear_predictor,
    compute_qr_factor,
    find_independent_columns,
)
from rose_py._solvers.penalized import FirthLikelihood
from rose_py._solvers.ridge import compute_gelman_scales, compute_standard_deviations, fit_ridge
from rose_py._utils.checks import check_fraction, check_real
from rose_py._utils.threads import BATCH_SIZE, generate_batches
from rose_py._utils.typing import FloatArray
from rose_py.learners.base import FoldData, Learner, MatrixEncoder, ModelOutput, Predictor


@dataclass(frozen=True, eq=False)
class LinearPredictor(Predictor, tag="LinearPredictor"):
    """A fitted logit.

    `center`, of shape (n_columns, 1), is subtracted from the design matrix, and `beta` then starts
    with the intercept. Without an intercept `center` is None.
    """

    encoder: MatrixEncoder
    center: FloatArray | None
    beta: FloatArray
    is_separated: bool = False

    def predict(self, rows: Dataset) -> ModelOutput:
        """Return the log-odds."""
        matrix = self.encoder.transform(rows, allow_sparse=True)
        if self.center is None:
            log_odds = compute_linear_predictor(self.beta, matrix)
        elif self.encoder.is_sparse:
            log_odds = self._intercept + compute_linear_predictor(self.beta[1:], matrix)
        else:
            log_odds = np.full(len(rows), self.beta[0])
            batch_size = 4 * BATCH_SIZE // len(self.beta)  # avoids a copy of the whole matrix
            for batch in generate_batches(len(rows), batch_size):
                centered = matrix[:, batch] - self.center
                log_odds[batch] += compute_linear_predictor(self.beta[1:], centered)
        offset = self.encoder.design.compute_offset(rows)
        return ModelOutput(log_odds if offset is None else log_odds + offset, "log-odds")

    def describe(self) -> dict[str, str]:
        """Name the estimator, if it is not maximum likelihood."""
        return {"estimator": "ridge, because of separation"} if self.is_separated else {}

    def compute_coefficients(self) -> dict[str, float]:
        """Return the coefficients of the uncentered columns, by name."""
        names = self.encoder.design.column_names
        if self.center is None:
            return dict(zip(names, self.beta.tolist(), strict=True))
        slopes = dict(zip(names, self.beta[1:].tolist(), strict=True))
        return {"Intercept": self._intercept} | slopes

    @property
    def _intercept(self) -> float:
        """The intercept for the uncentered columns."""
        assert self.center is not None
        return float(self.beta[0] - self.beta[1:] @ self.center.ravel())


@dataclass(frozen=True)
class Logit(Learner):
    """Logistic regression by maximum likelihood, as R's `glm`: the learner "logit".

    A collinear term gets a coefficient of 0. Under separation no maximum-likelihood estimate
    exists, so a ridge penalty is chosen by approximate leave-one-out deviance, and the summary
    says so. `ROSE_eval` and `ratio_study` instead iterate without a penalty, as `glm` does.

    Examples
    --------
    >>> Logit().name
    'logit'
    """

    name = "logit"
    supports_offset = True
    is_logit = True

    def fit(self, fold: FoldData) -> LinearPredictor:
        """Fit to `fold.train`."""
        likelihood, center = _build_likelihood(fold, allow_sparse=True)
        has_intercept = center is not None
        if not fold.penalizes_separation:
            return LinearPredictor(fold.encoder, center, fit_logit(likelihood, center)[0].beta)
        if not (has_intercept and _is_evidently_separated(fold, likelihood)):
            result, retained = fit_logit(likelihood, center)
            if not is_separated(likelihood, result, retained):
                return LinearPredictor(fold.encoder, center, result.beta)
        scales = compute_gelman_scales(likelihood.z)
        beta = fit_ridge(likelihood, scales, has_intercept, fold.train.source_indices)
        return LinearPredictor(fold.encoder, center, beta, is_separated=True)


@dataclass(frozen=True)
class RidgeLogit(Learner):
    """Logistic regression with a ridge penalty on standardized terms: the learner "ridge_logit".

    Parameters
    ----------
    penalty : float, optional
        The `lambda` of R's ``glmnet(alpha = 0)``. By default it is the one with the lowest
        approximate leave-one-out deviance (Rad and Maleki, 2020).

    Examples
    --------
    >>> RidgeLogit(penalty=0.01).name
    'ridge_logit'
    """

    penalty: float | None = None
    name = "ridge_logit"
    supports_offset = True
    is_logit = True

    def __post_init__(self) -> None:
        if self.penalty is not None:
            check_real("penalty", self.penalty, 1e-12)

    @property
    def has_inner_splits(self) -> bool:
        """Whether it leaves rows out to select the penalty."""
        return self.penalty is None

    def fit(self, fold: FoldData) -> LinearPredictor:
        """Fit to `fold.train`."""
        likelihood, center = _build_likelihood(fold, allow_sparse=True)
        weights = likelihood.weights
        total_weight = len(fold.train) if weights is None else weights.sum()
        beta = fit_ridge(
            likelihood,
            compute_standard_deviations(likelihood.z, weights),
            has_intercept=center is not None,
            penalty=None if self.penalty is None else self.penalty * total_weight,
            source_indices=fold.train.source_indices,
        )
        return LinearPredictor(fold.encoder, center, beta)


@dataclass(frozen=True)
class FirthLogit(Learner):
    """Firth's logistic regression with a refitted intercept: the learner "firth_logit".

    Firth's penalty pulls risks towards one half. FLIC (Puhr et al., 2017) keeps its slopes, and
    refits the intercept so that the mean risk is the event rate.

    Examples
    --------
    >>> FirthLogit().name
    'firth_logit'
    """

    name = "firth_logit"
    supports_offset = True
    is_logit = True

    def fit(self, fold: FoldData) -> LinearPredictor:
        """Fit to `fold.train`."""
        likelihood, center = _build_likelihood(fold)
        _, retained = fit_logit(likelihood, center)
        if len(retained) >= len(fold.train):
            raise ValueError(
                f"learner='firth_logit' has {likelihood.z.shape[0]:,} coefficients for "
                f"{len(fold.train):,} rows, so it would only memorize them. Use 'ridge_logit'."
            )
        full_rank = replace(likelihood, z=likelihood.z[retained])
        beta = np.zeros(len(likelihood.z))
        beta[retained] = FirthLikelihood(full_rank).find_maximum(None).beta
        if center is not None:
            probabilities = expit(likelihood.compute_log_odds(beta))
            beta[0] -= solve_log_odds_shift(probabilities, likelihood.y, likelihood.weights)
        return LinearPredictor(fold.encoder, center, beta)


@dataclass(frozen=True)
class ForwardLogit(Learner):
    """Logistic regression by forward selection: the learner "forward_logit".

    At each step the term with the smallest p-value in a score test enters, a factor as a whole.
    The step with the lowest validation deviance is kept.

    Parameters
    ----------
    entry : float
        The p-value below which a term may enter.

    Examples
    --------
    >>> ForwardLogit(entry=0.01).name
    'forward_logit'
    """

    entry: float = 0.05
    name = "forward_logit"
    has_inner_splits = True
    supports_offset = True
    is_logit = True

    def __post_init__(self) -> None:
        check_fraction("entry", self.entry)

    def fit(self, fold: FoldData) -> LinearPredictor:
        """Fit to `fold.train`."""
        _, predictor = self.select_terms(fold)
        return predictor

    def select_terms(self, fold: FoldData) -> tuple[list[str], LinearPredictor]:
        """Return the selected terms, in order of entry, and their fit."""
        fold, validation = fold.split_validation()
        likelihood, center = _build_likelihood(fold)
        steps = [
            (terms, LinearPredictor(fold.encoder, center, beta))
            for terms, beta in self._iter_steps(likelihood, center, fold.design.column_terms)
        ]
        deviances = [
            compute_deviance(predictor.predict(validation).values, validation.y, validation.weights)
            for _, predictor in steps
        ]
        return steps[np.argmin(deviances)]

    def _iter_steps(
        self, likelihood: BinomialLikelihood, center: FloatArray | None, column_terms: Sequence[str]
    ) -> Iterator[tuple[list[str], FloatArray]]:
        """Yield the terms and coefficients of each step, starting from the intercept alone."""
        first_slope = int(center is not None)
        candidates: dict[str, list[int]] = {}
        for index, term in enumerate(column_terms, first_slope):
            candidates.setdefault(term, []).append(index)
        active = list(range(first_slope))
        entered: list[str] = []
        while True:
            active_center = None if center is None else center[[index - 1 for index in active[1:]]]
            result, _ = fit_logit(replace(likelihood, z=likelihood.z[active]), active_center)
            beta = np.zeros(len(likelihood.z))
            beta[active] = result.beta
            yield entered, beta
            if not candidates:
                return
            _, score, information = likelihood.compute_derivatives(beta)
            cholesky_factor = likelihood.factorize_information(beta, information)
            norms = compute_uncentered_norms(information, center)
            tests = {
                term: _compute_score_test(score, cholesky_factor, norms, active, indices)
                for term, indices in candidates.items()
            }
            best_term = min(tests, key=tests.__getitem__)
            pvalue, _ = tests[best_term]
            if pvalue >= self.entry:
                return
            entered = [*entered, best_term]
            active = active + candidates.pop(best_term)


def _compute_score_test(
    score: FloatArray,
    cholesky_factor: FloatArray,
    norms: FloatArray,
    active: list[int],
    added: list[int],
) -> tuple[float, float]:
    """Return Rao's p-value for the `added` columns, and minus the statistic to break ties at 0.

    `score` and `norms` have shape (n_columns,), and `cholesky_factor` (n_columns, n_columns).
    """
    indices = np.array(active + added)
    indices = indices[find_independent_columns(cholesky_factor[:, indices], norms[indices])]
    df = sum(index in added for index in indices.tolist())
    if not df:
        return 1.0, 0.0
    whitened_score = np.linalg.solve(
        compute_qr_factor(cholesky_factor[:, indices].T).T, score[indices]
    )
    statistic = float(whitened_score @ whitened_score)
    return float(chdtrc(df, statistic)), -statistic


def _build_likelihood(
    fold: FoldData, allow_sparse: bool = False
) -> tuple[BinomialLikelihood, FloatArray | None]:
    """Return the likelihood of the training rows, and the center if it has an intercept."""
    train = fold.train
    matrix = fold.encoder.transform(train, allow_sparse=allow_sparse)
    center = None
    if train.schema.formula.intercept:
        center = compute_center(matrix)
        matrix = add_intercept(matrix, center)
    offset = fold.design.compute_offset(train)
    return BinomialLikelihood(matrix, train.y.astype(float), train.weights, offset), center


def _is_evidently_separated(fold: FoldData, likelihood: BinomialLikelihood) -> bool:
    """Check for the usual causes of separation, under which a fit takes many iterations."""
    column_count, row_count = likelihood.z.shape
    if column_count > row_count:  # barring collinearity, any classes can then be separated
        return True
    for term in fold.design.terms:
        variable = fold.design.variables[term[0]]
        if len(term) == 1 and variable.levels and variable.max_contrasts is None:
            codes = variable.compute_values(fold.train)
            sizes = np.bincount(codes + 1)[1:]
            event_counts = np.bincount(codes + 1, fold.train.y)[1:]
            has_one_class = (event_counts == 0) != (event_counts == sizes)
            if has_one_class.any() and codes.min() >= 0:
                return True
    return has_separating_column(likelihood)
