from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import rose_py as rp
from rose_py._evaluation.ratio_study import generate_ratio_splits
from tests.support import make_table
from validation.tables import build_dataset, make_mixed_table


def test_only_training_and_validation_rows_are_undersampled():
    y = np.arange(1000) < 100
    dataset = build_dataset("y ~ 1", pd.DataFrame({"y": y}))
    splits = list(generate_ratio_splits(dataset, [0.4, 0.3, 0.3], [2, "full"], 2, rp.RStream(1)))
    parts = [(split.train, split.validation, split.test) for split in splits]
    counts = [[np.bincount(y[row_indices]).tolist() for row_indices in part] for part in parts]
    assert counts == [[[80, 40], [60, 30], [270, 30]], [[360, 40], [270, 30], [270, 30]]] * 2
    assert sorted(np.concatenate(parts[1])) == list(range(1000))
    assert set(splits[0].train) < set(splits[1].train)
    assert set(splits[0].test) == set(splits[1].test) != set(splits[2].test)


def test_default_learners_accept_unencoded_table():
    study = rp.ratio_study(
        "y ~ .", make_mixed_table(600, 100, 0, with_missing=True), runs=2, seed=1
    )
    assert study.results["ratio"].unique().tolist() == [1, 2, 4, "full"]
    assert len(study.results) == 2 * 4 * 3
    assert study.results.drop(columns="error").notna().all(axis=None)
    assert_allclose(study.baseline[["auc", "top_decile_rate", "brier"]], [1 / 2, 1 / 6, 5 / 36])


@pytest.mark.parametrize("form", ["name", "column", "array"])
def test_corrected_predictions_approach_true_probabilities(form):
    data = rp.datasets.make_bivariate("equal", seed=1).rename(index="row {}".format)
    truth = {"name": "true_prob", "column": data["true_prob"][::-1]}.get(form)
    if form == "array":
        truth = data.pop("true_prob").to_numpy()
    study = rp.ratio_study("y ~ .", data, ratios=1, learners="logit", runs=2, truth=truth, seed=1)
    assert study.baseline["msd"] == pytest.approx(0.005, rel=0.1)
    assert study.results["msd"].between(1e-6, 0.0005).all()


def test_until_reports_last_ratio_with_significant_improvement():
    noise = np.tile(np.linspace(-1, 1, 30), 4) * np.repeat([9, 1, 1, 1], 30) / 1000
    values = np.repeat([0.3, 0.2, 0.1, 0.1], 30) + noise
    results = pd.DataFrame({"ratio": np.repeat([1, 2, 4, 8], 30), "learner": "logit"})
    study = rp.ratio_study("y ~ .", make_table(), ratios=[1], learners="logit", runs=1, seed=1)
    assert study.tests().overall.isna().all(axis=None)
    results = results.assign(auc=values, top_decile_rate=0.1, deviance=values, brier=values)
    until = replace(study, results=results).tests().until.xs("logit", level="learner")
    assert until.loc["brier"].tolist() == [2, 4]
    assert until.loc["auc"].tolist() == [2, None]
    assert until.loc["top_decile_rate"].tolist() == [None, None]


def test_ratio_study_raises_if_truth_is_a_predictor():
    data = rp.datasets.make_bivariate("equal", seed=1)
    with pytest.raises(ValueError, match="truth is also a predictor"):
        rp.ratio_study("y ~ .", data, truth=data["true_prob"].to_numpy())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ratios": []}, "ratios is empty"),
        ({"ratios": ["all"]}, 'A ratio other than "full"'),
        ({"split": (0.5, 0.5)}, "three fractions"),
        ({"split": (0.5, 0.4, 0.4)}, "add up to 1"),
        ({"split": (0.98, 0.01, 0.01)}, "too few to give each part"),
        ({"truth": [0.5]}, "1 values for 200 rows"),
        ({"truth": "a"}, "probabilities from 0 to 1"),
    ],
)
def test_ratio_study_raises_for_invalid_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        rp.ratio_study("y ~ .", make_table(), **options)
