"""`write_report`."""

import re

import pytest
from matplotlib import pyplot
from sklearn.linear_model import LogisticRegression

import rose_py as rp
from tests.support import make_factor_table

DATA = make_factor_table()


def test_report_is_self_contained_and_escapes_text(tmp_path):
    data = DATA.rename(columns={"a": "<script>"}).assign(y=DATA["y"].map({0: "no", 1: "<i>$é"}))
    formula = "y ~ `<script>` + b"
    result = rp.evaluate(formula, data, LogisticRegression(C=0.3), importance=True, seed=1)
    optimism = rp.estimate_optimism(formula, data, B=10, seed=1)
    path = tmp_path / "report.html"
    rp.write_report(path, result, optimism, result.table(by=data["y"]))
    html = path.read_text("utf-8")
    assert not re.search("<script|<i>|https?:", html)
    assert html.count('src="data:image/png') == 6
    for text in "&lt;script&gt;", "é", "C=0.3", "200 rows, 2 predictors", "numpy":
        assert text in html
    assert not pyplot.get_fignums()


def test_data_hash_changes_with_any_value():
    def get_hash(data):
        return re.search(r"data hash +(\w+)", rp.fit_model("y ~ .", data).summary())[1]

    assert get_hash(DATA) == get_hash(DATA.copy())
    assert get_hash(DATA) != get_hash(DATA.assign(b=DATA["b"] + (DATA.index == 7) * 1e-9))
    assert get_hash(DATA) != get_hash(DATA.replace({"g": {"w": "x"}}))


def test_failure_leaves_the_old_file(tmp_path):
    path = tmp_path / "report.html"
    path.write_text("old")
    with pytest.raises(TypeError, match="got str"):
        rp.write_report(path, rp.fit_model("y ~ a", DATA), "text")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_undefined_plot_is_replaced_by_its_reason(tmp_path):
    rp.write_report(tmp_path / "report.html", rp.roc_accuracy(DATA["y"], [0.2] * 200))
    assert "needs predictions that differ" in (tmp_path / "report.html").read_text("utf-8")
