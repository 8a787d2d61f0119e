"""Less common containers and argument types."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import rose_py as rp
from tests.support import (
    MODELS,
    SAMPLERS,
    make_factor_table,
    make_table,
    parametrize_calls,
    to_floats,
)


@parametrize_calls(SAMPLERS, MODELS)
def test_sparse_columns_equal_dense_ones(call):
    data = make_table().assign(a=lambda frame: (frame["a"] > 103).astype(float))
    sparse = data.astype({"a": pd.SparseDtype(float, 0), "y": pd.SparseDtype(int, 0)})
    assert_allclose(to_floats(call("y ~ .", sparse)), to_floats(call("y ~ .", data)))


@parametrize_calls(SAMPLERS, MODELS, exclude=("ROSESampler", "dask.ROSE", "dask.ovun_sample"))
def test_lazy_frame_must_be_collected(call):
    with pytest.raises(TypeError, match="Collect it first"):
        call("y ~ .", pl.from_pandas(make_table()).lazy())


def test_estimators_and_models_raise_for_lazy_frame():
    lazy = pl.from_pandas(make_table()).lazy()
    with pytest.raises(TypeError, match="Collect it first"):
        rp.fit_model("y ~ .", make_table()).predict(lazy)
    with pytest.raises(TypeError, match="Collect it first"):
        rp.sklearn.ROSESampler().fit_resample(lazy, make_table()["y"])


def test_nulls_in_an_arrow_dictionary_are_missing_values():
    data = make_factor_table().assign(g=lambda frame: frame["g"].mask(frame.index % 9 == 1))
    encoded = pa.array(data["g"].tolist(), from_pandas=True).dictionary_encode("encode")
    arrow = pa.table(data[["y", "b"]]).append_column("g", encoded)
    expected = rp.fit_model("y ~ b + g", data).predict(data)
    assert_allclose(rp.fit_model("y ~ b + g", arrow).predict(arrow), expected)


def test_mlp_accepts_integer_valued_float_size():
    models = [
        rp.fit_model("y ~ b", make_table(), rp.learners.MLP(size), seed=1) for size in (2, 2.0)
    ]
    assert np.array_equal(*(model.predict(make_table()) for model in models))


def test_successes_rejects_a_negative_size():
    with pytest.raises(ValueError, match=r"size must be.*got -5"):
        rp.RStream(1).successes(-5, 0.7)


@pytest.mark.parametrize("bands", [["<30", "30-60", ">60"], ["< 50", ">= 50"], ["<5", ">5"]])
def test_band_labels_are_a_factor(bands):
    data = make_table().assign(band=lambda frame: np.resize(bands, len(frame)))
    assert len(rp.case_control_logit("y ~ band", data).params) == len(bands) - 1


def test_detection_limit_among_numbers_raises():
    data = make_table().assign(level=lambda frame: np.resize(["<0.5", "1.2", "3"], len(frame)))
    with pytest.raises(ValueError, match=r"numbers as text, such as '<0\.5'"):
        rp.case_control_logit("y ~ level", data)
