"""Edge cases of responses and predictions, for every metric function."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rose_py as rp
from tests.support import METRIC_FUNCTIONS, parametrize_calls
from tests.test_table_edge_cases import RESPONSE_ENCODERS
from validation.tables import make_scores

Y, P, _ = make_scores(60, 15, seed=0, shift=1, digits=2)
CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "column": lambda values: values[:, None],
    "nested list": lambda values: values[:, None].tolist(),
    "frame": pd.DataFrame,
    "index": pd.Index,
    "nullable": pd.array,
    "objects": lambda values: values.astype(object),
    "masked": np.ma.array,
    "Polars": pl.Series,
    "Polars frame": pl.DataFrame,
    "Arrow": lambda values: pa.chunked_array([values]),
    "Arrow array": pa.array,
}


@parametrize_calls(METRIC_FUNCTIONS)
@pytest.mark.parametrize("encode", RESPONSE_ENCODERS.values(), ids=RESPONSE_ENCODERS)
def test_metric_is_independent_of_response_encoding(call, encode):
    assert call(encode(pd.Series(Y)), P) == call(Y, P)


@parametrize_calls(METRIC_FUNCTIONS)
def test_minority_label_that_sorts_first_is_positive(call):
    assert call(pd.Categorical.from_codes(1 - Y, ["bad", "good"]), P) == call(Y, P)


@parametrize_calls(METRIC_FUNCTIONS)
@pytest.mark.parametrize("wrap", CONTAINERS.values(), ids=CONTAINERS)
def test_metric_is_independent_of_container_type(call, wrap):
    assert call(wrap(Y), wrap(P)) == call(Y, P)


@parametrize_calls(METRIC_FUNCTIONS)
def test_series_are_aligned_by_index(call):
    y, p = (pd.Series(values, range(100, 160)) for values in (Y, P))
    assert call(y, p[::-1]) == call(y, p[::-1].to_frame()) == call(Y, P)
    assert call(y.to_frame(), p[::-1]) == call(Y, P)
    for misaligned in p.set_axis(p.index + 1), p.set_axis(p.index // 2):
        with pytest.raises(ValueError, match=r"index of predicted\w* doesn't match"):
            call(y, misaligned)


@parametrize_calls(METRIC_FUNCTIONS)
def test_predicted_labels_are_compared_as_labels(call):
    predicted_positive = P > 0.6
    labels = np.array(["good", "bad"])
    expected = call(Y, predicted_positive * 1.0)
    assert (
        call(labels[Y], labels[predicted_positive * 1])
        == call(labels[Y], predicted_positive)
        == expected
    )
    assert call(5 - Y, 5 - predicted_positive) == expected
    with pytest.raises(ValueError, match="holds 'BAD', 'GOOD'"):
        call(labels[Y], np.char.upper(labels[predicted_positive * 1]))


@parametrize_calls(METRIC_FUNCTIONS)
def test_zeros_and_ones_are_ambiguous_when_zero_is_positive(call):
    predicted_positive = P > 0.6
    assert (
        call(1 - Y, 1 - predicted_positive, positive=0)
        == call(Y == 0, ~predicted_positive, positive=False)
        == call(Y, predicted_positive)
    )
    assert call(1 - Y, P, positive=0) == call(Y, P)
    for predicted in predicted_positive, predicted_positive * 1.0:
        with pytest.raises(ValueError, match="may be labels or probabilities of class 0"):
            call(1 - Y, predicted, positive=0)


def test_roc_test_aligns_score_series_by_index():
    p = pd.Series(P, range(100, 160))
    assert rp.roc_test(Y, p, p.sort_values()).difference == 0


@parametrize_calls(METRIC_FUNCTIONS)
def test_default_index_with_shuffled_index_raises(call):
    for y, p in (pd.Series(Y)[::-1], pd.Series(P[::-1])), (pd.Series(Y[::-1]), pd.Series(P)[::-1]):
        with pytest.raises(ValueError, match="Reindex it"):
            call(y, p)


@parametrize_calls(METRIC_FUNCTIONS)
def test_two_column_probabilities_raise(call):
    with pytest.raises(ValueError, match=r"Pick one column.*positive class"):
        call(Y, np.c_[1 - P, P])


@parametrize_calls(METRIC_FUNCTIONS)
@pytest.mark.parametrize("missing_value", [np.nan, None, pd.NA])
def test_missing_scores_raise_with_count(call, missing_value):
    with pytest.raises(ValueError, match="has 2 missing values"):
        call(Y, [missing_value, missing_value, *P[2:]])


@parametrize_calls(METRIC_FUNCTIONS)
def test_rows_with_no_response_are_dropped(call):
    with pytest.warns(UserWarning, match="Dropped 1 rows"):
        assert call([None, *Y], [np.nan, *P]) == call(Y, P)


@parametrize_calls(METRIC_FUNCTIONS)
def test_length_mismatch_raises(call):
    with pytest.raises(ValueError, match="59 values for 60 responses"):
        call(Y, P[1:])


@parametrize_calls(METRIC_FUNCTIONS)
def test_labels_differing_in_case_or_whitespace_raise(call):
    with pytest.raises(ValueError, match=r"'no ', 'yes', 'Yes'.*letter case, spaces"):
        call(["yes", "Yes", "no "], [1, 2, 3])


@parametrize_calls(METRIC_FUNCTIONS)
def test_infinite_scores_are_ranked(call):
    with_infinities = np.where(P > 0.8, np.inf, np.where(P < 0.3, -np.inf, P))
    assert call(Y, with_infinities) == call(Y, with_infinities.clip(-9, 9))


@pytest.mark.parametrize("function", [rp.roc_curve, rp.roc_accuracy])
def test_reversed_scores_are_not_flipped(function):
    arguments = [0, 0, 1, 1], [0.9, 0.8, 0.2, 0.1]
    assert function(*arguments).auc == 0
    assert "may be for the other class" in repr(function(*arguments))
    assert function(*arguments, r_compat=True).auc == 1


def test_perfect_scores_on_many_rows_do_not_overflow():
    y = np.repeat([0, 1], 60_000)
    score = np.arange(120_000, dtype=np.int32)
    assert rp.roc_curve(y, score).ci(method="delong") == (1, 1)
    assert rp.roc_accuracy(y, score).auc_ci == pytest.approx((1, 1), abs=1e-4)
    assert rp.roc_test(y, score, -score).difference == 1


@pytest.mark.parametrize("function", [rp.accuracy_meas, rp.roc_accuracy])
def test_precision_is_nan_without_predicted_positives(function):
    result = function(Y, P / 10)
    assert np.isnan(result.precision)
    assert result.recall == result.F == 0


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]", "float16"])
@pytest.mark.parametrize("function", [rp.accuracy_meas, rp.roc_accuracy])
def test_low_precision_float_at_threshold_is_predicted_positive(function, dtype):
    assert function([0, 0, 1], pd.Series([0.1, 0.2, 0.7], dtype=dtype), 0.7).recall == 1


@parametrize_calls(METRIC_FUNCTIONS)
@pytest.mark.parametrize("scale", [["low", "medium", "high"], [3, 2, 1]])
def test_ordinal_scores_are_ranked_by_category_order(call, scale):
    ranks = np.digitize(P, [0.4, 0.7])
    ratings = pd.Categorical.from_codes(ranks, scale, ordered=True)
    assert call(Y, ratings) == call(Y, ranks + 1)


def test_threshold_may_be_an_ordinal_level():
    ratings = pl.Series(
        ["low", "medium", "medium", "high"], dtype=pl.Enum(["low", "medium", "high"])
    )
    assert rp.accuracy_meas([0, 0, 1, 1], ratings, "medium").precision == 2 / 3
