"""`case_control_logit`."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from rose_py._case_control.design import (
    DroppedRows,
    ModelTerms,
    Observations,
    find_distinct_columns,
)
from rose_py._case_control.fitting import (
    check_matched_set_factors,
    count_informative_sets,
    drop_matching_variables,
    encode_matched_sets,
)
from rose_py._case_control.inference import FitSpecification
from rose_py._case_control.result import NEEDS_PREVALENCE, RESAMPLED, CaseControlFit
from rose_py._data.dataset import Dataset
from rose_py._data.frames import (
    Groups,
    RowArgument,
    RowValues,
    get_resampling_method,
    get_row_index,
    is_undersampled,
    read_columns,
)
from rose_py._data.labels import count_classes
from rose_py._data.leakage import (
    check_sampling_weights,
    describe_group_column,
    detect_group_columns,
    detect_oversampling,
    iter_other_columns,
)
from rose_py._data.model_frame import ColumnMapping, ModelFrame, read_model_frame, resolve_formula
from rose_py._formula.design import DesignSpec
from rose_py._formula.terms import Formula, find_dot_columns
from rose_py._sampling.api import UNKNOWN_SAMPLING, Sample
from rose_py._utils.checks import (
    DefaultString,
    check_choice,
    check_fraction,
    check_real,
    check_size,
    check_unused_parameters,
    is_given,
)
from rose_py._utils.threads import limit_blas_threads
from rose_py._utils.typing import Frame, Label

_BIAS_CORRECTIONS = ("king-zeng", "firth")
_MIN_SANDWICH_CLUSTERS = 50  # with fewer, the sandwich is biased low, so the jackknife is used


def case_control_logit(
    formula: str,
    data: Frame | Sample,
    *,
    prevalence: float | Literal["cohort"] | None = None,
    population_size: float | None = None,
    method: str = DefaultString("prior"),
    bias: str | None = None,
    positive: Label | None = None,
    weights: RowArgument = None,
    groups: Groups = None,
    freq_weights: RowArgument = None,
) -> CaseControlFit:
    """Fit a logit to rows that were sampled by class: odds ratios, and the population's risks.

    Parameters
    ----------
    formula : str
        An R formula, which may have ``cbind(cases, controls)`` on the left, and ``offset(x)`` and
        ``strata(matched_set)`` on the right. Rows with missing values are dropped, with a warning.
    data : DataFrame or Sample
        A `Sample` supplies the prevalence, the population's size and the positive class. After
        ROSE or over-sampling there are no standard errors, intervals or p-values.
    prevalence : float or "cohort", optional
        The positive class's fraction of the population. Risks and the intercept need it. "cohort"
        declares that the rows were not sampled by class, and gives an ordinary logit.
    population_size : float, optional
        The number of rows that the prevalence was counted in, or ``math.inf`` if it is known
        exactly. It narrows the intercept's variance, which is otherwise too large.
    method : {"prior", "weighting"}
        Shift the intercept of an unweighted fit, or weight the classes and use sandwich standard
        errors.
    bias : {"king-zeng", "firth"}, optional
        A correction for few positives. "firth" also handles separation, and needs "prior".
    positive : label, optional
        Required unless a label is conventionally positive (such as True, 1, "yes" or "case") or
        `data` is a `Sample`.
    weights : str or array_like, optional
        Sampling weights, or their column: the inverse of each row's inclusion probability. They
        determine the prevalence, unless that is given too. The standard errors treat the class
        sizes as fixed.
    groups : str, array_like or False, optional
        Each row's cluster, or its column, for cluster-robust standard errors. False declares that
        the rows are independent, even if they look like duplicates or groups.
    freq_weights : str or array_like, optional
        The number of observations that each row represents, or their column.

    Returns
    -------
    CaseControlFit

    Examples
    --------
    >>> from rose_py import datasets, ovun_sample
    >>> sample = ovun_sample("cls ~ .", datasets.make_hacide(seed=1), "under", ratio=4, seed=1)
    >>> fit = case_control_logit("cls ~ x1 + x2", sample)
    >>> fit.sample_prevalence, fit.prevalence
    (0.2, 0.02)
    """
    bias = None if bias is None else check_choice("bias", bias, _BIAS_CORRECTIONS)
    sample = data if isinstance(data, Sample) else None
    frame = data.data if isinstance(data, Sample) else data
    row_weights = RowValues.from_argument("weights", weights, frame)
    row_groups = RowValues.from_argument("groups", groups, frame)
    row_counts = RowValues.from_argument("freq_weights", freq_weights, frame)
    reserved_columns = row_weights.columns + row_groups.columns + row_counts.columns
    parsed_formula, _ = resolve_formula(formula, frame, excluded_columns=reserved_columns)
    kind = _resolve_kind(
        parsed_formula, method, bias, prevalence, population_size, row_weights, row_groups
    )
    is_cohort = isinstance(prevalence, str)
    if is_cohort:
        _check_cohort(prevalence, kind, population_size, frame)
    if parsed_formula.strata or parsed_formula.left.is_call_to("cbind"):
        check_unused_parameters("with strata() or cbind().", freq_weights=freq_weights)

    model_frame = _read_rows(parsed_formula, frame, row_counts)
    class_index = _resolve_positive(formula, model_frame, sample, positive, is_cohort)
    dataset = Dataset.from_frame(model_frame, class_index, frame)
    terms = _build_terms(dataset, model_frame, frame, kind, is_cohort)
    observations = Observations(
        x=terms.build_matrix(dataset),
        y=dataset.y,
        index=get_row_index(frame)[model_frame.selected_indices],
        dataset=dataset,
        offset=terms.design.compute_offset(dataset),
        counts=model_frame.counts,
        row_indices=model_frame.row_indices if parsed_formula.left.is_call_to("cbind") else None,
        sampling_weights=row_weights.as_weights(model_frame.selected_indices),
        groups=row_groups.as_groups(model_frame.selected_indices),
        matched_sets=encode_matched_sets(dataset),
    )
    _check_weights(observations, dataset)
    dropped = DroppedRows.from_model_frame(model_frame, class_index, row_weights)
    dropped_sizes = dropped.count_units(row_groups, model_frame.selected_indices)
    observations = replace(observations, dropped_sizes=dropped_sizes)
    no_inference_reason = None
    if get_resampling_method(frame):
        no_inference_reason = RESAMPLED
    elif groups is None and model_frame.counts is None and not parsed_formula.strata:
        named_columns = (
            *reserved_columns,
            *parsed_formula.columns.difference(find_dot_columns(formula, parsed_formula)),
        )
        no_inference_reason = _check_independence(dataset, model_frame, frame, named_columns)

    case_count, control_count = observations.count_classes()
    group_count = _count_groups(observations, terms)
    specification = FitSpecification(
        kind=kind,
        bias=bias,
        n_cases=case_count,
        n_controls=control_count,
        n_groups=group_count,
        n_sets=count_informative_sets(observations) if kind == "matched" else None,
        default_test="profile" if bias == "firth" else "wald",
        df=group_count - 1 if group_count else math.inf,
        uses_jackknife=group_count is not None and group_count < _MIN_SANDWICH_CLUSTERS,
        is_cohort=is_cohort,
        retained_fractions=dropped.compute_retained_fractions(observations),
        dropped_counts=dropped.count_classes(),
    )
    if is_cohort:
        prevalence = specification.sample_prevalence
    elif prevalence is None and sample is not None and kind != "matched":
        check_unused_parameters(UNKNOWN_SAMPLING, weights=weights, freq_weights=freq_weights)
        prevalence = sample._get_population_prevalence(model_frame.classes.labels[class_index])
        if population_size is None and group_count is None:
            population_size = sum(sample._classes.counts)
    elif prevalence is None and observations.sampling_weights is not None:
        totals = observations.sum_by_class(observations.sampling_weights)
        cases, controls = np.divide(totals, specification.retained_fractions)
        prevalence = cases / (cases + controls)
    if prevalence is None and (kind == "weighting" or population_size is not None):
        raise ValueError(NEEDS_PREVALENCE.format('method="weighting" or population_size='))
    prevalence = None if prevalence is None else check_fraction("prevalence", prevalence)
    size = case_count + control_count
    if population_size is not None:
        minimum = 2 if no_inference_reason else size
        population_size = check_real("population_size", population_size, minimum)

    if len(terms.names) > len(observations.y):
        raise ValueError(
            f"The formula has {len(terms.names):,} coefficients but there are only "
            f"{len(observations.y):,} rows, so some are collinear. Use fewer terms."
        )
    with limit_blas_threads():
        estimates = specification.fit(observations, terms.names, prevalence)
    summary = model_frame.classes.summarize(class_index)
    return CaseControlFit(
        _class_summary=replace(summary, positive_count=int(case_count), row_count=int(size)),
        prevalence=prevalence,
        population_size=population_size,
        _specification=specification,
        _terms=terms,
        _estimates=estimates,
        _inference_unavailable_reason=no_inference_reason,
        _observations=observations,
        _cohort_size=sum(specification.sampled_sizes) if is_cohort and not group_count else None,
    )


def _resolve_kind(
    formula: Formula,
    method: str,
    bias: str | None,
    prevalence: object,
    population_size: float | None,
    weights: RowValues,
    groups: RowValues,
) -> str:
    """Return the `FitSpecification.kind`, or raise for unsupported parameter combinations."""
    kind = check_choice("method", method, ("prior", "weighting"))
    if formula.strata:
        if kind == "weighting" or formula.left.is_call_to("cbind"):
            raise ValueError('strata() can\'t be used with method="weighting" or with cbind().')
        reason = "with strata(), whose conditional likelihood has no intercept and gives no risks."
        check_unused_parameters(reason, prevalence=prevalence, population_size=population_size)
        reason = "with strata(): the combination is not supported."
        check_unused_parameters(reason, bias=bias, weights=weights.values, groups=groups.values)
        return "matched"
    if weights.values is not None:
        if kind == "prior" and is_given(method):
            raise ValueError('weights= can\'t be used with method="prior", which has no weights.')
        check_unused_parameters(
            "with weights=: neither correction holds for sampling weights.", bias=bias
        )
        kind = "survey"
    if (kind, bias) == ("weighting", "firth"):
        raise ValueError(
            'bias="firth" needs method="prior". With method="weighting", use bias="king-zeng".'
        )
    if groups.values is not None:
        reason = "with groups=, since it assumes independent rows."
        check_unused_parameters(reason, bias=bias, population_size=population_size)
    return kind


def _check_cohort(
    prevalence: object, kind: str, population_size: float | None, frame: Frame
) -> None:
    if str(prevalence).lower() != "cohort":
        raise ValueError(f'prevalence must be a number or "cohort"; got {prevalence!r}.')
    check_unused_parameters(
        'with prevalence="cohort", whose rows are the population.', population_size=population_size
    )
    if kind != "prior" or is_undersampled(frame) or get_resampling_method(frame):
        raise ValueError(
            'prevalence="cohort" is for rows that were not sampled by class, so it can\'t be used '
            'with weights=, method="weighting" or resampled data.'
        )


def _read_rows(formula: Formula, frame: Frame, row_counts: RowValues) -> ModelFrame:
    """Read the complete rows, with any frequency weights as their counts."""
    counts = row_counts.as_counts(slice(None))
    if counts is None:
        return read_model_frame(formula, frame, is_model_fit=True)
    model_frame = read_model_frame(formula, frame, subset=counts > 0, is_model_fit=True)
    incomplete = model_frame.incomplete_rows
    if incomplete is not None:
        incomplete = incomplete._replace(counts=counts[incomplete.positions])
    counts = counts[model_frame.selected_indices]
    class_sizes = count_classes(model_frame.is_second_class.astype(np.intp), counts)
    classes = replace(model_frame.classes, counts=class_sizes)
    return replace(model_frame, classes=classes, counts=counts, incomplete_rows=incomplete)


def _resolve_positive(
    formula: str,
    model_frame: ModelFrame,
    sample: Sample | None,
    positive: Label | None,
    is_cohort: bool,
) -> int:
    if model_frame.formula.left.is_call_to("cbind"):
        check_unused_parameters(
            "with cbind(), whose first column counts the cases.", positive=positive
        )
    if sample is not None:
        positive = sample._resolve_positive(formula, positive)
    return model_frame.classes.resolve_positive(positive, allow_minority_default=is_cohort)


def _build_terms(
    dataset: Dataset, model_frame: ModelFrame, frame: Frame, kind: str, is_cohort: bool
) -> ModelTerms:
    formula = dataset.schema.formula
    if model_frame.counts is None:
        check_matched_set_factors(dataset)
    if kind == "matched":  # each set has its own intercept, so factors are coded with contrasts
        formula = replace(formula, intercept=True)
        if not formula.terms:
            raise ValueError("A fit with strata() has no intercept, so the formula needs a term.")
    elif not formula.intercept and ((kind == "prior" and not is_cohort) or not formula.terms):
        raise ValueError(
            "Prior correction shifts the intercept, but the formula has none. Remove its "
            '"- 1" or "+ 0", or use method="weighting" with at least one term.'
        )
    # As in R, knots, centers and level positions come from the data before any row is dropped.
    all_rows = None
    if model_frame.row_indices is not None or formula.factors:
        all_rows = ColumnMapping(read_columns(frame, formula.columns), formula.factors)
    design = DesignSpec.fit(formula, dataset, all_rows)
    if design.has_state and model_frame.counts is not None and not formula.left.is_call_to("cbind"):
        design = DesignSpec.fit(formula, dataset, _expand_rows(model_frame, frame))
    if model_frame.counts is None:
        design.check_identifiers(len(dataset))
    if "Intercept" in design.column_names:
        raise ValueError("A predictor can't be named 'Intercept'. Rename the column, or drop it.")
    has_intercept = formula.intercept and kind != "matched"
    terms = ModelTerms(
        schema=dataset.schema,
        design=design,
        intercept=has_intercept,
        retained_indices=find_distinct_columns(design, formula.intercept),
    )
    return drop_matching_variables(terms, dataset)


def _expand_rows(model_frame: ModelFrame, frame: Frame) -> ColumnMapping:
    """Repeat the predictors by their frequency weights, to place knots at the right quantiles."""
    assert model_frame.row_indices is not None
    assert model_frame.counts is not None
    formula = model_frame.formula
    positions = model_frame.row_indices
    counts = model_frame.counts
    if (incomplete := model_frame.incomplete_rows) is not None:
        positions = np.r_[positions, incomplete.positions]
        counts = np.r_[counts, incomplete.counts]
    advice = "Give the knots, centers or breaks as numbers."
    check_size("The table for knots", int(counts.sum()), len(formula.predictors), advice)
    repeated = positions.repeat(counts.astype(np.intp))
    columns = read_columns(frame, formula.predictors)
    return ColumnMapping(
        {name: values[repeated] for name, values in columns.items()}, formula.factors
    )


def _check_weights(observations: Observations, dataset: Dataset) -> None:
    weights = observations.sampling_weights
    if weights is None:
        return
    case_weight, control_weight = observations.sum_by_class(weights)
    if 0 in (case_weight, control_weight):
        raise ValueError(
            f"weights are 0 for a whole class: they sum to {case_weight:g} for the cases and "
            f"{control_weight:g} for the controls. Both classes need a positive weight."
        )
    if observations.counts is None:
        advice = "Pass them as freq_weights= instead."
        check_sampling_weights(weights, dataset.y, dataset.iter_columns(), advice)


def _check_independence(
    dataset: Dataset, model_frame: ModelFrame, frame: Frame, named_columns: tuple[str, ...]
) -> str | None:
    """Raise for an undeclared group. If the rows look over-sampled, describe the duplicates."""
    unnamed = iter_other_columns(frame, model_frame.selected_indices, named_columns)
    for name, _ in detect_group_columns(dataset, unnamed):
        consequence = "Standard errors for independent rows would be too small."
        raise ValueError(describe_group_column(name, consequence))
    others = iter_other_columns(
        frame, model_frame.selected_indices, [*named_columns, *model_frame.columns]
    )
    return detect_oversampling(dataset, others)


def _count_groups(observations: Observations, terms: ModelTerms) -> int | None:
    if observations.groups is None:
        return None
    count = int(np.count_nonzero(np.bincount(observations.groups, observations.sampling_weights)))
    if count <= len(terms.names):
        raise ValueError(
            f"groups has {count} values, too few for the standard errors of {len(terms.names)} "
            "coefficients. With so few clusters, enter them as a factor instead."
        )
    return count
