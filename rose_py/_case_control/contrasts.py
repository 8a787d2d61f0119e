"""A fit's effect measures: odds ratios, standardized risks and attributable fractions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from rose_py._case_control.design import ModelTerms, Observations
from rose_py._case_control.fitting import (
    CoefficientEstimates,
    adjust_for_jackknife,
    build_binomial_likelihood,
    compute_row_scores,
)
from rose_py._case_control.inference import (
    FitSpecification,
    compute_prevalence_variance,
    get_prevalence_gradient,
)
from rose_py._data.dataset import Dataset
from rose_py._solvers.conditional import ConditionalLikelihood
from rose_py._utils.checks import check_real, format_values
from rose_py._utils.columns import MAX_MAGNITUDE, get_array
from rose_py._utils.typing import FloatArray, Label


def compute_standardized_risks(
    settings: tuple[Mapping[Label, object], Mapping[Label, object]],
    observations: Observations,
    terms: ModelTerms,
    specification: FitSpecification,
    estimates: CoefficientEstimates,
    prevalence: float,
    population_size: float | None,
) -> tuple[FloatArray, FloatArray]:
    """Return the mean risk under each setting, and the two risks' covariance."""
    if observations.dataset is None:
        raise ValueError("contrast() needs the training columns, which this fit lacks. Refit it.")
    beta = specification.correct_estimates(estimates, prevalence, None).beta
    fractions = observations.compute_population_weights(
        specification.compute_complete_case_prevalence(prevalence)
    )
    fractions /= sum(observations.count_classes())
    risks = np.empty(2)
    gradients = np.empty((2, len(beta)))  # of each risk, with respect to the coefficients
    covariate_influence = np.empty((2, len(fractions)))
    for index, setting in enumerate(settings):
        dataset = _replace_columns(observations.dataset, setting)
        z = estimates.whitening.transform(terms.build_matrix(dataset))
        offset = terms.design.compute_offset(dataset)
        probabilities = expit(beta @ z + estimates.flic_shift + (0 if offset is None else offset))
        risks[index] = observations.apply_counts(fractions) @ probabilities
        gradients[index] = z @ observations.apply_counts(
            fractions * probabilities * (1 - probabilities)
        )
        covariate_influence[index] = fractions * (probabilities - risks[index])

    covariance = _estimate_covariance(
        gradients, covariate_influence, observations, specification, estimates, prevalence
    )
    if population_size is not None:
        prevalence_gradient = gradients @ get_prevalence_gradient(estimates)
        prevalence_gradient += covariate_influence @ observations.apply_counts(1.0 * observations.y)
        variance = compute_prevalence_variance(prevalence, population_size)
        covariance += variance * np.outer(prevalence_gradient, prevalence_gradient)
    return risks, covariance


def _estimate_covariance(
    gradients: FloatArray,
    covariate_influence: FloatArray,
    observations: Observations,
    specification: FitSpecification,
    estimates: CoefficientEstimates,
    prevalence: float | None,
) -> FloatArray:
    """Return the covariance of averages over the rows that also depend on the coefficients.

    `gradients` has shape (n_averages, n_coefficients), and `covariate_influence`, each
    observation's effect as a term of an average, (n_averages, n_rows).
    """
    if specification.bias == "firth":  # under separation, the rows' scores understate the variance
        corrected = specification.correct_estimates(estimates, prevalence, np.inf)
        covariance = gradients @ corrected.covariance @ gradients.T
        return covariance + observations.estimate_total_variance(covariate_influence, True)
    weights = specification.compute_weights(observations, prevalence)
    z = estimates.whitening.transform(observations.x)
    likelihood = build_binomial_likelihood(observations, z, weights)
    _, _, information = likelihood.compute_derivatives(estimates.beta)
    scores = compute_row_scores(likelihood, estimates.beta, weights)
    if specification.uses_jackknife and observations.groups is not None:
        scores = adjust_for_jackknife(scores, likelihood, estimates.beta, observations.groups)
    influence = gradients @ np.linalg.inv(information) @ scores + covariate_influence
    return observations.estimate_total_variance(influence, fixed_sizes=True)


def estimate_unattributable_fraction(
    reference: Mapping[Label, object],
    observations: Observations,
    terms: ModelTerms,
    specification: FitSpecification,
    estimates: CoefficientEstimates,
    prevalence: float | None,
) -> tuple[float, float]:
    """Return the cases' mean odds ratio of `reference` against their own values, and its variance.

    One minus this is the attributable fraction of Bruzzi et al. (1985).
    """
    if observations.dataset is None:
        raise ValueError("An attributable fraction needs the training columns. Refit the model.")
    dataset = _replace_columns(observations.dataset, reference)
    whitening = estimates.whitening
    z = whitening.transform(observations.x)
    changes = whitening.transform(terms.build_matrix(dataset)) - z
    log_ratios = estimates.beta @ changes
    offset = terms.design.compute_offset(dataset)
    if offset is not None and observations.offset is not None:
        log_ratios += offset - observations.offset
    ratios = np.exp(log_ratios)
    weights = observations.sampling_weights
    fractions = 1.0 * observations.y * (1 if weights is None else weights)
    fractions /= observations.apply_counts(fractions).sum()
    mean = float(observations.apply_counts(fractions) @ ratios)
    gradient = changes @ observations.apply_counts(fractions * ratios)
    influence = fractions * (ratios - mean)
    if observations.matched_sets is None:
        covariance = _estimate_covariance(
            gradient[None], influence[None], observations, specification, estimates, prevalence
        )
        return mean, covariance.item()

    sets = observations.matched_sets
    log_odds = estimates.beta @ z + (0 if observations.offset is None else observations.offset)

    def compute_conditional_variance(values: FloatArray) -> float:
        """Return the variance of the cases' total of `values`, given each set's members."""
        likelihood = ConditionalLikelihood.from_sets(values[None], observations.y, sets, log_odds)
        return likelihood.evaluate(np.zeros(1)).cholesky_factor.item() ** 2

    # Which members are cases moves both the coefficients and the average.
    through_coefficients = gradient @ estimates.covariance @ z
    through_average = ratios * fractions.max()
    twice_covariance = (
        compute_conditional_variance(through_coefficients + through_average)
        - compute_conditional_variance(through_coefficients - through_average)
    ) / 2
    variance = gradient @ estimates.covariance @ gradient + twice_covariance
    return mean, float(variance + np.square(np.bincount(sets, influence)).sum())


