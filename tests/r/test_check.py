"""crosscheck with a mock of R. The tests against a real R are in validation/."""

import sys

import numpy as np
import pandas as pd
import pytest

import rose_py as rp
from rose_py.r import bridge, crosscheck
from rose_py.r.calls import Call
from tests.support import make_table, make_tiny_table
from validation.tables import make_scores

pytestmark = pytest.mark.filterwarnings("ignore:The sample has no rows")


@pytest.fixture
def mock_r(monkeypatch):
    """Return a function that sets R's result or error message, and returns the recorded calls."""

    def set_response(r_response):
        def call_function(*arguments):
            calls.append(arguments)
            if isinstance(r_response, str):
                raise bridge.RError(r_response)
            return {name: np.array(value, float, ndmin=1) for name, value in r_response.items()}

        monkeypatch.setattr(bridge, "call_function", call_function)
        return calls

    calls = []
    monkeypatch.setattr(bridge, "is_sorted_in_r", lambda labels: labels == sorted(labels))
    monkeypatch.setattr(bridge, "get_versions", lambda: "mock")
    return set_response


def test_crosscheck_without_r_raises_with_install_instructions(monkeypatch):
    monkeypatch.setitem(sys.modules, "rpy2", None)
    bridge._start_r.cache_clear()
    with pytest.raises(ImportError, match=r'install.packages\("ROSE"\).*pip install ".\[r\]"'):
        crosscheck(rp.roc_curve, [0, 1], [0, 1])


def test_crosscheck_detects_single_changed_value(mock_r):
    data = make_tiny_table().replace({"y": {0: "good", 1: "bad"}})
    sample = rp.ROSE("y ~ .", data, seed=7)
    r_response = {"v0": np.where(sample.data["y"] == "good", 1, 17), "v3": sample.source_rows + 1}
    r_response |= {"v1": sample.data["a"], "v2": sample.data["b"].copy()}
    calls = mock_r(r_response)
    assert crosscheck(rp.ROSE, "y ~ .", data, seed=7).agrees
    assert (calls[0][0], calls[0][3]) == ("ROSE", 7)
    r_response["v2"][3] += 0.001
    check = crosscheck(rp.ROSE, "y ~ .", data, seed=7)
    assert (check.agrees, check.differences.idxmax(), check.faults) == (False, "b", ())
    assert "No known bug" in check.summary()


def test_crosscheck_aliases_column_names_and_rejects_unknown_functions(mock_r):
    calls = mock_r("stop")
    data = make_tiny_table().rename(columns={"a": "quit()"})
    formula = "y ~ np.log(`quit()`) + C(b) + I(b > 5 & TRUE)"
    crosscheck(rp.ovun_sample, formula, data, "under", ratio=2, subset=range(2, 20))
    name, options, tree, *_ = calls[0]
    assert (name, options["N"], options["subset"][0]) == ("ovun.sample", 12, 3)
    assert "quit" not in repr((options, tree))
    assert "['call', 'log', [['name', 'v1', [], []]], []]" in repr(tree)
    with pytest.raises(ValueError, match="does not support the call system"):
        crosscheck(rp.ROSE, "y ~ system(b)", data)


@pytest.mark.parametrize(
    ("function", "formula", "data", "options", "fault"),
    [
        (rp.ROSE, "y ~ .", make_tiny_table()[12:], {}, "equal size"),
        (rp.ovun_sample, "y ~ .", make_tiny_table()[:17], {}, "one minority row"),
        (rp.ROSE, "y ~ .", make_tiny_table(), {"p": 0}, "draws no rows"),
        (rp.ovun_sample, "y ~ .", make_table(100, 48), {"method": "under"}, "by chance"),
        (rp.ROSE, "y ~ I(a/b)", make_tiny_table(), {}, "loses the a"),
    ],
)
def test_crosscheck_reports_sampler_faults(mock_r, function, formula, data, options, fault):
    mock_r("mock message")
    check = crosscheck(function, formula, data, seed=4, **options)
    assert [fault in message for message in check.faults] == [True]
    assert "R raised an error: mock message" in repr(check)


