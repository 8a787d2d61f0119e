"""Linear algebra on design matrices, dense or sparse, of shape (n_columns, n_rows)."""

import numpy as np
from scipy.linalg.lapack import dpotrf
from scipy.sparse import csc_array, vstack

from rose_py._utils.threads import generate_batches
from rose_py._utils.typing import FloatArray, IndexArray, Matrix

# As in R's glm: the minimum fraction of a column's norm that is orthogonal to earlier columns.
COLLINEARITY_TOLERANCE = 1e-11
_CHOLESKY_TOLERANCE = 1e-4  # below this fraction, a cross-product loses too many digits


def to_dense(z: Matrix) -> FloatArray:
    """Return `z` as a NumPy array."""
    return z if isinstance(z, np.ndarray) else z.toarray()


def compute_center(x: Matrix) -> FloatArray:
    """Return the column means, of shape (n_columns, 1), but 0 for a column that is sparse."""
    column_count, row_count = x.shape
    means = x.sum(axis=1) / row_count
    if not isinstance(x, np.ndarray):
        means[np.bincount(x.indices, minlength=column_count) < row_count] = 0
    return means[:, None]


def add_intercept(x: Matrix, center: FloatArray | float = 0.0) -> Matrix:
    """Return a row of ones stacked on `x - center`. Centering avoids cancellation error.

    `x` has shape (n_columns, n_rows), and the result (n_columns + 1, n_rows). If `x` is sparse,
    `center` must come from `compute_center`.
    """
    if not isinstance(x, np.ndarray):
        z = vstack([csc_array(np.ones((1, x.shape[1]))), x], format="csc")
        z.data -= np.append(0, center)[z.indices]
        return z
    z = np.empty((len(x) + 1, x.shape[1]))
    z[0] = 1
    np.subtract(x, center, out=z[1:])
    return z


def scale_rows(z: Matrix, factors: FloatArray) -> Matrix:
    """Multiply each data row by its entry of `factors`, which has shape (n_rows,)."""
    if isinstance(z, np.ndarray):
        return z * factors
    return csc_array((z.data * factors.repeat(np.diff(z.indptr)), z.indices, z.indptr), z.shape)


def compute_range(z: Matrix) -> tuple[FloatArray, FloatArray]:
    """Return each column's minimum and maximum, both of shape (n_columns,)."""
    return to_dense(z.min(axis=1)).ravel(), to_dense(z.max(axis=1)).ravel()


def compute_moments(z: Matrix, weights: FloatArray | None = None) -> tuple[FloatArray, FloatArray]:
    """Return each column's weighted mean and variance, both of shape (n_columns,)."""
    weights = np.ones(z.shape[1]) if weights is None else weights
    weights = weights / weights.sum()
    means = z @ weights
    if isinstance(z, np.ndarray):
        deviations = z - means[:, None]
        return means, np.square(deviations, out=deviations) @ weights
    return means, np.maximum(z.power(2) @ weights - means**2, 0)


def compute_center_and_scale(x: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each column's mean and standard deviation. A constant column has a scale of 1.

    `x` has shape (n_columns, n_rows), and both results (n_columns, 1).
    """
    shifted = x - x[:, :1]
    scale = shifted.std(axis=1, keepdims=True)
    return x[:, :1] + shifted.mean(axis=1, keepdims=True), np.where(scale > 0, scale, 1)


def compute_linear_predictor(coefficients: FloatArray, z: Matrix) -> FloatArray:
    """Return `coefficients @ z`. Unlike BLAS, einsum gives identical rows identical values."""
    if isinstance(z, np.ndarray):
        return np.einsum("j,jn->n", coefficients, z)
    return coefficients @ z


def compute_cholesky_factor(cross_product: FloatArray) -> FloatArray | None:
    """Return the triangular R with R'R = `cross_product`, or None if it is nearly singular."""
    factor, info = dpotrf(cross_product)
    if info:
        return None
    relative_pivots = factor.diagonal() ** 2 / cross_product.diagonal()
    return None if relative_pivots.min(initial=1) < _CHOLESKY_TOLERANCE**2 else factor


def compute_qr_factor(z: Matrix) -> FloatArray:
    """Return the triangular R with R'R = zz', by QR: slower than Cholesky, but more accurate."""
    column_count, row_count = z.shape
    factor: FloatArray = np.zeros((column_count, column_count))
    if isinstance(z, np.ndarray):
        factor[: min(z.shape)] = np.linalg.qr(z.T, mode="r")
        return factor
    for batch in generate_batches(row_count, 10 * column_count):  # only one is dense at a time
        factor = compute_qr_factor(np.hstack([factor.T, z[:, batch].toarray()]))
    return factor


def find_independent_columns(factor: FloatArray, norms: FloatArray) -> IndexArray:
    """Return the indices of the columns that are linearly independent of earlier ones.

    `factor` is the square triangular factor of the columns. `norms`, of shape (n_columns,), holds
    their norms before centering.
    """
    basis = np.zeros((len(factor), 0))
    independent_indices = []
    for index, residual in enumerate(factor.T):
        for _ in range(2):  # Gram-Schmidt needs reorthogonalization to be accurate
            residual = residual - basis @ (residual @ basis)
        if (norm := np.linalg.norm(residual)) > COLLINEARITY_TOLERANCE * norms[index]:
            basis = np.column_stack([basis, residual / norm])
            independent_indices.append(index)
    return np.array(independent_indices, dtype=np.intp)
