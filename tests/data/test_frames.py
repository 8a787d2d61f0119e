import copy
import pickle
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import rose_py as rp
from tests.support import MODELS, SAMPLERS, make_factor_table, make_table, parametrize_calls

parametrize_frame_types = pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])


@parametrize_frame_types
@parametrize_calls(SAMPLERS, exclude=["ROSESampler", "dask.ROSE", "dask.ovun_sample"])
def test_samplers_preserve_frame_type(call, convert):
    data = make_factor_table().assign(
        y=lambda d: d["y"].map({0: "good", 1: "bad"}),
        level=pd.Categorical(np.resize(["q", "p"], 200)),
        day=pd.date_range("2020-01-01", periods=200),
        flag=lambda d: d["a"] > 100,
    )
    frame = convert(data)
    sample = call("y ~ .", frame)
    assert type(sample) is type(frame)
    assert all(sample[name][0] is not None for name in data)
    expected = convert(call("y ~ .", data))
    assert sample.equals(expected)


@parametrize_frame_types
@parametrize_calls(MODELS)
def test_models_match_pandas_results(call, convert):
    data = make_factor_table().astype({"g": "category"})
    assert_allclose(call("y ~ .", convert(data)), call("y ~ .", data))


@parametrize_frame_types
def test_nulls_stay_null_and_integers_keep_their_type(convert):
    data = make_table().astype({"a": "Int16"})
    data.loc[::9, ["a", "b"]] = None
    options = {"na_action": "keep", "round_integers": True, "seed": 1}
    sample = rp.ROSE("y ~ .", convert(data), **options)
    expected = rp.ROSE("y ~ .", data, **options)
    assert sample.data.equals(convert(expected.data))
    assert sample.summary() == expected.summary()


@pytest.mark.parametrize(
    ("dtype", "first"), [(pl.Categorical, "u"), (pl.Enum(["w", "u", "v"]), "w")]
)
def test_polars_enum_keeps_level_order_and_categorical_is_sorted(dtype, first):
    data = pl.from_pandas(make_factor_table()[::-1]).cast({"g": dtype})
    names = rp.case_control_logit("y ~ g", data, prevalence=0.1).params.index
    assert set(names[1:]) == {f"g[T.{level}]" for level in "uvw" if level != first}


def test_arrow_decimals_are_numbers():
    data = make_table()
    decimals = pa.Table.from_pandas(data.assign(a=data["a"].map(Decimal)))
    assert_frame_equal(
        rp.ROSE("y ~ .", decimals, seed=1).data.to_pandas(), rp.ROSE("y ~ .", data, seed=1).data
    )


@parametrize_frame_types
def test_resampled_rows_are_detected_in_every_frame_type(convert):
    sample = rp.ROSE("y ~ .", convert(make_table()), seed=1)
    with pytest.raises(ValueError, match="withheld"):
        rp.case_control_logit("y ~ .", sample.data, prevalence=0.1).cov_params()


@pytest.mark.parametrize("data", [np.zeros((4, 2)), {"y": [0, 1]}, pl.LazyFrame({"y": [0, 1]})])
def test_unsupported_frame_type_raises(data):
    with pytest.raises(TypeError, match="must be a pandas or Polars DataFrame"):
        rp.ROSE("y ~ .", data)


@pytest.mark.filterwarnings("ignore:ROSE's noise gives")
def test_wide_sample_accepts_new_column_without_warning():
    data = pd.DataFrame(np.eye(150)).assign(y=np.arange(150) < 30)
    sample = rp.ROSE("y ~ .", data, seed=1).data
    sample["more"] = 1
    assert sample.shape == (150, 152)


@parametrize_frame_types
def test_r_compat_results_are_independent_of_frame_type(convert):
    data = make_table().assign(y=lambda d: d["y"].map({0: "good", 1: "bad"}))
    options = {"acc_measure": "recall", "r_compat": True, "seed": 1}
    assert (
        rp.ROSE_eval("y ~ .", convert(data), **options).acc
        == rp.ROSE_eval("y ~ .", data, **options).acc
    )


@parametrize_calls(MODELS, SAMPLERS, exclude=["ROSESampler", "dask.ROSE", "dask.ovun_sample"])
@pytest.mark.parametrize("name", [None, "id"])
def test_stored_pandas_index_is_excluded_from_predictors(call, name):
    data = make_table().sample(frac=1, random_state=0).rename_axis(name)
    actual = call("y ~ .", pa.Table.from_pandas(data))
    expected = call("y ~ .", data)
    assert_allclose(
        np.column_stack(actual.columns) if isinstance(actual, pa.Table) else actual, expected
    )


LEVEL_CODES = np.arange(200) % 3
EXTREME_DATES = [date(9999, 12, 31), date(2020, 1, 1), date(2021, 1, 1)]
UNUSUAL_COLUMNS = {
    "extreme date": lambda d: d.assign(t=np.array(EXTREME_DATES)[LEVEL_CODES]),
    "extreme date in Polars": lambda d: pl.from_pandas(d).with_columns(
        t=pl.Series(EXTREME_DATES)[LEVEL_CODES]
    ),
    "Int128": lambda d: pl.from_pandas(d).with_columns(t=pl.Series(LEVEL_CODES).cast(pl.Int128)),
    "string_view": lambda d: pa.table(d).append_column(
        "t", pa.array(["uvw"[k] for k in LEVEL_CODES], pa.string_view())
    ),
    "interval": lambda d: pa.table(d.assign(t=pd.interval_range(0, 3)[LEVEL_CODES])),
    "cut": lambda d: pa.table(d.assign(t=pd.cut(LEVEL_CODES, 3))),
    "period": lambda d: pa.table(
        d.assign(t=pd.period_range("2020", periods=3, freq="M")[LEVEL_CODES])
    ),
    "months": lambda d: pa.table(d).append_column(
        "t", pa.array([(k, 0, 0) for k in LEVEL_CODES.tolist()], pa.month_day_nano_interval())
    ),
}


@pytest.mark.parametrize("add_column", UNUSUAL_COLUMNS.values(), ids=UNUSUAL_COLUMNS)
def test_unusual_column_types_are_supported(add_column):
    data = add_column(make_table())
    assert rp.ROSE("y ~ .", data, seed=1).data.shape == (200, 4)
    assert rp.case_control_logit("y ~ .", data, prevalence=0.1).predict(data).notna().all()
    predictions = rp.case_control_logit("y ~ factor(t)", data, prevalence=0.1).predict()
    assert_allclose(
        predictions,
        rp.case_control_logit(
            "y ~ factor(t)", make_table().assign(t=LEVEL_CODES), prevalence=0.1
        ).predict(),
    )


@parametrize_calls(MODELS)
def test_unsupported_column_error_names_the_column(call):
    with pytest.raises(ValueError, match="'t' holds lists"):
        call("y ~ .", make_table().assign(t=[[k] for k in LEVEL_CODES]))
    with pytest.raises(ValueError, match="column '' has no name"):
        call("y ~ .", pl.from_pandas(make_table()).rename({"a": ""}))


@parametrize_frame_types
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copied_sample_stays_marked_as_resampled(convert, duplicate):
    sample = duplicate(rp.ROSE("y ~ .", convert(make_table()), seed=1))
    with pytest.raises(ValueError, match="Pass the original rows"):
        rp.ROSE_eval("y ~ .", sample.data)
