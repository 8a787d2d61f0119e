"""The papers' findings, rerun. The ranges are those of independent simulations of each design."""

from functools import cache

import pytest

from validation import hirschowitz, menardi_torelli
from validation.hirschowitz import SCENARIOS, tabulate_means

run_chapter_4_study = cache(hirschowitz.run_chapter_4_study)


def test_balancing_increases_in_sample_auc():
    medians = menardi_torelli.tabulate_median_aucs()["BOOT"]
    for learner in "logit", "tree":
        assert (medians[learner, "balanced"] > medians[learner, "unbalanced"]).mean() >= 0.9


def test_logit_error_decreases_with_ratio_as_published():
    """Each range covers 95% of data sets, so the test needs many data sets."""
    errors = hirschowitz.tabulate_logit_errors()
    is_in_range = (errors >= [2.9, 1.8, 1.3, 1.0, 0.8]) & (errors <= [8.0, 5.2, 3.0, 2.2, 1.6])
    assert (is_in_range.mean() >= 0.8).all(), is_in_range.mean()
    assert 0.0048 <= run_chapter_4_study("equal").baseline["msd"] <= 0.0054


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_learner_ranking_matches_chapter_4(scenario):
    msd = tabulate_means(run_chapter_4_study(scenario), "msd")
    assert (msd[16] < msd[1]).all()
    assert (msd[16].idxmin() == "forward_logit") == (scenario == "equal")
    assert msd.loc["mlp_early_stop", 1] < msd.loc["mlp", 1]


def test_coil_2000_matches_published_results():
    study = hirschowitz.run_coil_study()
    auc = tabulate_means(study, "auc")
    mse = 1000 * tabulate_means(study, "brier")
    assert auc.loc["forward_logit", [1, "full"]].tolist() == pytest.approx(
        [0.709, 0.727], abs=0.007
    )
    assert mse.loc["forward_logit", [1, "full"]].tolist() == pytest.approx([54.8, 53.7], abs=0.3)
    assert 1000 * study.baseline["brier"] == pytest.approx(56.1, abs=0.05)
    assert (mse["full"] < mse[1]).all()
