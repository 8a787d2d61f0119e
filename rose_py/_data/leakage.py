"""Tests for rows that are not independent: undeclared groups, and copies from over-sampling.

Samples drawn by rose_py also carry a provenance mark; see `frames.mark_resampled`.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy.special import bdtr, expit, fdtrc

from rose_py._data.dataset import Dataset
from rose_py._data.frames import get_column_positions, read_columns
from rose_py._solvers.binomial import BinomialLikelihood
from rose_py._solvers.linalg import add_intercept, compute_center_and_scale
from rose_py._solvers.newton import maximize_likelihood
from rose_py._solvers.ridge import RidgeLikelihood
from rose_py._utils.columns import get_time_kind
from rose_py._utils.threads import limit_blas_threads
from rose_py._utils.typing import BoolArray, Column, FloatArray, Frame, IndexArray

_ALPHA = 1e-3  # small, because every column of a frame is tested
_MIN_Z = 2.5  # for the residuals, whose test is conservative
_MIN_DISTINCT = 10  # groups in a column, or repeated rows in a class
_MIN_ICC_PRODUCT = 0.05  # of the residuals and a predictor
_MIN_DUPLICATE_RATE = 0.2
_MAX_MIXED_RATIO = 0.25  # of ties that span both classes, to what neighboring rows suggest

DUPLICATES_ADVICE = (
    "If the duplicates are real, pass groups= with each row's group, or groups=False to declare "
    "that the rows are independent."
)


def iter_other_columns(
    data: Frame, row_indices: IndexArray | slice, excluded: Iterable[str]
) -> Iterator[tuple[str, Column]]:
    """Yield the selected rows of each column and named index level that is not in `excluded`."""
    skipped = {"", *excluded}
    for name, values in read_columns(data, get_column_positions(data).keys() - skipped).items():
        yield name, values[row_indices]
    if isinstance(data, pd.DataFrame):  # a panel often has its groups in the index
        for level, name in enumerate(data.index.names):
            if name is not None and str(name) not in skipped:
                yield str(name), data.index.get_level_values(level).to_numpy()[row_indices]


def detect_group_columns(
    dataset: Dataset, columns: Iterable[tuple[str, Column]]
) -> Iterator[tuple[str, IndexArray]]:
    """Yield the name and codes of each column within whose values the rows are correlated.

    Both data leakage and the variance of a coefficient grow with the product of two intraclass
    correlations (Moulton, 1986): that of the residuals and that of a predictor.
    """
    for name, values in columns:
        codes = _encode_as_groups(values)
        if codes is None:
            continue
        is_known = codes >= 0
        y = dataset.y[is_known]
        groups = codes[is_known]
        if not _compute_significant_icc(groups, y - y.mean()) > _MIN_ICC_PRODUCT:
            continue  # the usual case, which needs no fit
        is_repeated = np.bincount(groups)[groups] > 1  # a single row shows no correlation
        _, repeated_groups = np.unique(groups[is_repeated], return_inverse=True)
        is_predictor = name in dataset.schema.numeric
        if is_predictor and not _compute_detrended_icc(repeated_groups, 1.0 * y[is_repeated]):
            continue  # the outcome only varies smoothly with a predictor
        predictors = _stack_predictors(dataset, excluded=name)[:, is_known]
        iccs = (_compute_detrended_icc(repeated_groups, x[is_repeated]) for x in predictors)
        predictor_icc = max(iccs, default=0)
        if predictor_icc > _MIN_ICC_PRODUCT:
            residual_icc = _compute_significant_icc(
                groups, _compute_residuals(predictors, y, groups)
            )
            if residual_icc * predictor_icc > _MIN_ICC_PRODUCT:
                yield name, codes


def describe_group_column(name: str, consequence: str) -> str:
    """Return the error message for an undeclared group column."""
    return (
        f"Rows with the same {name!r} have correlated outcomes and predictors, far beyond chance, "
        f"so they look like one group. {consequence} Pass groups={name!r}, or groups=False if the "
        "rows are independent. (An index needs reset_index().)"
    )


def detect_oversampling(dataset: Dataset, columns: Iterable[tuple[str, Column]]) -> str | None:
    """Describe the duplicates, if the rows have many that are not ties by chance.

    The predictors are tested first, and then together with the measurements among the other
    `columns`, which reveal copies when the predictors are discrete.
    """
    patterns = np.zeros(len(dataset), np.intp)
    predictors = dataset.iter_columns()
    measurements = (values for _, values in columns if _is_measurement(values))
    encoded: list[IndexArray] = []
    for stage in predictors, measurements:
        for values in stage:
            if _is_row_number(values):
                continue  # it would hide the copies
            if values.dtype == float and _compute_duplicate_rates(values, dataset.y).max() == 0:
                return None  # the usual case: the first continuous column has few duplicates
            encoded.append(pd.factorize(values, sort=values.dtype.kind in "iuf")[0] + 1)
            patterns = pd.factorize(patterns * (encoded[-1].max() + 1) + encoded[-1])[0]
            if _compute_duplicate_rates(patterns, dataset.y).max() == 0:
                return None
        if encoded and (description := _detect_duplicates(encoded, patterns, dataset.y)):
            return description
    return None


def _encode_as_groups(values: Column) -> IndexArray | None:
    """Return group codes, or None if the column is unlikely to identify groups.

    That is the case for dates, non-integer values, few repeated values, or one dominant value.
    """
    head = values[:1000]
    if get_time_kind(values) or isinstance(values, pd.arrays.PeriodArray):
        return None
    if values.dtype.kind == "f" and (np.asarray(head[~pd.isna(head)]) % 1).any():
        return None
    with suppress(TypeError, NotImplementedError):  # a column of lists
        codes, _ = pd.factorize(values, sort=values.dtype.kind in "iuf")
        sizes = np.bincount(codes + 1)[1:]
        if np.count_nonzero(sizes > 1) >= _MIN_DISTINCT and sizes.max() < sizes.sum() / 2:
            return codes
    return None


def _compute_significant_icc(groups: IndexArray, residuals: FloatArray) -> float:
    """Return the intraclass correlation of `residuals`, or 0 if it may be chance.

    Both arrays have shape (n_rows,). The standard error comes from the squared products
    themselves, so that a few rare events in one group can't make the test significant.
    """
    sizes = np.bincount(groups)
    weights = (sizes > 1) / np.maximum(sizes - 1, 1)  # a group counts in proportion to its rows
    sums, squares, fourth_powers = (np.bincount(groups, residuals**power) for power in (1, 2, 4))
    products = weights @ (sums**2 - squares)
    variance = 2 * weights**2 @ (squares**2 - fourth_powers)
    if not products > _MIN_Z * np.sqrt(np.maximum(variance, 0)) > 0:
        return 0.0
    return float(products / squares[sizes > 1].sum())


def _compute_detrended_icc(groups: IndexArray, x: FloatArray) -> float:
    """Return the intraclass correlation of `x` about its trend, or 0 if it may be chance.

    Second differences of the group means remove what merely varies smoothly with an amount or a
    day. Both arrays have shape (n_rows,).
    """
    # The F test alone rejects too often for a rare indicator in small groups.
    if not np.ptp(x) or not _compute_significant_icc(groups, x - x.mean()):
        return 0.0
    sizes = np.bincount(groups)
    means = np.bincount(groups, x) / sizes
    within_df = len(x) - len(sizes)
    within_variance = np.square(x - means[groups]).sum() / within_df
    noise_factors = np.convolve(1 / sizes, [1, 4, 1], "valid")
    mean_square = np.mean(np.diff(means, 2) ** 2 / noise_factors)
    between_df = len(noise_factors) / 2  # neighboring differences overlap
    f_statistic = mean_square / max(within_variance, 1e-12 * x.var())
    if fdtrc(between_df, within_df, f_statistic) > _ALPHA:
        return 0.0
    between_variance = (mean_square - within_variance) / (6 * np.mean(1 / noise_factors))
    return float(min(between_variance / x.var(), 1))


def _stack_predictors(dataset: Dataset, excluded: str) -> FloatArray:
    """Stack the ranks of numeric predictors and the indicators of frequent factor levels.

    The result has shape (n_features, n_rows), and omits the predictor named `excluded`.
    """
    features = [
        pd.Series(values).rank(pct=True).fillna(0.5).to_numpy()
        for name, values in zip(dataset.schema.numeric, dataset.numeric_values, strict=True)
        if name != excluded
    ]
    for name, codes in zip(dataset.schema.levels, dataset.category_codes, strict=True):
        counts = np.bincount(codes + 1)
        frequent_codes = np.flatnonzero(counts > len(codes) / (2 * _MIN_DISTINCT)) - 1
        features += [codes == code for code in frequent_codes if name != excluded]
    return np.array(features, dtype=float).reshape(-1, len(dataset))


@limit_blas_threads()
def _compute_residuals(predictors: FloatArray, y: BoolArray, groups: IndexArray) -> FloatArray:
    """Return the residuals of a cubic logit that is fitted to the other groups.

    `predictors` has shape (n_predictors, n_rows). A fit to a row's own group would absorb the
    group's outcome when there are few groups.
    """
    center, scale = compute_center_and_scale(predictors)
    linear = (predictors - center) / scale
    continuous = linear[[len(np.unique(x)) > 2 for x in linear]]
    z = add_intercept(np.vstack([linear, continuous**2, continuous**3]))
    likelihood = BinomialLikelihood(z, y.astype(float))
    residuals = np.empty(len(y))
    beta: FloatArray = np.zeros(len(z))
    for fold in range(5):
        is_held_out = groups % 5 == fold
        penalized = RidgeLikelihood(likelihood.take(~is_held_out), np.ones(len(z)))
        beta = maximize_likelihood(penalized, beta, 1e-4).beta
        residuals[is_held_out] = y[is_held_out] - expit(beta @ z[:, is_held_out])
    return residuals - residuals.mean()


def _is_row_number(values: Column) -> bool:
    """Return whether a column holds distinct integers that nearly fill their range."""
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "iuf" or len(values) < 2:
        return False
    if not np.isfinite(values[:100]).all() or (values[:100] % 1).any():
        return False
    return bool(np.ptp(values) < 2 * len(values) and pd.Index(values).is_unique)


def _is_measurement(values: Column) -> bool:
    """Return whether a column is numeric, with no value so common that it could encode a class."""
    if values.dtype.kind not in "iuf":
        return False
    return bool(np.bincount(pd.factorize(values)[0] + 1).max() <= len(values) / _MIN_DISTINCT)


def _compute_duplicate_rates(values: Column, y: BoolArray) -> FloatArray:
    """Return each class's fraction of rows that repeat another's value, or 0 if it is small."""
    rates = np.zeros(2)
    for label in 0, 1:
        sorted_values = np.sort(values[y == label])
        rates[label] = 1 - (np.count_nonzero(np.diff(sorted_values) > 0) + 1) / len(sorted_values)
    return np.where(rates < _MIN_DUPLICATE_RATE, 0, rates)


def _detect_duplicates(encoded: list[IndexArray], patterns: IndexArray, y: BoolArray) -> str | None:
    """Test whether equal rows have the same class far more often than similar rows do.

    Ties by chance span both classes about as often as neighboring rows differ in class. Copies
    never do. `encoded` holds the columns' codes, and `patterns` those of whole rows.
    """
    counts = np.array(
        [np.bincount(patterns[y == label], minlength=patterns.max() + 1) for label in (0, 1)]
    )
    _, first_rows = np.unique(patterns, return_index=True)
    # Sort by the coarsest column first, so that neighbors differ only in the finest.
    keys = sorted(encoded, key=np.max, reverse=True)
    counts = counts[:, np.lexsort([codes[first_rows] for codes in keys])]
    for label in np.flatnonzero(_compute_duplicate_rates(patterns, y)):
        has_other_class = counts[1 - label] > 0
        repeated = np.flatnonzero((counts[label] > 0) & (counts.sum(axis=0) > 1))
        if len(repeated) < _MIN_DISTINCT:
            continue
        neighbors = np.r_[repeated - 1, repeated + 1] % counts.shape[1]
        expected_rate = has_other_class[neighbors].mean()
        mixed_count = np.count_nonzero(has_other_class[repeated])
        is_significant = bdtr(mixed_count, len(repeated), expected_rate) < _ALPHA
        if is_significant and mixed_count < _MAX_MIXED_RATIO * expected_rate * len(repeated):
            return (
                f"one class has only {np.count_nonzero(counts[label]):,} distinct rows among its "
                f"{counts[label].sum():,}, and {mixed_count:,} of them occur in the other class"
            )
    return None


def check_sampling_weights(
    weights: FloatArray, y: BoolArray, columns: Iterable[Column], advice: str
) -> None:
    """Raise if `weights` appear to be the counts of a contingency table.

    Such a table has integer weights, one row for each pattern of `columns` and class, and both
    classes for most patterns.
    """
    if (weights % 1).any() or weights.max() <= 1:
        return
    patterns = np.zeros(len(y), np.intp)
    for values in columns:
        codes = pd.factorize(values)[0] + 1
        patterns = pd.factorize(patterns * (codes.max() + 1) + codes)[0]
    has_unique_cells = np.bincount(2 * patterns + y).max() == 1
    if has_unique_cells and (np.bincount(patterns)[patterns] == 2).mean() > 0.5:
        raise ValueError(
            f"weights look like counts: they are integers up to {weights.max():,.0f}, with one row "
            f"for each cell of a table. Sampling weights would treat them as {len(y):,} "
            f"observations. {advice}"
        )
