"""Type aliases that several modules use."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csc_array

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

FloatArray: TypeAlias = NDArray[np.floating]
IndexArray: TypeAlias = NDArray[np.intp]
BoolArray: TypeAlias = NDArray[np.bool_]
Matrix: TypeAlias = FloatArray | csc_array  # of shape (n_columns, n_rows)
Label: TypeAlias = Hashable  # a class of the response, or a level of a factor
Column: TypeAlias = np.ndarray | pd.api.extensions.ExtensionArray
Frame: TypeAlias = Union[pd.DataFrame, "pl.DataFrame", "pa.Table"]
Vector: TypeAlias = Union[ArrayLike, pd.Series, "pl.Series", "pa.Array"]
SklearnObject: TypeAlias = Any  # an estimator, sampler or splitter: scikit-learn ships no types
