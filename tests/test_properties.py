"""Property-based tests over generated tables, scores and column names."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import rose_py as rp
from tests.support import make_table

pytestmark = pytest.mark.filterwarnings(
    "ignore:The sample has no rows", "ignore:ROSE's noise gives"
)
seeds = st.integers(1 - 2**31, 2**31 - 1)
fractions = st.floats(0.001, 0.999)


@st.composite
def generate_tables(draw):
    minority_count = draw(st.integers(2, 20))
    n = 2 * minority_count + draw(st.integers(0, 50))
    words = draw(st.lists(st.sampled_from(["u", "v", "w"]), min_size=n, max_size=n))
    data = make_table(n, minority_count, draw(st.integers(0, 10**6))).assign(word=words)
    data = data.assign(level=data["word"].astype("category"), flag=data["a"] > 100)
    return data[draw(st.permutations(list(data)))]


@st.composite
def generate_rankings(draw):
    pairs = draw(st.lists(st.tuples(st.booleans(), st.integers(-5, 5)), max_size=40))
    y, scores = np.array([(0, 2), (1, 3), *pairs]).T
    return y, scores


@given(generate_tables(), st.integers(1, 200), fractions, seeds)
def test_rose_returns_n_rows_and_copies_nonnumeric_columns(data, N, p, seed):
    sample = rp.ROSE("y ~ .", data, N=N, p=p, seed=seed)
    source = data.take(sample.source_rows).reset_index(drop=True).astype({"a": float})
    assert len(sample.data) == N
    assert sample.data.dtypes.equals(source.dtypes)
    assert_frame_equal(sample.data.drop(columns=["a", "b"]), source.drop(columns=["a", "b"]))
    assert sample.data["y"].is_monotonic_increasing
    assert sample.sample_prevalence == pytest.approx(sample.data["y"].mean())


@given(generate_tables(), st.sampled_from(["over", "under", "both"]), seeds)
def test_ovun_sample_rows_equal_source_rows(data, method, seed):
    sample = rp.ovun_sample("y ~ .", data, method, ratio=1, seed=seed)
    assert_frame_equal(sample.data, data.take(sample.source_rows).reset_index(drop=True))
    assert abs(2 * sample.data["y"].sum() - len(sample.data)) <= (method == "both")


@given(generate_tables(), fractions, seeds)
def test_rose_with_zero_bandwidth_equals_ovun_both(data, p, seed):
    rose = rp.ROSE("y ~ .", data, p=p, hmult_majo=0, hmult_mino=0, seed=seed).data
    both = rp.ovun_sample("y ~ .", data, p=p, seed=seed).data
    assert_frame_equal(rose, both.astype({"a": float}), check_exact=True)


@given(generate_tables(), st.floats(-1e6, 1e6), st.floats(1e-3, 1e3), seeds)
def test_rose_commutes_with_shifting_and_scaling(data, shift, scale, seed):
    transformed = rp.ROSE("y ~ .", data.assign(b=shift + scale * data["b"]), seed=seed).data
    original = rp.ROSE("y ~ .", data, seed=seed).data
    assert_allclose(transformed["b"], shift + scale * original["b"], rtol=1e-12, atol=1e-10 * scale)
    assert_array_equal(transformed["a"], original["a"])


@given(generate_tables(), st.floats(0, 30), seeds)
def test_bounds_change_only_out_of_range_values(data, hmult, seed):
    unbounded = rp.ROSE("y ~ .", data, hmult_mino=hmult, seed=seed).data["b"]
    bounded = rp.ROSE("y ~ .", data, hmult_mino=hmult, seed=seed, bounds="observed").data["b"]
    observed_range = data["b"].min(), data["b"].max()
    assert bounded.between(*observed_range).all()
    assert_array_equal(bounded == unbounded, unbounded.between(*observed_range))


@given(generate_rankings())
def test_auc_equals_concordance_and_depends_only_on_ranks(ranking):
    y, scores = ranking
    auc = rp.roc_curve(y, scores).auc
    differences = scores[y == 1, None] - scores[y == 0]
    assert auc == pytest.approx((np.sign(differences).mean() + 1) / 2)
    assert rp.roc_curve(y, np.exp(scores)).auc == auc
    assert rp.roc_curve(y, -scores).auc == pytest.approx(1 - auc)
    curve = rp.roc_curve(y, scores)
    fpr = curve.false_positive_rate
    tpr = curve.true_positive_rate
    assert -np.diff(fpr) @ (tpr[1:] + tpr[:-1]) / 2 == pytest.approx(auc)


@given(st.lists(st.floats(0, 1), min_size=1), fractions, fractions)
def test_prior_correction_is_invertible(p, sample_prevalence, prevalence):
    corrected = rp.correct_probabilities(
        p, sample_prevalence=sample_prevalence, prevalence=prevalence
    )
    restored = rp.correct_probabilities(
        corrected, sample_prevalence=prevalence, prevalence=sample_prevalence
    )
    assert_allclose(restored, p, atol=1e-9)


@given(st.text(max_size=12).filter(lambda name: name not in ("y", "a")))
def test_formula_accepts_any_quoted_column_name(name):
    data = make_table().set_axis(pd.Index(["y", "a", name], dtype=object), axis=1)
    quoted = "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"
    expected = rp.ROSE("y ~ b", make_table(), seed=1).data["b"]
    assert_array_equal(rp.ROSE(f"y ~ {quoted}", data, seed=1).data[name], expected)
    assert_array_equal(rp.ROSE("y ~ . - a", data, seed=1).data[name], expected)
    fit = rp.case_control_logit(f"y ~ {quoted}", data, prevalence=0.1)
    assert fit.params.index.tolist() == ["Intercept", name]
