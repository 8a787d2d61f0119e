import io

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import RandomOverSampler

import rose_py as rp
from rose_py.sklearn import ROSESampler
from tests.support import EVALUATORS, parametrize_calls
from validation.tables import load_loans, make_shifted_normals

NOISE = make_shifted_normals(1000, 50, 4, 0, seed=0).assign(g=np.resize(["u", "v"], 1000))


def make_oversampled(method="over"):
    return rp.ovun_sample("y ~ .", NOISE, method, seed=1).data


def oversample_with_imblearn():
    x, y = RandomOverSampler(random_state=0).fit_resample(NOISE.drop(columns="y"), NOISE["y"])
    return x.assign(y=y)


UNMARKED = {
    "CSV": lambda: pd.read_csv(io.StringIO(make_oversampled().to_csv(index=False))),
    "CSV with row numbers": lambda: pd.read_csv(io.StringIO(make_oversampled("both").to_csv())),
    "get_dummies": lambda: pd.get_dummies(make_oversampled(), drop_first=True),
    "imbalanced-learn": oversample_with_imblearn,
}


@pytest.mark.parametrize("make_data", UNMARKED.values(), ids=UNMARKED)
def test_standard_errors_are_unavailable_for_unmarked_oversampled_data(make_data):
    with pytest.raises(ValueError, match=r"withheld.*look over-sampled.*groups=False"):
        rp.case_control_logit("y ~ x0 + x1", make_data(), prevalence=0.05).cov_params()
    assert rp.case_control_logit("y ~ x0", make_data(), groups=False).bse.notna().all()


@parametrize_calls(EVALUATORS)
@pytest.mark.parametrize("make_data", UNMARKED.values(), ids=UNMARKED)
def test_evaluators_raise_for_unmarked_oversampled_data(call, make_data):
    with pytest.raises(ValueError, match=r"looks over-sampled.*groups=False"):
        call("y ~ .", make_data())


def iter_tables_with_natural_ties():
    rng = np.random.RandomState(0)
    y = 1 * (np.arange(2300) < 300)
    yield pd.DataFrame({"y": y, "exposed": rng.rand(2300) < 0.1 + 0.8 * y})
    rounded = rng.normal(50 + 20 * y, 18 - 14 * y, size=(2, 2300)).round()
    yield pd.DataFrame({"y": y, "a": rounded[0]})
    yield pd.DataFrame({"y": y, "a": rounded[0], "b": rounded[1]})
    zero_inflated = rng.lognormal(size=(2, 2300)) * (rng.rand(2300) > 0.8 * y)
    yield pd.DataFrame({"y": y, "a": zero_inflated[0], "b": zero_inflated[1]})
    yield load_loans()[["int_rate", "term"]].assign(y=load_loans()["Class"] == "bad")


@pytest.mark.parametrize("data", list(iter_tables_with_natural_ties()))
def test_natural_ties_are_not_detected_as_oversampling(data):
    assert rp.case_control_logit("y ~ .", data, prevalence=0.05).bse.notna().all()


@pytest.mark.parametrize("start", [0, 1001])
def test_oversampling_is_detected_despite_shuffled_row_numbers(start):
    data = oversample_with_imblearn()
    data = data.assign(row=start + np.arange(len(data))).sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="looks over-sampled"):
        rp.evaluate("y ~ x0 + x1", data)


@pytest.mark.parametrize("index", ["id", ["id", "visit"]])
def test_groups_are_detected_in_index(index):
    data = NOISE.loc[NOISE.index.repeat(3)].rename_axis("id").reset_index()
    data["x0"] += np.random.default_rng(0).normal(0, 0.1, len(data))
    data = data.assign(visit=np.resize([1, 2, 3], len(data))).set_index(index)
    with pytest.raises(ValueError, match="same 'id'"):
        rp.evaluate("y ~ x0 + x1", data)


def test_days_with_correlated_outcomes_only_are_not_groups():
    rng = np.random.default_rng(0)
    day = rng.integers(365, size=5000)
    data = pd.DataFrame({"x": rng.normal(size=5000), "day": np.char.add("day ", day.astype(str))})
    data["y"] = rng.random(5000) < np.where(day % 7 == 0, 0.5, 0.02)
    metrics = rp.evaluate("y ~ x", data, seed=1).table()
    assert metrics.loc["auc", "estimate"] == pytest.approx(0.5, abs=0.05)


@parametrize_calls(EVALUATORS)
@pytest.mark.parametrize("dtype", [int, "category"])
def test_groups_are_detected_among_dot_columns(call, dtype):
    data = NOISE[::5].loc[NOISE.index[::5].repeat(4)].rename_axis("id").reset_index()
    data["x0"] += np.random.default_rng(0).normal(0, 0.1, len(data))
    with pytest.raises(ValueError, match="same 'id'"):
        call("y ~ .", data.astype({"id": dtype}))


def test_predictive_factor_among_dot_columns_is_not_a_group():
    rng = np.random.default_rng(0)
    product = rng.integers(40, size=1500)
    data = pd.DataFrame({"x": rng.normal(size=1500), "product": pd.Categorical(product)})
    data["y"] = rng.random(1500) < np.where(product < 4, 0.6, 0.03)
    assert rp.evaluate("y ~ .", data, seed=1).table().loc["auc", "estimate"] > 0.7


@pytest.mark.parametrize("kernel", ["rank", "normal"])
def test_rose_sampler_marks_output_as_resampled(kernel):
    x, y = ROSESampler(kernel=kernel, random_state=0).fit_resample(NOISE[["x0", "x1"]], NOISE["y"])
    with pytest.raises(ValueError, match="a sample drawn by 'rose'"):
        rp.evaluate("y ~ .", x.assign(y=y))


def test_natural_duplicates_are_accepted_with_few_positives():
    rng = np.random.default_rng(0)
    patterns = rng.integers(2, size=(60, 16))
    data = pd.DataFrame(patterns[np.r_[:5, rng.integers(5, 60, 120)]]).add_prefix("flag")
    data["y"] = np.arange(len(data)) < 5
    assert rp.case_control_logit("y ~ flag0", data, bias="firth").bse.notna().all()


def test_groups_are_detected_when_only_their_last_rows_are_positive():
    rng = np.random.default_rng(0)
    loan, month = np.divmod(np.arange(3600), 12)
    data = pd.DataFrame(rng.normal(size=(300, 3))[loan] + rng.normal(0, 0.1, (3600, 3)))
    data = data.add_prefix("x").assign(id=loan, y=(loan < 30) & (month >= 10))
    with pytest.raises(ValueError, match="same 'id'"):
        rp.evaluate("y ~ . - id", data)


def test_oversampling_is_detected_despite_column_added_later():
    data = oversample_with_imblearn()
    data["draw"] = np.random.default_rng(0).random(len(data))
    with pytest.raises(ValueError, match="looks over-sampled"):
        rp.evaluate("y ~ . - draw", data)
