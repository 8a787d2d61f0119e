from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.preprocessing import OneHotEncoder

import rose_py as rp
from rose_py.sklearn import ROSESampler
from tests.support import make_factor_table, make_table
from validation.tables import load_loans, make_mixed_table, make_shifted_normals


def draw_rank_sample(data, formula="y ~ .", **options):
    return rp.ROSE(formula, data, kernel="rank", **{"seed": 1} | options)


def test_rank_kernel_keeps_original_rows_and_generates_observed_values():
    data = make_mixed_table(500, 50, seed=0).assign(
        small=lambda d: d["k"].astype("uint8"),
        nullable=lambda d: d["k"].astype("Int64") + 2**53,
        short=lambda d: d["a"].astype("float32"),
        money=lambda d: d["k"].map(Decimal),
    )
    sample = draw_rank_sample(data)
    assert sample.data["y"].tolist() == [0] * 450 + [1] * 450
    assert_frame_equal(
        sample.data[:500], data.take(sample.source_rows[:500]).reset_index(drop=True)
    )
    assert sorted(sample.source_rows[:500]) == list(range(500))
    assert all(sample.data[name].isin(data[name]).all() for name in data)
    assert_array_equal(sample.data["g"], data["g"][sample.source_rows])
    assert (sample.data["a"][500:].to_numpy() != data["a"][sample.source_rows[500:]]).mean() > 0.9
    assert "rank kernel" in sample.summary()
    assert sample.plot().get_title().endswith("rank kernel")


def test_synthetic_rows_have_expected_mean_and_covariance():
    data = make_shifted_normals(3000, 30, 2, 1.0, seed=0).assign(
        x1=lambda d: np.exp(d["x0"] + d["x1"])
    )
    z = data[["x0", "x1"]].apply(lambda x: stats.norm.ppf((stats.rankdata(x) - 0.5) / 3000))
    sample = draw_rank_sample(data, p=0.95)
    minority = z[:30]
    synthetic = [np.interp(sample.data[n][3000:], np.sort(data[n]), np.sort(z[n])) for n in z]
    h = (4 / (4 * 30)) ** (1 / 6)
    synthetic = np.transpose(synthetic)
    sources = z.loc[sample.source_rows[3000:]]
    shrunken_deviations = (sources - minority.mean()) / np.hypot(1, h)
    noise = (synthetic - minority.mean().to_numpy() - shrunken_deviations)[:42_000]
    assert_allclose(noise.mean(), 0, atol=0.01)
    assert_allclose(noise.cov(), minority.cov() * h**2 / (1 + h**2), rtol=0.04)
    # The wide rows' covariance is from 512 rows, and the observed range truncates their noise.
    assert_allclose((synthetic - sources)[-10_000:].cov(), z[30:].cov(), rtol=0.15)
    assert_allclose(sample.bandwidths, [[0, 0], h * minority.std()])


def test_n_under_samples_majority_class():
    sample = draw_rank_sample(make_table(1000, 50), N=400, p=0.25)
    assert sample.data["y"].value_counts().to_dict() == {0: 300, 1: 100}
    assert len(set(sample.source_rows[:350])) == 350
    for N in 150, 2000:
        with pytest.raises(ValueError, match="N must be from 200 to 1,266"):
            draw_rank_sample(make_table(1000, 50), N=N, p=0.25)


@pytest.mark.parametrize("option", [{"hmult_majo": 0.5}, {"bounds": {"a": (0, 9)}}, {"p": 1}])
def test_unsupported_options_raise(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))}"):
        draw_rank_sample(make_table(), **option)


@pytest.mark.parametrize("options", [{"hmult_mino": 0}, {"p": 0.1}, {"formula": "y ~ g"}])
def test_rows_are_copied_when_nothing_is_smoothed(options):
    sample = draw_rank_sample(make_factor_table(), **options)
    assert_array_equal(
        sample.data, make_factor_table()[sample.data.columns].take(sample.source_rows)
    )


def test_rank_kernel_handles_two_minority_rows_and_degenerate_columns():
    data = make_shifted_normals(6000, 2, 30, 1, seed=0).assign(
        duplicate=lambda d: d["x0"],
        constant=1.5,
        empty=np.nan,
        zero_if_minority=lambda d: d["x1"] * (1 - d["y"]),
    )
    synthetic = draw_rank_sample(data, na_action="keep").data[6000:]
    assert_array_equal(synthetic["duplicate"], synthetic["x0"])
    assert (set(synthetic["constant"]), synthetic["empty"].count()) == ({1.5}, 0)
    assert set(synthetic["zero_if_minority"][:4500]) == {0}  # the last fifth are wide
    assert synthetic["x0"].nunique() > 100


def make_three_factors():
    rng = np.random.default_rng(0)
    probabilities = {"f": [0.5, 0.3, 0.2], "g": [0.4, 0.3, 0.2, 0.1], "h": [0.6, 0.397, 0.003]}
    data = pd.DataFrame(
        {n: rng.choice(list("uvwx")[: len(p)], 3000, p=p) for n, p in probabilities.items()}
    )
    return data.assign(y=np.arange(3000) < 12)


