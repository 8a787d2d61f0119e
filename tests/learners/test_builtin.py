import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

import rose_py as rp
from rose_py._formula.design import DesignSpec
from rose_py._solvers.binomial import compute_deviance
from rose_py.learners import MLP, ForwardLogit, Logit
from rose_py.learners.base import FoldData
from rose_py.learners.mlp import compute_loss_and_gradient
from tests.support import make_factor_table, make_table
from validation.tables import build_dataset, make_shifted_normals


def make_fold(formula, data, train=None, validation=None):
    dataset = build_dataset(formula, data)
    design = DesignSpec.fit(dataset.schema.formula, dataset)
    validation = None if validation is None else dataset.take(validation)
    return FoldData(
        dataset.take(train), design, seed=1, source_count=len(dataset), validation=validation
    )


@pytest.mark.parametrize("formula", ["y ~ a + b * g", "y ~ b - 1", "y ~ 1"])
def test_logit_equals_statsmodels(formula):
    data = make_factor_table()
    expected = smf.glm(formula, data, family=sm.families.Binomial()).fit(tol=1e-12).predict()
    assert_allclose(rp.fit_model(formula, data).predict(data), expected, atol=1e-9)


def test_forward_selection_adds_whole_factor_and_skips_collinear_term():
    data = make_factor_table(900, 300).assign(copy=lambda d: 2 * d["b"])
    data.loc[data.index[data["y"] == 1][::2], "g"] = "w"
    fold = make_fold("y ~ b + copy + g", data, np.arange(600), np.arange(600, 900))
    selected, _ = ForwardLogit().select_terms(fold)
    assert sorted(selected) in (["b", "g"], ["copy", "g"])
    assert ForwardLogit(entry=1e-300).select_terms(fold)[0] == []


def test_validation_split_keeps_duplicate_rows_together():
    row_indices = np.r_[0:200, 0:200]
    training_fold, validation = make_fold("y ~ .", make_table(), row_indices).split_validation()
    assert not set(training_fold.train.source_indices) & set(validation.source_indices)
    assert (len(validation), validation.prevalence) == (120, 0.2)
    with pytest.raises(ValueError, match="needs two rows of each class"):
        make_fold("y ~ .", make_table(minority_count=1)).split_validation()


@pytest.mark.parametrize("weighted", [False, True])
def test_mlp_gradient_matches_finite_differences(weighted):
    random = np.random.RandomState(0)
    data = random.normal(size=(4, 50)), random.rand(50).round(), random.rand(50)
    if not weighted:
        data = (*data[:2], None)
    theta = random.normal(size=3 * 4 + 3 + 1)
    numerical = approx_fprime(theta, lambda point: compute_loss_and_gradient(point, *data)[0])
    assert_allclose(compute_loss_and_gradient(theta, *data)[1], numerical, atol=1e-6)


def test_mlp_learns_nonlinear_boundary():
    data = rp.datasets.make_hacide(600, 0.2, seed=1)
    scores = [
        rp.fit_model("cls ~ .", data, learner, seed=1).predict(data)
        for learner in (Logit(), MLP(hidden=3))
    ]
    logit_auc, mlp_auc = (rp.roc_curve(data["cls"], score).auc for score in scores)
    assert logit_auc < 0.95 < 0.98 < mlp_auc


def test_early_stopping_reuses_iterates_and_reduces_overfitting(monkeypatch):
    data = make_shifted_normals(240, 120, 10, 0.5, seed=0)
    train = np.arange(0, 240, 2)
    validation = np.arange(1, 240, 2)
    fold = make_fold("y ~ .", data, train, validation)
    dataset = build_dataset("y ~ .", data)
    final_predictions = MLP(hidden=3).fit(fold).predict(dataset).values
    monkeypatch.delattr(MLP, "generate_iterates")
    early_stop_predictions = MLP(hidden=3, early_stop=True).fit(fold).predict(dataset).values

    def compute_loss(predictions, row_indices):
        return compute_deviance(predictions[row_indices], dataset.y[row_indices])

    assert compute_loss(final_predictions, train) < compute_loss(early_stop_predictions, train)
    assert compute_loss(early_stop_predictions, validation) < compute_loss(
        final_predictions, validation
    )


@pytest.mark.parametrize("learner", ["logit", "forward_logit", "mlp", "mlp_early_stop"])
def test_every_named_learner_runs_without_a_validation_set(learner):
    result = rp.ROSE_eval("y ~ .", make_table(), learner, folds=3, repeats=1, seed=1)
    assert result.learner == learner
    assert result.estimate > 0.7


def test_missing_value_error_names_term():
    with pytest.raises(ValueError, match="The term b has missing values"):
        rp.ROSE_eval("y ~ .", make_table().assign(b=[None, *range(199)]), na_action="keep", seed=1)
