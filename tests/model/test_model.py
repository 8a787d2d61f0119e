"""`fit_model`: equality with `evaluate`, input types, and saving."""

import io
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from imblearn.over_sampling import SMOTE
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import rose_py as rp
from tests.support import make_factor_table, run_python
from validation.tables import load_loans

TRAIN = np.random.RandomState(0).permutation(300)
TEST = np.arange(300, 400)
REMEDIES = [
    "none",
    "weights",
    "under",
    "over",
    "both",
    "rose",
    "rose_rank",
    "ensemble",
    "rose_ensemble",
    SMOTE(),
]


def make_raw_table():
    """Text, missing values, and a level and a missing value that only the test rows have."""
    data = make_factor_table(400, 100).astype({"g": object})
    data["flag"] = data.index % 5 == 0
    data["day"] = pd.to_datetime(data.index % 31, unit="D").where(data.index % 37 > 0)
    data["b"] = data["b"].mask((data.index % 4 == 0) & (data["y"] == 1) | (data.index % 19 == 0))
    data.loc[::11, "g"] = None
    data.loc[[301, 302], "g"] = "unseen"
    data["a"] = data["a"].mask(data.index == 303)
    return data.assign(y=data["y"].map({0: "good", 1: "bad"}))


def make_encoding_pipeline():
    encoder = make_column_transformer((OneHotEncoder(), ["g"]), (StandardScaler(), ["a", "b"]))
    return make_pipeline(encoder, LogisticRegression())


DATA = make_raw_table()
LEARNERS = {
    "logit": "logit",
    "ridge_logit": "ridge_logit",
    "firth_logit": "firth_logit",
    "rpart": "rpart",
    "forward_logit": "forward_logit",
    "mlp": rp.learners.MLP(max_iterations=5),
    "mlp_early_stop": rp.learners.MLP(early_stop=True, max_iterations=5),
    "forest": RandomForestClassifier(3),
    "lightgbm": LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1),
    "pipeline": make_encoding_pipeline(),
}


def assert_equals_evaluation(formula, data, learner, train=TRAIN, test=TEST, **options):
    evaluation = rp.evaluate(formula, data, learner, folds=[(train, test)], seed=7, **options)
    model = rp.fit_model(formula, data.iloc[train], learner, seed=7, **options)
    assert_array_equal(evaluation.predictions["predicted"], model.predict(data.iloc[test]))
    assert evaluation.threshold == pytest.approx(model.threshold)
    is_positive = data.iloc[test][formula.split()[0]] == model.positive
    predicted = model.predict_class(data.iloc[test]) == model.positive
    if "weights" not in options:
        sensitivity = evaluation.table().loc["sensitivity", "estimate"]
        assert sensitivity == pytest.approx(predicted[is_positive].mean())


@pytest.mark.parametrize("remedy", REMEDIES, ids=str)
@pytest.mark.parametrize("learner", LEARNERS.values(), ids=LEARNERS)
def test_predictions_equal_those_of_evaluate(learner, remedy):
    assert_equals_evaluation("y ~ .", DATA, learner, remedy=remedy)


@pytest.mark.parametrize(
    "options",
    [
        {"calibration": "sigmoid", "groups": "id"},
        {"calibration": "sigmoid", "time": "when"},
        {"calibration": "none", "threshold": 0.4},
        {"prevalence": 0.02},
        {"weights": "w"},
    ],
    ids=str,
)
def test_predictions_equal_those_of_evaluate_under_each_option(options):
    data = DATA.assign(id=DATA.index // 2, when=DATA.index, w=1 + DATA.index % 3)
    formula = "y ~ ns(a, 2) + b + g + factor(round(a / 10))"
    assert_equals_evaluation(formula, data, "logit", remedy="under", **options)


def test_logit_equals_statsmodels():
    data = make_factor_table().assign(w=lambda frame: 1 + frame.index % 3)
    glm = smf.glm("y ~ g + b", data, family=sm.families.Binomial(), var_weights=data["w"])
    params = rp.fit_model("y ~ g + b", data, weights="w").params
    pd.testing.assert_series_equal(params, glm.fit(tol=1e-12).params, atol=1e-8)


@pytest.mark.parametrize("calibration", ["none", "prior", "sigmoid"])
def test_params_include_the_calibration(calibration):
    data = make_factor_table()
    model = rp.fit_model("y ~ a + b", data, remedy="rose", calibration=calibration, seed=1)
    log_odds = model.params["Intercept"] + data[["a", "b"]] @ model.params[["a", "b"]]
    assert_allclose(model.predict(data), expit(log_odds))


@pytest.fixture(scope="module")
def model():
    return rp.fit_model("y ~ a + b + g + flag", DATA.iloc[TRAIN], remedy="under", seed=1)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.table,
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.iloc[:, ::-1],
    ],
    ids=["polars", "arrow", "dict", "reordered"],
)
def test_predict_accepts_each_kind_of_frame(model, convert):
    assert_array_equal(model.predict(convert(DATA)), model.predict(DATA))


