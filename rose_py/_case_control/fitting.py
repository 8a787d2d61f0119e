"""Unmatched fits, which statsmodels' GLM refines from our solver's result, and matched fits."""

from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from rose_py._case_control.design import ModelTerms, Observations, Whitening, center_columns
from rose_py._data.dataset import Dataset
from rose_py._formula.terms import get_factor_column
from rose_py._solvers.binomial import BinomialLikelihood, find_separating_direction, fit_logit
from rose_py._solvers.conditional import ConditionalLikelihood
from rose_py._solvers.linalg import compute_qr_factor, find_independent_columns
from rose_py._solvers.newton import maximize_likelihood
from rose_py._solvers.penalized import FirthLikelihood, correct_king_zeng_bias
from rose_py._stored import Serializable
from rose_py._utils.checks import format_values
from rose_py._utils.typing import FloatArray, IndexArray

_TOLERANCE = 1e-12


@dataclass(frozen=True)
class CoefficientEstimates(
    Serializable, tag="Estimates", stored_names={"prevalence_gradient": "by_prevalence"}
):
    """The whitened columns' coefficients and their covariance, before any prior correction."""

    whitening: Whitening
    beta: FloatArray
    covariance: FloatArray
    iterations: int | None  # of the last solver
    # With weighting, the derivative of `beta` with respect to logit(prevalence).
    prevalence_gradient: FloatArray | None = None
    flic_shift: float = 0.0  # added to Firth's intercept for risks (Puhr et al., 2017)

    @property
    def params(self) -> FloatArray:
        """The coefficients in the original units."""
        return self.whitening.to_original_units @ self.beta

    @property
    def cov_params(self) -> FloatArray:
        """The covariance of `params`."""
        back = self.whitening.to_original_units
        return back @ self.covariance @ back.T


def build_binomial_likelihood(
    observations: Observations, z: FloatArray, weights: FloatArray | None
) -> BinomialLikelihood:
    """Return the likelihood, given each observation's weight."""
    total_weights = observations.counts if weights is None else observations.apply_counts(weights)
    return BinomialLikelihood(z, observations.y.astype(float), total_weights, observations.offset)


def fit_unmatched(
    observations: Observations,
    names: list[str],
    weights: FloatArray | None,
    bias: str | None,
    uses_jackknife: bool,
) -> CoefficientEstimates:
    """Fit the GLM. It has an intercept if `names` has one more entry than `x` has columns."""
    from rose_py._case_control.glm import refine_with_statsmodels

    center = (
        observations.x.mean(axis=1, keepdims=True) if len(names) > len(observations.x) else None
    )
    likelihood = build_binomial_likelihood(
        observations, center_columns(observations.x, center), weights
    )
    result, retained = fit_logit(likelihood, center, _TOLERANCE)
    check_estimable(names, retained, "constant, empty")
    direction = find_separating_direction(likelihood, result)
    cholesky_factor = result.last_state.cholesky_factor
    if bias == "firth":
        result = FirthLikelihood(likelihood).find_maximum(
            result.beta if direction is None else None
        )
        cholesky_factor = result.last_state.cholesky_factor
    elif direction is not None:
        advice = 'Use bias="firth" with method="prior", or drop the term or merge its levels.'
        raise_separation_error(direction, likelihood.z, names, advice)

    whitening = Whitening.from_factor(center, cholesky_factor)
    beta = np.linalg.solve(whitening.basis.T, result.beta)
    whitening.whiten(likelihood.z)
    if bias is None:
        beta, covariance, iterations = refine_with_statsmodels(likelihood, beta, center is not None)
    else:  # statsmodels has neither correction
        if bias == "king-zeng":
            case_weight = 1.0 if weights is None else weights[observations.y.argmax()]
            beta = correct_king_zeng_bias(likelihood, beta, case_weight)
        _, _, information = likelihood.compute_derivatives(beta)
        covariance = np.linalg.inv(information)
        iterations = result.step_count
    estimates = CoefficientEstimates(
        whitening=whitening, beta=beta, covariance=covariance, iterations=iterations
    )
    if bias == "firth":
        # Firth's penalty biases the mean risk toward 0.5, so the intercept is refitted.
        intercept_only = replace(
            likelihood, z=np.ones((1, len(likelihood.y))), offset=likelihood.compute_log_odds(beta)
        )
        [flic_shift] = maximize_likelihood(intercept_only, np.zeros(1), _TOLERANCE).beta
        estimates = replace(estimates, flic_shift=float(flic_shift))
    if weights is None and observations.groups is None:
        return estimates
    return _apply_sandwich_covariance(estimates, observations, likelihood, weights, uses_jackknife)


