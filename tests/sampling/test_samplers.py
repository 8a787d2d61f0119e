import numpy as np
import pytest
from numpy.testing import assert_allclose

import rose_py as rp
from tests.support import make_factor_table, make_table, make_tiny_table


def test_bandwidths_follow_silvermans_rule():
    data = make_factor_table().assign(constant=0.1)
    sample = rp.ROSE("y ~ .", data, hmult_majo=0.5, hmult_mino=2, seed=1)
    factor = np.array([0.5, 2]) * (4 / (5 * np.array([160, 40]))) ** (1 / 7)
    expected = data.drop(columns="g").groupby("y").std().mul(factor, axis=0)
    assert_allclose(sample.bandwidths, expected, atol=1e-15)
    assert (sample.data["constant"] == 0.1).all()


def test_noise_standard_deviation_equals_bandwidth():
    data = make_table()
    sample = rp.ROSE("y ~ .", data, N=200_000, seed=1)
    noise = sample.data[["a", "b"]] - data[["a", "b"]].to_numpy()[sample.source_rows]
    assert_allclose(noise.groupby(sample.data["y"]).std(), sample.bandwidths, rtol=0.01)
    assert abs(noise["a"].corr(noise["b"])) < 0.01


def test_bandwidths_ignore_kept_missing_values():
    data = make_table()
    data.loc[::4, "b"] = np.nan
    kept = rp.ROSE("y ~ b", data, na_action="keep", seed=1)
    assert_allclose(kept.bandwidths, rp.ROSE("y ~ b", data.dropna(), seed=1).bandwidths)
    assert (kept.data["b"].isna() == (kept.source_rows % 4 == 0)).all()


@pytest.mark.parametrize(
    ("method", "options", "counts"),
    [
        ("under", {"ratio": 2}, [80, 40]),
        ("under", {"N": 50}, [10, 40]),
        ("OVER", {"ratio": 2}, [160, 80]),
        ("over", {"N": 500}, [160, 340]),
        ("both", {"ratio": 3}, [150, 50]),
        ("both", {"ratio": 0.25, "N": 1000}, [200, 800]),
    ],
)
def test_ovun_sample_returns_exact_class_sizes(method, options, counts):
    sample = rp.ovun_sample("y ~ .", make_table(), method, seed=1, **options)
    assert np.bincount(sample.data["y"]).tolist() == counts
    assert (sample.prevalence, sample.sample_prevalence) == (0.2, counts[1] / sum(counts))


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("smote", {}, "method must be one of 'over', 'under', 'both'"),
        ("over", {"N": 30, "p": 0.5}, "only one of N and p"),
        ("both", {"ratio": 1, "p": 0.5}, "only one of p and ratio"),
        ("over", {"N": 19}, "at least 20"),
        ("under", {"N": 3}, "from 4 to 20"),
        ("under", {"ratio": 9}, "ratio=9, which implies N=40"),
        ("under", {"p": 0.01}, "can't lower the minority prevalence"),
        ("under", {"p": 1}, "strictly between"),
    ],
)
def test_ovun_sample_raises_for_infeasible_sizes(method, options, message):
    with pytest.raises(ValueError, match=message):
        rp.ovun_sample("y ~ .", make_tiny_table(), method, seed=1, **options)


def test_summary_reports_row_counts_and_out_of_range_fraction():
    sample = rp.ROSE("y ~ .", make_tiny_table(), N=400, seed=1)
    lines = [line.split() for line in sample.summary().splitlines()]
    assert ["1", "0", "4", str(sample.data["y"].sum())] in lines
    outside = 1 - sample.data["a"].between(1, 20).mean()
    assert [float(words[-1]) for words in lines if words[:1] == ["a"]] == [pytest.approx(outside)]


@pytest.mark.filterwarnings("ignore:ROSE's noise gives")
def test_summary_notes_bandwidth_mismatch():
    data = make_table().assign(late=lambda d: (d["y"] == 0) * (d.index % 50 == 1))
    assert "In 'late', one class has" in rp.ROSE("y ~ .", data.astype(float), seed=1).summary()
    assert (
        "one class has" not in rp.ROSE("y ~ .", make_table().assign(constant=1), seed=1).summary()
    )


def test_sample_is_unaffected_by_later_changes_to_source():
    data = make_tiny_table().astype(float)
    sample = rp.ROSE("y ~ .", data, seed=1)
    before = sample.summary()
    data.loc[:, "a"] *= 100
    assert sample.summary() == before
    del sample.data["a"]
    assert sample.summary().splitlines()[-1] == before.splitlines()[-1]


def test_over_sampling_warns_for_p_below_prevalence():
    data = make_factor_table()
    with pytest.warns(UserWarning, match=r"p=0.05 is below the minority prevalence, 0.2,"):
        sample = rp.ovun_sample("y ~ .", data, "over", p=0.05, seed=1)
    assert sample.data["y"].sum() < data["y"].sum()