def build_contrasts(
    terms: ModelTerms, settings: Sequence[Mapping[Label, object]], at: Mapping[Label, object]
) -> tuple[FloatArray, FloatArray]:
    """Return how each of `settings` differs from the last one, in the design and in the offset.

    The shapes are (n_settings - 1, n_coefficients) and (n_settings - 1,).
    """
    predictors = terms.schema.formula.predictors
    for setting in *settings, at:
        _check_setting(setting, predictors)
    rows = [{str(name): value for name, value in {**at, **x}.items()} for x in settings]
    changed = {str(name) for setting in settings for name in setting}
    design = terms.design
    columns = {design.format_term(term): design.get_input_columns(term) for term in design.terms}
    columns |= {offset.node.label: set(offset.node.get_column_names()) for offset in design.offsets}
    affected = [term for term in columns if columns[term] & changed]
    required = changed.union(*(columns[term] for term in affected))
    if unset := sorted({name for row in rows for name in required - row.keys()}):
        raise ValueError(
            f"The odds ratio depends on {format_values(unset)}. Give each a value in both a and "
            "b, or in at=."
        )
    frame = pd.DataFrame({name: [row.get(name) for row in rows] for name in predictors})
    unused = {name: float for name in terms.schema.numeric if frame[name].isna().all()}
    dataset = terms.schema.encode(frame.astype(unused))
    design.check_levels(dataset)
    x = terms.build_matrix(dataset, strict=False)
    differences = np.zeros((len(terms.names), len(rows)))
    for term, indices in terms.get_term_indices().items():
        if term in affected:
            differences[indices] = x[np.subtract(indices, int(terms.intercept))]
    offsets = np.zeros(len(rows))
    for offset in (offset for offset in design.offsets if offset.node.label in affected):
        offsets += offset.compute_values(dataset, strict=False)[0]
    if np.isnan(differences.sum() + offsets.sum()):
        raise ValueError(
            f"A term among {format_values(affected)} is undefined at {rows[0]} or {rows[-1]}."
        )
    return (differences[:, :-1] - differences[:, -1:]).T, offsets[:-1] - offsets[-1]


def tabulate_contrast(
    risks: FloatArray, covariance: FloatArray, critical_value: float
) -> pd.DataFrame:
    """Tabulate the risks, their difference and their ratio, with delta-method intervals.

    The risks' intervals are computed on the log-odds scale, and the ratio's on the log scale.
    """
    a, b = risks

    def compute_limits(center: float, gradient: list[float]) -> FloatArray:
        standard_error = np.sqrt(np.maximum(gradient @ covariance @ gradient, 0))
        return center + critical_value * standard_error * np.array([-1, 1])

    rows = {
        "risk_a": [a, *expit(compute_limits(logit(a), [1 / (a * (1 - a)), 0]))],
        "risk_b": [b, *expit(compute_limits(logit(b), [0, 1 / (b * (1 - b))]))],
        "difference": [a - b, *compute_limits(a - b, [1, -1])],
        "ratio": [a / b, *np.exp(compute_limits(np.log(a / b), [1 / a, -1 / b]))],
    }
    return pd.DataFrame.from_dict(rows, "index", columns=["estimate", "low", "high"])


def _check_setting(setting: Mapping[Label, object], predictors: Sequence[str]) -> None:
    if not isinstance(setting, Mapping):
        raise TypeError(f'The settings must be dicts, such as {{"x": 1}}; got {setting!r}.')
    for name, value in setting.items():
        if str(name) not in predictors or pd.api.types.is_list_like(value) or pd.isna(value):
            raise ValueError(
                f"The settings must map predictors ({format_values(predictors)}) to single values; "
                f"got {str(name)!r}: {value!r}."
            )


def _replace_columns(dataset: Dataset, setting: Mapping[Label, object]) -> Dataset:
    """Return a copy of `dataset` with each column in `setting` set to its value."""
    _check_setting(setting, dataset.schema.formula.predictors)
    schema = dataset.schema
    numeric_values = dataset.numeric_values.copy()
    category_codes = dataset.category_codes.copy()
    levels = dict(schema.levels)
    for label, value in setting.items():
        name = str(label)
        if name in schema.numeric:
            number = float(value) if isinstance(value, bool | np.bool_) else value
            numeric_values[schema.numeric[name]] = check_real(
                name, number, -MAX_MAGNITUDE, MAX_MAGNITUDE
            )
        else:
            [code], levels[name] = schema.encode_column(name, get_array(pd.Series([value])))
            category_codes[list(levels).index(name)] = code
    return replace(
        dataset,
        schema=replace(schema, levels=levels),
        numeric_values=numeric_values,
        category_codes=category_codes,
    )