def check_estimable(names: list[str], retained: IndexArray, causes: str) -> None:
    """Raise if any coefficient in `names` is not among the `retained` indices."""
    if len(retained) < len(names):
        aliased = format_values(np.delete(names, retained).tolist())
        raise ValueError(
            f"{aliased} can't be estimated: {causes}, or collinear with earlier terms. Remove the "
            "term, or merge its levels."
        )


def raise_separation_error(
    direction: FloatArray, z: FloatArray, names: list[str], advice: str
) -> NoReturn:
    """Raise an error that names the terms that contribute most to the separating `direction`."""
    contributions = np.abs(direction) * z.std(axis=1)
    separating_names = np.array(names)[contributions > contributions.max() / 10].tolist()
    raise ValueError(
        f"The classes are separated by {format_values(separating_names)}: some rows are predicted "
        f"perfectly, so an estimate is infinite. {advice}"
    )


def compute_row_scores(
    likelihood: BinomialLikelihood, beta: FloatArray, weights: FloatArray | None
) -> FloatArray:
    """Return each observation's score, in an array of shape (n_columns, n_rows)."""
    _, _, residuals, _ = replace(likelihood, weights=weights).compute_fitted_values(beta)
    return likelihood.z * residuals


def adjust_for_jackknife(
    scores: FloatArray, likelihood: BinomialLikelihood, beta: FloatArray, groups: IndexArray
) -> FloatArray:
    """Rescale `scores`, of shape (n_columns, n_rows), so that their sandwich is the jackknife.

    Leaving out a cluster moves the estimate by its score times the inverse information of the
    other clusters (Bell and McCaffrey, 2002).
    """
    _, _, information = likelihood.compute_derivatives(beta)
    labels = np.unique(groups)
    adjusted = np.empty_like(scores)
    for label in labels:
        is_member = groups == label
        _, _, own_information = likelihood.take(is_member).compute_derivatives(beta)
        remainder = np.eye(len(beta)) - own_information @ np.linalg.inv(information)
        if np.linalg.eigvals(remainder).real.min() < 1e-8:
            raise ValueError(
                f"groups has {len(labels)} clusters, too few for this formula: a coefficient "
                "depends on one cluster alone, so its standard error can't be estimated. Remove "
                "that term, or merge its levels."
            )
        adjusted[:, is_member] = np.linalg.solve(remainder, scores[:, is_member])
    # This turns the sandwich's factor G / (G - 1) into the jackknife's (G - 1) / G.
    return adjusted * (len(labels) - 1) / len(labels)


def _apply_sandwich_covariance(
    estimates: CoefficientEstimates,
    observations: Observations,
    likelihood: BinomialLikelihood,
    weights: FloatArray | None,
    uses_jackknife: bool,
) -> CoefficientEstimates:
    """Return `estimates` with the sandwich covariance. `weights` has shape (n_rows,)."""
    scores = compute_row_scores(likelihood, estimates.beta, weights)
    bread = estimates.covariance
    prevalence_gradient = None
    if weights is not None:
        prevalence_gradient = bread @ (scores @ observations.apply_counts(1.0 * observations.y))
    if uses_jackknife and observations.groups is not None:
        scores = adjust_for_jackknife(scores, likelihood, estimates.beta, observations.groups)
    meat = observations.estimate_total_variance(
        scores, fixed_sizes=observations.sampling_weights is not None
    )
    return replace(
        estimates, covariance=bread @ meat @ bread, prevalence_gradient=prevalence_gradient
    )


def encode_matched_sets(dataset: Dataset) -> IndexArray | None:
    """Return each row's zero-based matched set, or None if the formula has no strata()."""
    sets = None
    for name in dataset.schema.formula.strata:
        codes = dataset.get_variable(name)[0]
        if sets is not None:
            codes = np.unique(sets * len(dataset) + codes, return_inverse=True)[1]
        sets = codes
    return sets


def count_informative_sets(observations: Observations) -> int:
    """Count the sets that contain both a case and a control."""
    return int(np.count_nonzero(_mask_informative_sets(observations)))


def build_conditional_likelihood(
    observations: Observations, basis: FloatArray
) -> ConditionalLikelihood:
    """Return the conditional likelihood of the columns whitened by `basis`."""
    assert observations.matched_sets is not None
    return ConditionalLikelihood.from_sets(
        basis @ _compute_within_set_differences(observations),
        observations.y,
        observations.matched_sets,
        observations.offset,
    )


