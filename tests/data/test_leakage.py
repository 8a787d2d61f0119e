"""Undeclared groups, and copies in both classes."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import rose_py as rp
from tests.support import MODELS, parametrize_calls
from validation.leakage import simulate_panel
from validation.tables import make_shifted_normals


@parametrize_calls(MODELS)
@pytest.mark.parametrize(("group_count", "group_size"), [(50, 30), (15, 365), (200, 8)])
def test_panel_raises_and_names_the_group_column(call, group_count, group_size):
    for seed in range(3):
        with pytest.raises(ValueError, match="groups='id'"):
            call("y ~ x0 + x1", simulate_panel(group_count, group_size, 0.3, seed))


def test_fit_model_checks_for_groups_when_it_holds_out_rows():
    panel = simulate_panel(50, 30, 0.3, seed=0)
    with pytest.raises(ValueError, match="groups='id'"):
        rp.fit_model("y ~ x0 + x1", panel, calibration="sigmoid")


@pytest.mark.parametrize("curvature", [0, 1])
def test_outcomes_that_a_daily_predictor_explains_are_independent(curvature):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        day = rng.integers(200, size=4000)
        temperature = rng.normal(size=200)[day]
        y = rng.random(4000) < expit(-3 + 2 * temperature + curvature * temperature**2)
        data = pd.DataFrame({"y": y, "day": day, "temperature": temperature})
        evaluation = rp.evaluate("y ~ temperature", data, repeats=1, seed=1)
        assert evaluation.table().loc["auc", "estimate"] > 0.75


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ x0"])
@pytest.mark.parametrize("source", ["both", "concatenated"])
def test_duplicates_are_detected_in_both_classes(source, formula):
    data = make_shifted_normals(1000, 200, 3, 0, seed=0)
    if source == "both":
        data = pd.read_csv(
            io.StringIO(rp.ovun_sample(formula, data, seed=1).data.to_csv(index=False))
        )
    else:
        data = pd.concat([data, data])
    with pytest.raises(ValueError, match="looks over-sampled"):
        rp.evaluate(formula, data)
    with pytest.raises(ValueError, match="look over-sampled"):
        rp.case_control_logit(formula, data).cov_params()


def test_other_measurements_reveal_copies_of_discrete_predictors():
    data = make_shifted_normals(1000, 50, 1, 0, seed=0).assign(exposed=np.arange(1000) % 3 == 0)
    data = pd.concat([data, *[data[:50]] * 5])
    with pytest.raises(ValueError, match="look over-sampled"):
        rp.case_control_logit("y ~ exposed", data).cov_params()


@parametrize_calls(MODELS)
def test_unique_text_id_is_named_in_a_small_table(call):
    data = make_shifted_normals(900, 90, 2, 1, seed=0).assign(
        id=[f"loan {row}" for row in range(900)]
    )
    with pytest.raises(ValueError, match="'id' has 900 levels"):
        call("y ~ .", data)


def test_measurement_that_defines_the_response_is_not_a_group():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        weight = rng.normal(300, 60, 190).round()
        indicators = pd.DataFrame(rng.random((190, 8)) < 0.05).add_prefix("x")
        data = indicators.assign(y=weight < 270, weight=weight)
        assert len(rp.case_control_logit("y ~ . - weight", data, bias="firth").bse) == 8


def test_integer_id_among_the_predictors_is_a_group_even_if_sorted_by_class():
    panel = simulate_panel(50, 5, 0.3, seed=0).sort_values(["y", "id"])
    with pytest.raises(ValueError, match="groups='id'"):
        rp.evaluate("y ~ .", panel.assign(id=np.arange(250) // 5))
