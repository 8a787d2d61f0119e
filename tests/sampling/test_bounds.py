import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rose_py as rp
from rose_py._sampling.normal_kernel import reflect_into_range
from tests.support import ROSE_SAMPLERS, make_table, make_tiny_table, parametrize_calls
from validation.tables import load_loans


def test_reflect_into_range_reflects_repeatedly():
    assert reflect_into_range(np.array([-1.0, 12, 23, -47]), 0, 10).tolist() == [1, 8, 3, 7]
    assert reflect_into_range(np.array([15.0]), 18, np.inf).tolist() == [21]
    assert reflect_into_range(np.array([15.0]), -np.inf, 10).tolist() == [5]
    assert reflect_into_range(np.array([15.0]), 3, 3).tolist() == [3]


@parametrize_calls(ROSE_SAMPLERS)
def test_bound_on_one_column_leaves_others_unchanged(call):
    unbounded = call("y ~ .", make_table())
    bounded = call("y ~ .", make_table(), bounds={"b": (-0.5, None)})
    assert_array_equal(bounded["a"], unbounded["a"])
    assert_array_equal(
        bounded["b"],
        np.where(unbounded["b"] < -0.5, -0.5 + (-0.5 - unbounded["b"]), unbounded["b"]),
    )


@parametrize_calls(ROSE_SAMPLERS)
@pytest.mark.parametrize("dtype", ["int64", "uint16", "Int32", "int64[pyarrow]"])
def test_round_integers_preserves_dtype(call, dtype):
    unbounded = call("y ~ .", make_table())
    data = make_table().astype({"a": dtype})
    rounded = call("y ~ .", data, round_integers=True)
    assert rounded["a"].dtype == dtype
    assert rounded["a"].tolist() == unbounded["a"].round().tolist()
    assert_array_equal(rounded["b"], unbounded["b"])


def test_round_integers_preserves_python_integers():
    sample = rp.ROSE("y ~ .", make_tiny_table().astype({"a": object}), round_integers=True, seed=1)
    assert set(map(type, sample.data["a"])) == {int}


def test_unsigned_column_does_not_wrap():
    sample = rp.ROSE(
        "y ~ .", make_tiny_table().astype({"a": "uint8"}), N=2000, round_integers=True, seed=1
    )
    assert sample.data["a"].max() < 40


@pytest.mark.filterwarnings("ignore:ROSE's noise gives")
def test_observed_bounds_keep_loans_in_range():
    data = load_loans()
    control = {"bounds": "observed", "round_integers": True}
    sample = rp.ROSE("Class ~ .", data, seed=1, **control).data
    assert sample.dtypes.equals(data.dtypes)
    for name, column in data.select_dtypes("number").items():
        assert sample[name].between(column.min(), column.max()).all()
    formula = "Class ~ log(funded_amnt) + log(int_rate)"
    assert rp.ROSE_eval(formula, data, control_rose=control, repeats=1, seed=1).estimate > 0.7


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ("range", 'must be "observed" or a dict'),
        ({"y": (0, 1)}, "only the numeric predictors"),
        ({"a": 18}, r"must be \(low, high\)"),
        ({"a": (5, 1)}, "upper bound of 'a'"),
        ({"a": (1.2, 1.8)}, "no possible value"),
    ],
)
def test_invalid_bounds_raise(bounds, message):
    with pytest.raises(ValueError, match=message):
        rp.ROSE("y ~ .", make_tiny_table(), bounds=bounds, round_integers=True)
