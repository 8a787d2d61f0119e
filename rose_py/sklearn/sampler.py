"""`ROSESampler`: ROSE on X and y, which pair by position and keep their container types."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags

from rose_py._data.frames import (
    find_index_columns,
    get_column_positions,
    is_frame,
    is_indexed,
    mark_resampled,
    read_columns,
    read_vector,
    select_columns,
    take_array_like_rows,
    take_rows,
)
from rose_py._data.model_frame import (
    Carry,
    NaAction,
    build_model_frame,
    resolve_carried_columns,
    resolve_subset,
)
from rose_py._formula.terms import Formula
from rose_py._sampling.api import draw_rose, get_source_indices
from rose_py._sampling.normal_kernel import Bounds
from rose_py._sampling.resampler import HasRoseOptions, KernelName, RoseOptions, SmoothedSample
from rose_py._utils.checks import import_optional
from rose_py._utils.columns import is_factor_in_r
from rose_py._utils.threads import BATCH_SIZE, generate_batches, map_threads
from rose_py._utils.typing import Column, Frame, IndexArray, Label, SklearnObject, Vector
from rose_py.sklearn.base import VersionedEstimator
from rose_py.stream import RStream, Seed, as_stream

if TYPE_CHECKING:
    from scipy.sparse import sparray

Matrix: TypeAlias = "Frame | np.ndarray | sparray"
_MIN_DENSITY = 0.05  # a sparser column is copied, since smoothing would make it dense


def resample_xy(
    X: Matrix,
    y: Vector,
    options: RoseOptions,
    stream: RStream,
    subset: Vector | None,
    na_action: NaAction,
    carry: Carry,
) -> tuple[Matrix, Vector, IndexArray, dict[Label, int]]:
    """Return the resampled X and y, each row's source index, and the row count of each class."""
    labels = read_vector("y", y)
    row_count, column_count = X.shape
    if row_count != len(labels):
        raise ValueError(f"X has {row_count:,} rows, but y has {len(labels):,}.")
    names = get_column_positions(X, "X") if is_frame(X) else list(map(str, range(column_count)))
    columns = _read_smoothable_columns(X)
    carried = resolve_carried_columns(carry, names)
    if hasattr(X, "tocsr") and options.kernel_name == "rank":
        # A factor's sparsest indicators are copied, so its other indicators must be copied too.
        carried |= {name for name, values in columns.items() if len(np.unique(values)) <= 2}
    response = "y"
    while response in names:
        response += "_"
    formula = Formula.from_columns(response, (name for name in columns if name not in carried))
    selected = None if subset is None else resolve_subset(subset, None, row_count)
    model_frame = build_model_frame(formula, columns | {response: labels}, selected, na_action)
    smoothed = draw_rose(model_frame, options, stream, len(columns) + 1)
    source_indices = get_source_indices(model_frame, smoothed.indices)
    majority_label, minority_label = model_frame.classes.sort_majority_first(
        model_frame.classes.labels
    )
    class_sizes = {
        majority_label: len(smoothed.indices.majority),
        minority_label: len(smoothed.indices.minority),
    }
    X_resampled = _build_resampled_matrix(X, source_indices, smoothed)
    return X_resampled, take_array_like_rows(y, source_indices), source_indices, class_sizes


def as_matrix(X: Matrix) -> Matrix:
    """Return a frame unchanged, a sparse matrix as CSR, and anything else as an ndarray."""
    if is_frame(X):
        return X
    if nw.dependencies.is_polars_lazyframe(X):
        raise TypeError("X is a Polars LazyFrame. Collect it first.")
    if hasattr(X, "tocsr"):
        return X.tocsr()
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(X.mask, np.nan, X.data if X.dtype.kind in "iuf" else X.data.astype(object))
    array = np.asarray(X)
    if array.dtype.kind in "US" and not isinstance(X, np.ndarray):  # mixed numbers and strings
        array = np.array(X, dtype=object)
    if array.ndim != 2:
        raise ValueError(
            f"X must be 2-dimensional, but has shape {array.shape}. Reshape your data."
        )
    return array


def get_feature_names(X: Matrix) -> list[Label]:
    """Return a frame's column names unchanged, or an empty list for an array."""
    if isinstance(X, np.ndarray) or not is_frame(X):
        return []
    return list(X.columns if is_indexed(X) else get_column_positions(X, "X"))


def record_features(estimator: SklearnObject, X: Matrix) -> None:
    """Set `n_features_in_` and, if all the names are strings, `feature_names_in_`."""
    names = get_feature_names(X)
    estimator.__dict__.pop("feature_names_in_", None)
    if len(X.shape) == 2:
        estimator.n_features_in_ = X.shape[1]
    if names and all(isinstance(name, str) for name in names):
        estimator.feature_names_in_ = np.array(names, dtype=object)


def reorder_columns(X: Matrix, names: np.ndarray | None) -> Matrix:
    """Put a frame's columns in the order of `names`, if it has exactly those."""
    if names is None or isinstance(X, np.ndarray):
        return X
    feature_names = get_feature_names(X)
    if feature_names == names.tolist() or set(feature_names) != set(names):
        return X
    return nw.from_native(X)[:, names.tolist()].to_native()


def find_text_columns(X: Matrix) -> list[str]:
    """Return the names of the text and categorical columns."""
    if not is_frame(X) and (X.ndim == 1 or X.dtype.kind not in "OUS"):
        return ["0"] if X.ndim == 1 else []
    columns = _read_smoothable_columns(X)
    return [name for name, values in columns.items() if is_factor_in_r(values)]