def test_predict_is_lazy_for_dask(model):
    frame = dd.from_pandas(DATA, npartitions=3)
    assert isinstance(model.predict(frame), dd.Series)
    assert model.predict(frame).compute().equals(model.predict(DATA))
    assert model.predict_class(frame).compute().tolist() == model.predict_class(DATA).tolist()
    with pytest.raises(ValueError, match="newdata has no column 'b'"):
        model.predict(frame.drop(columns="b"))


def test_prediction_does_not_depend_on_the_other_rows(model):
    single_row_predictions = [
        model.predict(DATA.loc[row].to_dict()).item() for row in (0, 11, 301, 303)
    ]
    assert_allclose(single_row_predictions, model.predict(DATA)[[0, 11, 301, 303]])
    assert model.predict(DATA[:0]).empty


def test_unseen_level_is_predicted_as_the_most_frequent(model):
    mode = DATA["g"].iloc[TRAIN].mode()[0]
    assert model.predict(DATA.assign(g="new")).equals(model.predict(DATA.assign(g=mode)))
    assert "most frequent training level" in repr(model)


def test_predict_raises_for_missing_or_invalid_column(model):
    with pytest.raises(ValueError, match="newdata has no column 'g'"):
        model.predict(DATA.drop(columns="g"))
    with pytest.raises(ValueError, match="Column 'g' holds 1, but its levels"):
        model.predict(DATA.assign(g=1))


def test_informative_missingness_gets_an_indicator():
    random = np.random.RandomState(0)
    y = random.rand(4000) < 0.25
    is_missing = random.rand(4000) < np.where(y, 0.2, 0.05)
    data = pd.DataFrame({"y": y, "income": np.where(is_missing, np.nan, random.normal(-1.0 * y))})
    predicted = rp.evaluate("y ~ income", data, repeats=1, seed=1).predictions["predicted"]
    assert predicted[is_missing].mean() == pytest.approx(y[is_missing].mean(), abs=0.01)
    assert "is.na(income)" in rp.fit_model("y ~ income", data).summary()


def test_separated_levels_get_finite_estimates():
    formula = "Class ~ int_rate + addr_state + sub_grade"
    evaluation = rp.evaluate(formula, load_loans(), repeats=1, seed=1)
    assert evaluation.predictions["predicted"].min() > 1e-3
    assert evaluation.table().loc["calibration_slope", "estimate"] == pytest.approx(1, abs=0.15)
    assert "ridge, because of separation" in repr(evaluation)


def test_complete_separation_gets_finite_estimates():
    data = make_factor_table().assign(c=lambda frame: frame["y"] + frame.index / 1000)
    model = rp.fit_model("y ~ b + c", data)
    assert model.predict(data).between(1e-9, 1 - 1e-9).all()
    assert "because of separation" in repr(model)


def test_builtin_learner_is_saved_as_json_without_rows(tmp_path):
    path = tmp_path / "model.json"
    for learner in "logit", LEARNERS["mlp"]:
        model = rp.fit_model("y ~ .", DATA, learner, remedy=SMOTE(), seed=1).with_threshold(0.3)
        model.save(path)
        loaded = rp.load(path)
        assert loaded.predict(DATA).equals(model.predict(DATA))
        assert loaded.predict_class(DATA).tolist() == model.predict_class(DATA).tolist()
        assert loaded.summary() == model.summary()
        assert (loaded.threshold, loaded.versions["pandas"]) == (0.3, pd.__version__)
        assert len(json.dumps(json.loads(path.read_text()))) < 8000


def test_estimator_is_pickled_and_scores_in_another_process(tmp_path):
    model = rp.fit_model("y ~ b + g", DATA, LEARNERS["lightgbm"], remedy="under", seed=1)
    model.save(path := tmp_path / "model.pickle")
    with pytest.raises(ValueError, match="allow_pickle=True"):
        rp.load(path)
    code = f"import rose_py; model = rose_py.load({str(path)!r}, allow_pickle=True); "
    output = run_python(code + "print(model.predict({'b': 1, 'g': 'u'}).item())")
    assert float(output) == model.predict({"b": 1, "g": "u"}).item()
    assert "lightgbm" in model.versions
    assert [type(estimator) for estimator in model.estimators] == [LGBMClassifier]


