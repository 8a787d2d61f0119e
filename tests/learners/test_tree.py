"""The classification tree. Its parity with rpart is in the golden group "trees"."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rose_py as rp
from rose_py.learners import ClassificationTree
from tests.support import run_python
from validation.learners import make_tree_table

DATA = make_tree_table(600, seed=1)
DEEP_TREE = ClassificationTree(cp=0.001)


def make_step_table():
    x = np.arange(100.0)
    return pd.DataFrame({"x": x, "g": np.resize(["u", "v"], 100), "y": (x >= 80).astype(int)})


def test_threshold_is_a_midpoint_and_prints_as_a_rule():
    model = rp.fit_model("y ~ .", make_step_table(), "rpart")
    assert model.predict({"x": [79.49, 79.5], "g": ["u", "u"]}).tolist() == [0, 1]
    assert "x < 79.5" in repr(model)
    assert "x >= 79.5" in model.summary()


def test_rules_show_calibrated_predictions():
    model = rp.fit_model("y ~ .", DATA, "rpart", remedy="under", seed=1)
    [rules] = model._build_report(False).tables.values()
    leaves = rules[rules.index.str.endswith("*")]
    assert_allclose(np.unique(leaves["probability"]), np.unique(model.predict(DATA)))


def test_deep_tree_prints_within_100_columns():
    text = repr(rp.fit_model("y ~ a + b", DATA, ClassificationTree(cp=0, min_split=4)))
    assert "| " * 6 in text
    assert max(map(len, text.splitlines())) <= 100


def test_rule_labels_are_escaped_in_html():
    data = make_step_table().assign(g=lambda frame: frame["y"].map({0: "a", 1: "<b>"}))
    assert "g in {&lt;b&gt;}" in rp.fit_model("y ~ g", data, "rpart")._repr_html_()


def test_constant_predictors_give_the_prevalence():
    data = make_step_table().assign(x=1.0, g="u")
    model = rp.fit_model("y ~ .", data, "rpart", groups=False)
    assert_allclose(model.predict(data), 0.2)


def test_saved_json_predicts_the_same(tmp_path):
    model = rp.fit_model("y ~ .", DATA, DEEP_TREE, seed=1)
    model.save(tmp_path / "tree.json")
    assert_array_equal(rp.load(tmp_path / "tree.json").predict(DATA), model.predict(DATA))


def test_parallel_bootstrap_equals_serial():
    options = {"method_assess": "BOOT", "B": 3, "seed": 1}
    serial = rp.ROSE_eval("y ~ a + g", DATA, "rpart", **options)
    parallel = rp.ROSE_eval("y ~ a + g", DATA, "rpart", n_jobs=2, **options)
    assert_array_equal(parallel.acc, serial.acc)


def test_fit_does_not_import_sklearn():
    code = """
import sys, rose_py as rp
rp.fit_model("cls ~ .", rp.datasets.make_hacide(seed=1), "rpart")
print("sklearn" in sys.modules)
"""
    assert run_python(code) == "False"


def test_interaction_raises():
    with pytest.raises(ValueError, match="remove the term a:k"):
        rp.fit_model("y ~ a * k", DATA, "rpart")


@pytest.mark.parametrize("option", [{"cp": -1}, {"min_split": 1}, {"max_depth": 31}], ids=str)
def test_invalid_option_raises(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        ClassificationTree(**option)