def _read_smoothable_columns(X: Matrix) -> dict[str, Column]:
    """Return the columns that may be smoothed, each contiguous."""
    if is_frame(X):
        names = get_column_positions(X)
        return read_columns(X, names.keys() - find_index_columns(X, names))
    if not isinstance(X, np.ndarray):
        stored_counts = np.bincount(X.indices, minlength=X.shape[1])
        dense_indices = np.flatnonzero(stored_counts >= _MIN_DENSITY * X.shape[0])
        dense_columns = X[:, dense_indices].T.toarray(order="C")
        return dict(zip(map(str, dense_indices), dense_columns, strict=True))
    transposed = X.T
    if not X.flags.f_contiguous:  # batches fit in the CPU cache, so transposing them is faster
        transposed = np.empty(X.shape[::-1], X.dtype)
        batches = generate_batches(len(X), max(BATCH_SIZE // X.shape[1], 256))
        map_threads(lambda batch: np.copyto(transposed[:, batch], X[batch].T), batches, X.size)
    return {str(j): column for j, column in enumerate(transposed)}


def _build_resampled_matrix(X: Matrix, row_indices: IndexArray, smoothed: SmoothedSample) -> Matrix:
    """Return `X[row_indices]`, of shape (n_sample_rows, n_features), with the smoothed values."""
    smoothed_columns = smoothed.resampler.to_named_columns(smoothed.values)
    if is_frame(X):
        frame = take_rows(select_columns(X, get_column_positions(X)), row_indices, smoothed_columns)
        mark_resampled(frame, "rose")
        return frame
    smoothed_indices = list(map(int, smoothed_columns))
    copied_indices = np.delete(np.arange(X.shape[1]), smoothed_indices)
    if isinstance(smoothed.values, np.ndarray) and not smoothed.resampler.rounded_columns:
        smoothed_values = np.asarray(smoothed.values)
    else:
        smoothed_values = np.asarray(list(smoothed_columns.values()))
    smoothed_values = smoothed_values.reshape(len(smoothed_columns), len(row_indices)).T
    if not isinstance(X, np.ndarray):
        from scipy import sparse

        blocks = [X[:, copied_indices][row_indices], type(X)(smoothed_values)]
        column_order = np.r_[copied_indices, smoothed_indices].argsort()
        return sparse.hstack(blocks, format="csr")[:, column_order]
    if not len(copied_indices):
        return smoothed_values
    copied_values = X[:, copied_indices].take(row_indices, axis=0)
    dtype = copied_values.dtype
    if smoothed_columns:
        dtype = np.result_type(copied_values, smoothed_values)
    # A float can't represent a large integer id exactly, so use objects instead.
    is_integer = copied_values.dtype.kind in "iu"
    if is_integer and np.abs(copied_values).max(initial=0) > 2**53 and dtype != copied_values.dtype:
        dtype = np.dtype(object)
    out = np.empty((len(row_indices), X.shape[1]), dtype)
    out[:, copied_indices] = copied_values
    out[:, smoothed_indices] = smoothed_values
    return out


class ROSESampler(HasRoseOptions, OneToOneFeatureMixin, VersionedEstimator):
    """`ROSE` as a sampler for imbalanced-learn's `Pipeline`, with the same rows for the same seed.

    Parameters
    ----------
    N, p, hmult_majo, hmult_mino, subset, na_action, carry, bounds, round_integers, kernel
        As in `ROSE`, but by default missing values are kept and the kernel is "rank". An array's
        columns are named 0, 1, 2 and so on, and those in `carry` are copied without noise.
    random_state : int, RStream, Generator or RandomState, optional
        `ROSE`'s seed.

    Attributes
    ----------
    sample_indices_ : ndarray
        The index of each sampled row's source row in the last X.
    sampling_strategy_ : dict
        The number of rows of each class in the last sample.

    Examples
    --------
    >>> from rose_py.datasets import make_hacide
    >>> data = make_hacide(seed=1)
    >>> X, y = ROSESampler(random_state=1).fit_resample(data[["x1", "x2"]], data["cls"])
    >>> y.value_counts().to_dict()
    {0: 980, 1: 980}
    """

    _sampling_type = "bypass"  # tells imbalanced-learn that there is no sampling_strategy

    def __init__(
        self,
        *,
        N: int | None = None,
        p: float = 0.5,
        hmult_majo: float = 1.0,
        hmult_mino: float = 1.0,
        subset: Vector | None = None,
        na_action: NaAction = "keep",
        carry: Carry = (),
        bounds: Bounds = None,
        round_integers: bool = False,
        kernel: KernelName = "rank",
        random_state: Seed = None,
    ) -> None:
        self.N = N
        self.p = p
        self.hmult_majo = hmult_majo
        self.hmult_mino = hmult_mino
        self.subset = subset
        self.na_action = na_action
        self.carry = carry
        self.bounds = bounds
        self.round_integers = round_integers
        self.kernel = kernel
        self.random_state = random_state

    def fit(self, X: Matrix, y: Vector) -> Self:
        """Check X and y by drawing a sample."""
        self.fit_resample(X, y)
        return self

    def fit_resample(self, X: Matrix, y: Vector) -> tuple[Matrix, Vector]:
        """Return a ROSE sample of X and y, each in its original container type."""
        options = self.get_rose_options()
        matrix = as_matrix(X)
        stream = as_stream(self.random_state)
        X_resampled, y_resampled, self.sample_indices_, self.sampling_strategy_ = resample_xy(
            matrix, y, options, stream, self.subset, self.na_action, self.carry
        )
        record_features(self, matrix)
        return (
            X_resampled.tolist() if isinstance(X, list) else X_resampled,
            np.asarray(y_resampled).tolist() if isinstance(y, list) else y_resampled,
        )

    def __sklearn_tags__(self) -> Tags:
        over_sampling = import_optional("imblearn.over_sampling", "sklearn")
        tags = over_sampling.RandomOverSampler().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
