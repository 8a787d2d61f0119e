import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

from rose_py import correct_probabilities

PREVALENCES = {"sample_prevalence": 0.4, "prevalence": 0.03}


def test_correction_shifts_log_odds_by_logit_difference():
    p = np.linspace(0, 1, 11)
    expected = expit(logit(p) - logit(0.4) + logit(0.03))
    assert_allclose(correct_probabilities(p, **PREVALENCES), expected, rtol=1e-12)


def test_correction_preserves_input_type_and_shape():
    series = correct_probabilities(pd.Series([0.4, None], ["p", "q"], name="risk"), **PREVALENCES)
    pd.testing.assert_series_equal(series, pd.Series([0.03, None], ["p", "q"], name="risk"))
    assert correct_probabilities(0.4, **PREVALENCES) == pytest.approx(0.03)
    assert correct_probabilities([[0.4], [0.4]], **PREVALENCES).shape == (2, 1)


@pytest.mark.parametrize(
    ("predicted", "overrides", "message"),
    [
        ([1.2], {}, "from 0 to 1; got 1.2"),
        (["bad"], {}, "must hold probabilities"),
        ([[0.2, 0.8]], {}, "Pick one column"),
        ([0.5], {"prevalence": 5}, "prevalence must lie strictly between"),
        ([0.5], {"sample_prevalence": 1}, "sample_prevalence must lie"),
    ],
)
def test_correction_raises_for_invalid_input(predicted, overrides, message):
    with pytest.raises(ValueError, match=message):
        correct_probabilities(predicted, **PREVALENCES | overrides)
