"""`estimate_optimism` against rms::validate, on real tables."""

import numpy as np
import pandas as pd
import pytest

import rose_py
from validation.oracles import call_r, to_columns

B = 600
TABLES = {
    "birthwt": ("MASS", "low ~ age + lwt + smoke + ptl + ht + ui + ftv"),
    "infert": ("datasets", "case ~ age + parity + induced + spontaneous"),
    "nwtco": ("survival", "rel ~ histol + instit + stage + age"),
}


@pytest.mark.parametrize("name", TABLES)
def test_corrected_metrics_match_rms(name):
    package, formula = TABLES[name]
    data = pd.DataFrame(call_r("data_set", name, package))
    expected = call_r("validate", formula, to_columns(data), B)
    table = rose_py.estimate_optimism(formula, data, B=B, groups=False, seed=1).table()
    # The interval spans 3.92 standard deviations of one replicate, and both sides are simulated.
    standard_errors = (table["high"] - table["low"]) / 3.92 * np.sqrt(2 / B)
    for metric in "auc", "brier", "calibration_slope":
        difference = table.loc[metric, "corrected"] - expected[metric].item()
        assert abs(difference) < 3.5 * standard_errors[metric], (metric, table, expected)