def fit_matched(observations: Observations, names: list[str]) -> CoefficientEstimates:
    """Maximize the conditional likelihood."""
    if not count_informative_sets(observations):
        raise ValueError("No matched set in strata() contains both a case and a control.")
    cholesky_factor = compute_qr_factor(
        _compute_within_set_differences(observations)
        * _mask_informative_sets(observations)[observations.matched_sets]
    )
    retained = find_independent_columns(cholesky_factor, np.linalg.norm(observations.x, axis=1))
    check_estimable(names, retained, "constant within each matched set")
    whitening = Whitening.from_factor(None, cholesky_factor / np.sqrt(len(observations.y)))
    likelihood = build_conditional_likelihood(observations, whitening.basis)
    result = maximize_likelihood(likelihood, np.zeros(len(names)), _TOLERANCE)
    state = likelihood.evaluate(result.beta)
    # A whitened column's information is about the row count, unless an estimate diverges.
    if np.linalg.svd(state.cholesky_factor, compute_uv=False).min() < 1e-2:
        direction = find_separating_direction(likelihood.build_pairwise_likelihood(), result)
        if direction is not None:
            advice = "Drop the term, or merge its levels."
            raise_separation_error(
                direction @ whitening.basis,
                _compute_within_set_differences(observations),
                names,
                advice,
            )
    return CoefficientEstimates(
        whitening=whitening,
        beta=result.beta,
        covariance=np.linalg.inv(state.cholesky_factor.T @ state.cholesky_factor),
        iterations=result.step_count,
    )


def drop_matching_variables(terms: ModelTerms, dataset: Dataset) -> ModelTerms:
    """Drop the columns that are constant in each set, if they are part of an interaction.

    A matching variable has no main effect, but it can modify another's. R reports NA for it.
    """
    design = terms.design
    sets = encode_matched_sets(dataset)
    if sets is None or not (nested := design.find_nested_terms()):
        return terms
    varies = np.count_nonzero(_subtract_set_member(dataset.build_matrix(design), sets), axis=1)
    candidates = (
        range(design.column_count) if terms.retained_indices is None else terms.retained_indices
    )
    retained = [i for i in candidates if varies[i] or design.column_terms[i] not in nested]
    return replace(terms, retained_indices=np.array(retained, np.intp))


def check_matched_set_factors(dataset: Dataset) -> None:
    """Raise for a factor whose many small levels have the same number of cases."""
    for term in dataset.schema.formula.terms:
        name = get_factor_column(term[0]) or term[0].value
        if len(term) > 1 or len(dataset.schema.levels.get(name, ())) < 10:
            continue
        codes = dataset.get_variable(name)[0] + 1
        sizes = np.bincount(codes)[1:]
        case_counts = np.bincount(codes, dataset.y)[1:].astype(np.intp)
        modal_count = np.bincount(case_counts).argmax()
        has_modal_count = (case_counts == modal_count) & (case_counts > 0) & (case_counts < sizes)
        if has_modal_count.mean() >= 0.85 and modal_count <= 3 and sizes.mean() <= 25:
            raise ValueError(
                f"{term[0].label} looks like the matched sets: nearly all of its {len(sizes):,} "
                f"levels have {modal_count} case(s) and a few controls. One coefficient per "
                f"level would inflate the odds ratios. Write strata({name}) instead."
            )


def _mask_informative_sets(observations: Observations) -> np.ndarray:
    """Return a mask, of shape (n_sets,), of the sets that contain both classes."""
    assert observations.matched_sets is not None
    case_counts = np.bincount(observations.matched_sets, observations.y)
    return (case_counts > 0) & (case_counts < np.bincount(observations.matched_sets))


def _compute_within_set_differences(observations: Observations) -> FloatArray:
    """Return `x` relative to one member of each set, with shape (n_columns, n_rows)."""
    assert observations.matched_sets is not None
    return _subtract_set_member(observations.x, observations.matched_sets)


def _subtract_set_member(x: FloatArray, sets: IndexArray) -> FloatArray:
    """Subtract one member's values from each set's, which changes no estimate.

    `x` has shape (n_columns, n_rows), and `sets` (n_rows,).
    """
    members = np.zeros(sets.max() + 1, np.intp)
    members[sets] = np.arange(len(sets))
    return x - x.take(members[sets], axis=1)