def test_fault_is_reported_only_if_it_explains_r_value(mock_r):
    arguments = rp.accuracy_meas, [0, 0, 1], [0.1, 0.2, 0.9]
    mock_r({"precision": 1, "recall": 1, "F": 0.5})
    assert crosscheck(*arguments).faults == ("its F is half of the true F",)
    assert crosscheck(*arguments, r_compat=True).agrees
    mock_r({"precision": 1, "recall": 1, "F": 0.4})
    assert crosscheck(*arguments).faults == ()
    mock_r({"auc": 0.7})
    assert crosscheck(rp.roc_curve, [0, 1], [0, np.inf]).faults == ("it misranks infinite scores",)


def test_crosscheck_reports_auc_faults(mock_r):
    y, p, _ = make_scores(900, 90, seed=0, shift=1, digits=9)
    arguments = np.array(["good", "bad"])[y], p
    mock_r({"auc": rp.roc_curve(*arguments, r_compat=True).auc})
    faults = crosscheck(rp.roc_curve, *arguments).faults
    for fault, fragment in zip(faults, ["second level, good", "1 - AUC", "grid"], strict=True):
        assert fragment in fault


@pytest.mark.parametrize(
    ("options", "fault"),
    [({"positive": 1}, "holdout"), ({"method_assess": "BOOT", "B": 3}, "log-odds")],
)
def test_crosscheck_reports_evaluation_faults(mock_r, options, fault):
    options = options | {"acc_measure": "recall", "control_rose": {"hmult_mino": 2}, "seed": 1}
    calls = mock_r({"acc": rp.ROSE_eval("y ~ .", make_table(), r_compat=True, **options).acc})
    check = crosscheck(rp.ROSE_eval, "y ~ .", make_table(), **options)
    assert [fault in message for message in check.faults] == [True]
    assert calls[0][1]["control.rose"] == {"hmult.mino": 2}


def test_difference_absent_on_probability_scale_is_reported_as_rounding(mock_r):
    options = {"seed": 1, "r_compat": True}
    mock_r({"acc": rp.ROSE_eval("y ~ .", make_table(2000), predict_type="response", **options).acc})
    [fault] = crosscheck(rp.ROSE_eval, "y ~ .", make_table(2000), **options).faults
    assert "rounding decides" in fault


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (rp.compare, {}),
        (rp.ROSE, {"bounds": "observed"}),
        (rp.ROSE, {"na_action": "keep"}),
        (rp.ovun_sample, {"ratio": 2}),
        (rp.ROSE_eval, {"learner": "mlp"}),
        (rp.ROSE_eval, {"method_assess": "CV"}),
    ],
)
def test_call_raises_for_options_without_r_counterpart(function, options):
    with pytest.raises(ValueError, match=r"counterpart|function must be one of"):
        Call.from_arguments(function, "y ~ .", make_table(), **options).run_in_r()


def test_r_receives_original_labels_and_types(mock_r):
    calls = mock_r({"auc": 0.7})
    signs = np.array(["-", "-", "+"])
    check = crosscheck(rp.roc_curve, signs, [1, 2, 3])
    assert calls[0][1]["response"].tolist() == ["-", "-", "+"]
    assert "its locale sorts" in check.faults[0]
    assert check.values.loc["auc"].tolist() == [1, 0.7]
    mock_r("The response should be a factor")
    ordered = make_tiny_table().assign(g=pd.Categorical(["u", "v"] * 10, ordered=True))
    assert "rejects ordered" in crosscheck(rp.ROSE, "y ~ .", ordered, seed=1).faults[0]


def test_crosscheck_supports_regression_and_roc_test(mock_r):
    fit = rp.case_control_logit("y ~ a * b", make_table(), prevalence=0.2)
    calls = mock_r({"params": fit.params, "bse": fit.bse})
    assert crosscheck(rp.case_control_logit, "y ~ a * b", make_table(), prevalence=0.01).agrees
    assert (calls[0][0], calls[0][1]["design"]) == ("case.control.logit", "prior")
    mock_r({"auc_a": 1, "auc_b": 0, "statistic": np.nan, "pvalue": np.nan})
    assert crosscheck(rp.roc_test, [0, 1], [1, 2], [2, 1]).agrees


def test_r_non_convergence_is_not_reported_as_unknown_bug(mock_r):
    mock_r("brglm2 did not converge")
    check = crosscheck(rp.case_control_logit, "y ~ b", make_table(), bias="firth")
    assert "R raised an error: brglm2 did not converge" in repr(check)
    assert "Please report it" not in repr(check)
