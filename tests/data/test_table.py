import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import rose_py as rp
from tests.support import ROSE_SAMPLERS, make_tiny_table, parametrize_calls

MASK = np.arange(20) % 3 > 0


@pytest.mark.parametrize(
    "subset", [MASK, list(MASK), pd.Series(MASK), np.flatnonzero(MASK), pd.array(MASK)]
)
def test_subset_accepts_mask_or_positions(subset):
    sample = rp.ROSE("y ~ .", make_tiny_table(), subset=subset, seed=1)
    filtered = make_tiny_table()[MASK]
    expected = rp.ROSE("y ~ .", filtered, seed=1)
    assert sample.data.equals(expected.data)
    assert_array_equal(sample.source_rows, filtered.index[expected.source_rows])


@pytest.mark.parametrize(
    ("subset", "message"),
    [
        (MASK[1:], "19 values for 20 rows"),
        (MASK * 1, "only 0 and 1"),
        ([0, 20], "positions from 0 to 19"),
        ([-1, 3], "positions from 0 to 19"),
        ("a > 3", "such as data.eval"),
        ([], "got nothing"),
        ([None, *MASK[1:]], "1 missing values"),
    ],
)
def test_invalid_subset_raises(subset, message):
    with pytest.raises(ValueError, match=message):
        rp.ROSE("y ~ .", make_tiny_table(), subset=subset)


def test_carried_column_cannot_be_a_predictor():
    assert list(rp.ROSE("y ~ a", make_tiny_table(), carry="b", seed=1).bandwidths) == ["a"]
    with pytest.raises(ValueError, match="'a' is both a predictor and in carry"):
        rp.ROSE("y ~ a", make_tiny_table(), carry=["a"])


def test_missing_values_outside_formula_drop_no_rows():
    sample = rp.ROSE("y ~ a", make_tiny_table().assign(b=np.nan, c=None), carry="c", seed=1)
    assert sample.dropped.tolist() == [0, 0]


def test_dropped_rows_warning_is_attributed_to_caller():
    with pytest.warns(UserWarning, match="Dropped") as caught:
        sample = rp.ROSE("y ~ .", make_tiny_table().assign(b=[None, *range(19)]), seed=1)
    assert caught[0].filename == __file__
    assert sample.dropped.to_dict() == {0: 1, 1: 0}


@parametrize_calls(ROSE_SAMPLERS)
def test_complex_column_raises(call):
    with pytest.raises(ValueError, match="'b' holds complex"):
        call("y ~ .", make_tiny_table().assign(b=1j))


def test_single_string_in_long_numeric_column_raises():
    data = pd.DataFrame({"y": np.arange(9000) % 5 == 0, "a": np.arange(9000).astype(object)})
    data.loc[4001, "a"] = "?"
    with pytest.raises(ValueError, match=r"such as '\?'"):
        rp.ROSE("y ~ .", data)