def get_indicator_patterns(data, factor):
    return set(data.filter(like=f"{factor}_").itertuples(False))


@pytest.mark.parametrize("drop_first", [False, True])
def test_indicators_are_mixed_and_remain_valid(drop_first):
    data = pd.get_dummies(make_three_factors(), dtype=float, drop_first=drop_first)
    data["g_v"] = 3 * data["g_v"] - 1
    synthetic = draw_rank_sample(data).data[3000:]
    assert all(
        get_indicator_patterns(synthetic, factor) <= get_indicator_patterns(data, factor)
        for factor in "fgh"
    )
    assert len(synthetic.drop_duplicates()) > 12


def test_non_adjacent_indicators_remain_valid():
    data = pd.get_dummies(make_three_factors().drop(columns="h"), dtype=int)
    data = data[["y", "f_u", "g_u", "f_v", "g_v", "f_w", "g_w", "g_x"]]
    assert all(
        get_indicator_patterns(draw_rank_sample(data).data, factor)
        == get_indicator_patterns(data, factor)
        for factor in "fg"
    )


def test_sparse_indicators_remain_valid():
    data = make_three_factors()
    x = OneHotEncoder().fit_transform(data.drop(columns="y"))
    data["y"] |= data["h"] == "w"
    synthetic, _ = ROSESampler(random_state=0).fit_resample(x, data["y"])
    assert_array_equal(synthetic.sum(axis=1), 3)


def test_binary_features_use_documented_donor_probabilities():
    y = np.arange(40_000) < 400
    data = pd.DataFrame({"y": y, "only_minority": 1 * y, "half": np.arange(len(y)) % 2})
    sample = draw_rank_sample(data)
    synthetic = sample.data[len(y) :]
    sources = data.take(sample.source_rows[len(y) :])
    assert 1 - synthetic["only_minority"].mean() == pytest.approx(0.2 * 0.3, abs=0.005)
    changed = synthetic["half"].to_numpy() != sources["half"].to_numpy()
    assert changed[:30_000].mean() == pytest.approx(0.4 / 2, abs=0.01)


def test_bandwidths_shrink_beyond_eight_columns():
    data = make_shifted_normals(500, 50, 32, 0, seed=0)
    std = stats.norm.ppf((data.drop(columns="y").rank() - 0.5) / 500)[:50].std(axis=0, ddof=1)
    assert_allclose(
        draw_rank_sample(data).bandwidths.iloc[1], std * (4 / (34 * 50)) ** (1 / 36) / 2
    )


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_missing_values_are_copied_from_source_row(convert):
    data = make_table().astype({"a": "Int64"}).assign(id=range(200))
    data["binary"] = np.resize([0, 1, 1, np.nan, 0], 200)
    data.loc[::3, "a"] = None
    data.loc[::4, "b"] = None
    sample = draw_rank_sample(convert(data), na_action="keep", carry="id")
    result = sample.data if convert is pd.DataFrame else sample.data.to_pandas()
    assert_array_equal(result.isna(), data.isna().take(sample.source_rows))
    assert_array_equal(result["id"], sample.source_rows)


def test_sample_is_independent_of_thread_count(monkeypatch):
    data = make_table(150_000, 900)
    samples = []
    for threads in "1", "3":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        samples.append(draw_rank_sample(data).data)
    assert_frame_equal(*samples)


def test_rank_kernel_preserves_tree_auc_on_loans():
    trees = HistGradientBoostingClassifier(max_depth=3, max_iter=30)
    options = {"learners": trees, "calibration": "prior", "folds": 3, "repeats": 1, "seed": 1}
    with pytest.warns(UserWarning, match="ROSE's noise"):
        result = rp.compare(
            "Class ~ .", load_loans(), remedies=["none", "rose", "rose_rank"], **options
        )
    auc = result.results.groupby("remedy")["auc"].mean()
    assert auc["rose"] < 0.65 < auc["none"] - 0.03 < auc["rose_rank"]


def test_rose_eval_is_independent_of_n_jobs():
    options = {"method_assess": "BOOT", "B": 4, "control_rose": {"kernel": "rank"}, "seed": 1}
    serial = rp.ROSE_eval("y ~ .", make_table(), n_jobs=1, **options)
    parallel = rp.ROSE_eval("y ~ .", make_table(), n_jobs=2, **options)
    assert_array_equal(serial.acc, parallel.acc)


@pytest.mark.parametrize("function", [rp.ROSE, rp.ROSE_eval])
def test_normal_kernel_warns_of_bandwidth_mismatch(function):
    y = make_table()["y"]
    data = make_table().assign(
        constant=(1 - y) * make_table()["b"], debt=(y.index % 5 == 0) * (1 + 50 * y)
    )
    with pytest.warns(UserWarning, match="bandwidth in 'constant', 'debt'.*kernel=\"rank\""):
        function("y ~ .", data, seed=1)


def test_p_below_observed_prevalence_raises():
    with pytest.raises(ValueError, match=r"can't lower their prevalence from 0\.2 to p=0\.1"):
        rp.ROSE("y ~ .", make_table(200, 40), kernel="rank", N=150, p=0.1)