def test_save_raises_for_lambda_learner(tmp_path):
    model = rp.fit_model("y ~ b", DATA, lambda data, newdata: newdata["b"])
    with pytest.raises(ValueError, match="top level of a module"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_scores_in_unit_interval_are_not_treated_as_probabilities():
    model = rp.fit_model("y ~ b", DATA, lambda data, newdata: newdata["b"], remedy="under", seed=1)
    assert model.predict({"b": [0.25, 0.75]}).to_dict() == {0: 0.25, 1: 0.75}


def test_margins_become_probabilities_on_request():
    model = rp.fit_model("y ~ b", DATA, RidgeClassifier(), seed=1)
    assert (model.predict(DATA).name, model.threshold) == ("score", 0)
    calibrated = rp.fit_model("y ~ b", DATA, RidgeClassifier(), calibration="sigmoid", seed=1)
    assert calibrated.predict(DATA).mean() == pytest.approx(0.25, abs=0.02)


DATE_TYPES = {
    "numpy": lambda dates: dates,
    "python": lambda dates: dates.dt.date,
    "arrow": lambda dates: dates.astype("date32[pyarrow]"),
}


@pytest.mark.parametrize("convert_new", DATE_TYPES.values(), ids=DATE_TYPES)
@pytest.mark.parametrize("convert_train", DATE_TYPES.values(), ids=DATE_TYPES)
def test_missing_date_of_any_type_is_imputed_with_the_median(convert_train, convert_new):
    dates = pd.Series(pd.date_range("2020-01-01", periods=101))
    train = pd.DataFrame({"day": convert_train(dates), "y": dates.index**2 % 101 < dates.index / 2})
    new = pd.DataFrame({"day": convert_new(pd.Series([dates[0], dates[50], pd.NaT]))})
    first, median, missing = rp.fit_model("y ~ day", train).predict(new)
    assert first < median == missing


@pytest.mark.parametrize(
    "learner", ["logit", "firth_logit", "rpart", LogisticRegression()], ids=str
)
@pytest.mark.parametrize("dtype", [object, "string", "category", "datetime64[s]"])
def test_column_that_is_missing_in_every_training_row_is_ignored(learner, dtype):
    values = pd.Series(np.resize(["2020", "2021"] if "date" in str(dtype) else ["u", "v"], 400))
    data = DATA.assign(late=values.astype(dtype).where(DATA.index >= 300))
    options = {"folds": [(TRAIN, TEST)], "seed": 1}
    expected = rp.evaluate("y ~ b", data, learner, **options).predictions["predicted"]
    actual = rp.evaluate("y ~ b + late", data, learner, **options).predictions["predicted"]
    assert_allclose(actual, expected, atol=1e-3)
    model = rp.fit_model("y ~ b + late", data.iloc[TRAIN], learner)
    assert_allclose(model.predict(data.iloc[TEST]), expected, atol=1e-3)


@pytest.mark.parametrize(
    "levels", [["1", "2", "3+"], [1, 2, 3], pd.interval_range(0, 3), ["True", "False", "unknown"]]
)
def test_levels_match_after_a_csv_round_trip(levels):
    data = DATA.assign(g=pd.Categorical.from_codes(DATA.index % 3, levels))
    model = rp.fit_model("y ~ g + b", data)
    for batch in data[:2], data[:3], data[:2].assign(g=data["g"].mask(data.index == 1)):
        restored = pd.read_csv(io.StringIO(batch.to_csv(index=False)))
        assert_allclose(model.predict(restored), model.predict(batch))


def test_undefined_term_error_gives_the_value():
    model = rp.fit_model("y ~ log(a)", DATA.assign(a=DATA.index + 1))
    with pytest.raises(
        ValueError, match=r"log\(a\) is undefined.* 1 rows, such as where a is 0\.0"
    ):
        model.predict({"a": [5, 0]})


@pytest.mark.parametrize("convert_new", DATE_TYPES.values(), ids=DATE_TYPES)
@pytest.mark.parametrize("convert_train", DATE_TYPES.values(), ids=DATE_TYPES)
@pytest.mark.parametrize("dtype", [None, "category"])
def test_date_levels_match_in_any_type(convert_train, convert_new, dtype):
    dates = pd.Series(pd.to_datetime(np.resize(["2020", "2021", "2022"], 400)))
    train = DATA.assign(day=convert_train(dates).astype(dtype or convert_train(dates).dtype))
    model = rp.fit_model("y ~ factor(day)", train)
    assert_array_equal(model.predict({"day": convert_new(dates)}), model.predict(train))
    with_unseen_time = {"day": [*dates[:3], pd.Timestamp("2020-01-01 12:00")]}
    assert_array_equal(model.predict(with_unseen_time)[:3], model.predict(train[:3]))
    with pytest.raises(ValueError, match="'day' held dates"):
        model.predict({"day": "2020-01-01"})


def test_float_levels_of_a_category_match_in_any_precision():
    values = np.resize([0.1, 0.2, 0.3], 400)
    model = rp.fit_model("y ~ g", DATA.assign(g=pd.Categorical(values)))
    assert_array_equal(model.predict({"g": values.astype("f4")}), model.predict({"g": values}))


def extract_hour_and_code(frame):
    return pd.DataFrame({"hour": frame["time"].dt.hour, "code": frame["code"].astype(str)})


def test_pipeline_gets_the_training_dtypes_in_any_batch():
    times = pd.date_range("2020", periods=400, freq="8h", tz="Asia/Tokyo")
    train = DATA[["y"]].assign(time=times, code=DATA.index % 4)
    encoder = OneHotEncoder(handle_unknown="ignore")
    steps = FunctionTransformer(extract_hour_and_code), encoder, LogisticRegression()
    model = rp.fit_model("y ~ .", train, make_pipeline(*steps))
    expected = model.predict(train[:12])
    in_utc = train[:12].assign(time=times[:12].tz_convert("UTC"))
    with_missing_row = train[:12].reindex(range(13))
    for batch in in_utc, pl.from_pandas(in_utc), with_missing_row:
        assert_array_equal(model.predict(batch)[:12], expected)


def test_time_zone_must_be_present_as_in_the_fit(tmp_path):
    times = pd.Series(pd.date_range("2020", periods=400, tz="Asia/Tokyo"))
    rp.fit_model("y ~ time", DATA.assign(time=times)).save(tmp_path / "model.json")
    model = rp.load(tmp_path / "model.json")
    assert model.predict({"time": times}).equals(
        model.predict({"time": times.dt.tz_convert("UTC")})
    )
    with pytest.raises(ValueError, match="'time' had a time zone"):
        model.predict({"time": times.dt.tz_localize(None)})


def test_loaded_model_returns_boolean_classes(tmp_path):
    rp.fit_model("y ~ b", DATA.assign(y=pd.array(DATA.index < 50, "boolean"))).save(
        tmp_path / "model.json"
    )
    assert rp.load(tmp_path / "model.json").predict_class(DATA).dtype == bool


def test_params_raise_for_predictor_named_intercept():
    model = rp.fit_model("y ~ Intercept", DATA.assign(Intercept=DATA["b"]))
    with pytest.raises(AttributeError, match="predictor named 'Intercept'"):
        model.format_equation()


def test_equation_gives_the_values_of_missing_dates_and_terms():
    data = DATA.assign(day=pd.date_range("1970-01-01", periods=400), k=DATA["a"].abs())
    data.loc[:20, "k"] = np.nan
    lines = rp.fit_model("y ~ day + log(k) + is.na(k)", data).format_equation().splitlines()
    assert any(line.startswith("if day is missing, it is 199 days") for line in lines)
    assert f"if log(k) is missing, it is {np.log(data['k']).mean():.12g}" in lines


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_missing_duration_leaves_the_other_rows_unchanged(unit):
    train = DATA.assign(wait=pd.to_timedelta(np.arange(400) // 2, "D").as_unit(unit))
    model = rp.fit_model("y ~ wait", train)
    assert_array_equal(model.predict(train[:3].reindex(range(4)))[:3], model.predict(train[:3]))


@pytest.mark.parametrize("dtype", ["date32[pyarrow]", "timestamp[s][pyarrow]", "datetime64[ns]"])
def test_time_that_the_training_type_cannot_hold_is_exact(dtype):
    dates = pd.Series(pd.date_range("2020", periods=400))
    new = {"day": np.array(["2020-03-01T23:00:00.5", "2300"], "datetime64[us]")}
    expected = rp.fit_model("y ~ day", DATA.assign(day=dates.astype("datetime64[us]"))).predict(new)
    actual = rp.fit_model("y ~ day", DATA.assign(day=dates.astype(dtype))).predict(new)
    assert_array_equal(actual, expected)
