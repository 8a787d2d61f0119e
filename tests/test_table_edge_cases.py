"""Edge cases of input tables, for every function that takes a table."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.ensemble import RandomForestClassifier

import rose_py as rp
from tests.support import (
    CLASSIFIER,
    EVALUATORS,
    MODELS,
    ROSE_SAMPLERS,
    SAMPLERS,
    make_factor_table,
    make_table,
    make_tiny_table,
    parametrize_calls,
    to_floats,
)
from validation.tables import make_shifted_normals

RESPONSE_ENCODERS = {
    "bool": lambda y: y.astype(bool),
    "nullable bool": lambda y: y.astype("boolean"),
    "float": lambda y: y.astype(float),
    "signs": lambda y: 2 * y - 1,
    "words": lambda y: y.map({0: "no", 1: "Yes"}),
    "digits as text": lambda y: y.astype(str),
    "category": lambda y: y.astype("category"),
    "ordered": lambda y: pd.Categorical.from_codes(1 - y, ["yes", "no"], True),
}
NUMERIC_CONVERTERS = {
    "Int64": lambda a: a.astype("Int64"),
    "uint8": lambda a: a.astype("uint8"),
    "float32": lambda a: a.astype("float32"),
    "Arrow": lambda a: a.astype("int64[pyarrow]"),
    "objects": lambda a: a.astype(object),
    "Decimals": lambda a: a.map(Decimal),
}
UNUSUAL_NAMES = [
    "loan amt",
    "debt/income",
    "x.1",
    "class",
    "C",
    "Q",
    "größe",
    'it\'s "x"',
    0,
    "a`b",
    ".",
]


@parametrize_calls(SAMPLERS)
def test_sample_is_unchanged_when_minority_label_sorts_first(call):
    data = make_tiny_table()
    labeled = data.assign(y=pd.Categorical.from_codes(1 - data["y"], ["bad", "good"]))
    plain = call("y ~ .", data)
    sample = call("y ~ .", labeled)
    assert_array_equal(to_floats(sample), to_floats(plain))
    assert_array_equal(sample["y"] == "bad", plain["y"] == 1)
    assert sample["y"].cat.categories.tolist() == ["bad", "good"]


@parametrize_calls(MODELS)
def test_model_is_unchanged_when_positive_label_sorts_first(call):
    labeled = make_table().assign(
        y=lambda d: pd.Categorical.from_codes(1 - d["y"], ["bad", "good"])
    )
    assert_allclose(call("y ~ .", labeled, positive="bad"), call("y ~ .", make_table()))


@parametrize_calls(SAMPLERS, MODELS)
@pytest.mark.parametrize("encode", RESPONSE_ENCODERS.values(), ids=RESPONSE_ENCODERS)
def test_result_is_independent_of_response_encoding(call, encode):
    encoded = make_table().assign(y=lambda data: encode(data["y"]))
    assert_allclose(to_floats(call("y ~ .", encoded)), to_floats(call("y ~ .", make_table())))


@parametrize_calls(SAMPLERS)
def test_booleans_categories_and_dates_are_copied_unchanged(call):
    n = 3000
    data = make_table(n, 600).assign(
        flag=np.arange(n) % 100 < 34,
        grade=pd.Categorical(np.resize([3, 1, 2], n), [3, 2, 1, 9], ordered=True),
        day=pd.date_range("2020-01-01", periods=n, tz="Europe/Rome"),
        wait=pd.to_timedelta(np.arange(n), "h"),
        word=pd.array(np.resize(["p", "q"], n), "string"),
    )
    copied = ["y", "flag", "grade", "day", "wait", "word"]
    sample = call("y ~ .", data)[copied].reset_index(drop=True)
    row_indices = pd.Index(data["day"]).get_indexer(sample["day"])
    assert_frame_equal(sample, data[copied].take(row_indices).reset_index(drop=True))
    assert sample["flag"].mean() == pytest.approx(0.34, abs=0.05)


@parametrize_calls(MODELS)
@pytest.mark.parametrize("pattern", ["%Y-%m-%d", "%d/%m/%Y", "%d-%b-%y", "%Y-%m-%dT%H:%M"])
def test_models_raise_for_dates_as_text(call, pattern):
    data = make_table().assign(day=pd.to_datetime(np.arange(200) % 2, unit="D").strftime(pattern))
    with pytest.raises(ValueError, match=r"'day' holds dates as text.*factor\(day\)"):
        call("y ~ .", data)
    assert np.isfinite(call("y ~ factor(day)", data)).all()


@parametrize_calls(MODELS, exclude=["ROSE_eval", "compare"])  # ROSE smooths numbers, but not dates
@pytest.mark.parametrize("convert", [lambda days: days, lambda days: days.date], ids=["M8", "date"])
def test_models_read_booleans_and_dates_as_numbers(call, convert):
    days = np.arange(200) % 17
    flag = np.arange(200) % 3 == 0
    typed = make_table().assign(day=convert(pd.to_datetime(days, unit="D")), flag=flag)
    plain = make_table().assign(day=days, flag=pd.Categorical(flag * 1))
    assert_allclose(call("y ~ .", typed), call("y ~ .", plain), rtol=1e-7)


@parametrize_calls(SAMPLERS, MODELS, CLASSIFIER)
@pytest.mark.parametrize("convert", NUMERIC_CONVERTERS.values(), ids=NUMERIC_CONVERTERS)
def test_every_numeric_dtype_matches_float64(call, convert):
    converted = make_table().assign(a=convert(make_table()["a"]))
    floats = make_table().astype({"a": float})
    assert_allclose(
        to_floats(call("y ~ .", converted)), to_floats(call("y ~ .", floats)), rtol=1e-12
    )


@parametrize_calls(ROSE_SAMPLERS, MODELS, CLASSIFIER)
@pytest.mark.parametrize("invalid_value", ["1,5", "1 200", "?", "12%", "n/a"])
@pytest.mark.parametrize("value_type", [str, int])
def test_numbers_as_text_raise(call, invalid_value, value_type):
    data = make_table()
    data["a"] = pd.Series([invalid_value, *map(value_type, data["a"][1:])], dtype=object)
    with pytest.raises(ValueError, match=r"'a' holds numbers as text.*Convert.*factor\(a\)") as e:
        call("y ~ .", data)
    assert invalid_value in str(e.value) or call is SAMPLERS["dask.ROSE"]


@parametrize_calls(SAMPLERS, MODELS)
@pytest.mark.parametrize("labels", [["yes", "Yes", "no "], ["no", "no "], [1, "1", 0]])
def test_labels_differing_in_case_or_whitespace_raise(call, labels):
    data = make_table().assign(y=np.resize(np.array(labels, object), 200))
    with pytest.raises(ValueError, match="letter case, spaces") as error:
        call("y ~ .", data)
    assert all(repr(label) in str(error.value) for label in labels)


@parametrize_calls(SAMPLERS, MODELS)
@pytest.mark.parametrize("labels", [[0], [0, 1, 2]])
def test_nonbinary_response_raises(call, labels):
    with pytest.raises(ValueError, match="must have two classes"):
        call("y ~ .", make_table().assign(y=np.resize(labels, 200)))


@parametrize_calls(SAMPLERS, MODELS)
def test_empty_table_raises(call):
    with pytest.raises(ValueError, match="has no labels"):
        call("y ~ .", make_table().iloc[:0])


@parametrize_calls(SAMPLERS, MODELS, exclude=["evaluate", "compare", "ratio_study"])
def test_dropped_rows_are_counted_by_class(call):
    data = make_table()
    data.loc[data.index[data["y"] == 1][:2], "b"] = np.nan
    with pytest.warns(UserWarning, match="'b': 0 of 160 in class 0, 2 of 40 in class 1"):
        result = to_floats(call("y ~ .", data))
    assert np.isfinite(result).all()


@parametrize_calls(SAMPLERS)
def test_na_action_keep_drops_only_missing_responses(call):
    data = make_tiny_table().astype(float)
    data.loc[[18, 19], "b"] = data.loc[0, "y"] = np.nan
    with pytest.warns(UserWarning, match="1 with no response"):
        sample = call("y ~ .", data, na_action="keep")
    assert sample["b"].isna().any()
    assert sample[["y", "a"]].notna().all(axis=None)
    with pytest.raises(ValueError, match="rows have missing values"):
        call("y ~ .", data, na_action="fail")


@parametrize_calls(SAMPLERS, MODELS, exclude=["evaluate", "compare", "ratio_study"])
def test_class_without_complete_rows_raises(call):
    with pytest.raises(ValueError, match="Every row of class 1 has a missing value, in 'b'"):
        call("y ~ .", make_table().assign(b=lambda data: data["b"].where(data["y"] == 0)))


@parametrize_calls(SAMPLERS)
def test_carried_columns_are_exact_copies(call):
    data = make_tiny_table().assign(id=2**60 + np.arange(20), weight=np.arange(20) / 7)
    sample = call("y ~ .", data, carry=["id", "weight"])
    source = data.take(sample["id"] - 2**60)
    assert_array_equal(sample["weight"], source["weight"])
    assert_array_equal(sample[["y", "id"]], source[["y", "id"]])
    assert_array_equal(to_floats(sample)[:, :2], to_floats(call("y ~ .", make_tiny_table())))


@parametrize_calls(SAMPLERS, MODELS, CLASSIFIER)
@pytest.mark.parametrize(
    "index",
    [
        np.random.RandomState(0).permutation(200),
        np.arange(200) // 3,
        pd.MultiIndex.from_product([["p", "q"], range(100)]),
    ],
    ids=["shuffled", "repeated", "two levels"],
)
def test_result_is_independent_of_index(call, index):
    expected = to_floats(call("y ~ .", make_table()))
    assert_array_equal(to_floats(call("y ~ .", make_table().set_axis(index))), expected)


@parametrize_calls(EVALUATORS)
def test_level_absent_from_training_fold_is_predicted(call):
    levels = pd.Categorical(["once", *np.resize(["u", "v"], 199)], ["unused", "once", "u", "v"])
    assert np.isfinite(call("y ~ .", make_table().assign(g=levels))).all()


@parametrize_calls(SAMPLERS, MODELS)
def test_dot_formula_accepts_any_column_name(call):
    data = make_table()
    extra = np.random.RandomState(1).normal(size=(200, len(UNUSUAL_NAMES)))
    named = pd.concat([data, pd.DataFrame(extra, columns=UNUSUAL_NAMES)], axis=1)
    plain = pd.concat([data, pd.DataFrame(extra).add_prefix("x")], axis=1)
    result = call("y ~ .", named)
    assert_array_equal(to_floats(result), to_floats(call("y ~ .", plain)))
    assert not isinstance(result, pd.DataFrame) or result.columns.equals(named.columns)


@parametrize_calls(SAMPLERS, MODELS)
@pytest.mark.parametrize("names", [["y", "a", "a"], ["y", 1, "1"]])
def test_duplicate_column_names_raise(call, names):
    with pytest.raises(ValueError, match="several columns named"):
        call("y ~ .", make_table().set_axis(names, axis=1))


@parametrize_calls(MODELS, exclude=["ROSE_eval", "compare"])
@pytest.mark.parametrize("dtype", ["int64", "uint8"])
def test_caret_on_integers_is_exponentiation(call, dtype):
    squared = make_table().assign(a=lambda data: data["a"] ** 2)
    assert_allclose(call("y ~ I(a^2)", make_table().astype({"a": dtype})), call("y ~ a", squared))


@parametrize_calls(EVALUATORS)
def test_collinear_and_constant_predictors_change_no_prediction(call):
    data = make_factor_table()
    padded = data.assign(one="only")
    assert_allclose(call("y ~ . + I(2 * b) + factor(g)", padded), call("y ~ .", data), atol=1e-9)


@parametrize_calls(MODELS)
def test_text_id_column_raises_with_column_name(call):
    data = make_table(50_000, 500).assign(id=[f"loan-{row}" for row in range(50_000)])
    with pytest.raises(ValueError, match="'id' has 50,000 levels"):
        call("y ~ .", data)


@parametrize_calls(ROSE_SAMPLERS, MODELS)
@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e200])
def test_infinite_predictor_raises_with_column_name(call, value):
    data = make_table()
    data.loc[7, "b"] = value
    with pytest.raises(ValueError, match=r"Column 'b' holds .* infinite"):
        call("y ~ .", data)


@parametrize_calls(ROSE_SAMPLERS, MODELS)
def test_large_column_offset_preserves_precision(call):
    data = make_table().assign(b=lambda data: (data["b"] + 1e9) - 1e9)
    actual = to_floats(call("y ~ .", data.assign(b=data["b"] + 1e9)))
    expected = to_floats(call("y ~ .", data))
    if call in ROSE_SAMPLERS.values():
        actual[:, 1] -= 1e9
    assert_allclose(actual[1:], expected[1:], atol=1e-6)  # the first is the GLM's intercept


@parametrize_calls(SAMPLERS, MODELS, CLASSIFIER)
def test_input_data_and_global_random_state_are_unmodified(call):
    data = make_table()
    state = np.random.get_state()[1].copy()
    result = call("y ~ .", data)
    if isinstance(result, pd.DataFrame):
        result.iloc[:, 2] = 0.0
    assert_frame_equal(data, make_table())
    assert not data.attrs
    assert_array_equal(np.random.get_state()[1], state)


def test_forest_auc_is_near_chance_on_noise():
    data = make_shifted_normals(600, 120, 5, 0, seed=0)
    forest = RandomForestClassifier(10)
    assert rp.ROSE_eval("y ~ .", data, forest, repeats=1, seed=1).estimate < 0.6
    data.loc[::7, "x0"] = np.nan
    remedies = ["over", "rose"]
    comparison = rp.compare("y ~ .", data, learners=forest, remedies=remedies, repeats=1, seed=1)
    assert comparison.results.groupby("remedy")["auc"].mean().max() < 0.6
    study = rp.ratio_study("y ~ .", data, learners=forest, ratios=[1], runs=5, seed=1)
    assert study.results["auc"].mean() < 0.6
