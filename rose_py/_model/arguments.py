"""The parameters `data`, `learner` and `remedy`, from the forms that users give them in."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from rose_py._data.dataset import Dataset
from rose_py._data.frames import (
    Groups,
    RowArgument,
    RowValues,
    align_by_index,
    get_resampling_method,
    is_undersampled,
    read_vector,
)
from rose_py._data.labels import ClassSummary
from rose_py._data.leakage import (
    DUPLICATES_ADVICE,
    check_sampling_weights,
    describe_group_column,
    detect_group_columns,
    detect_oversampling,
    iter_other_columns,
)
from rose_py._data.model_frame import (
    ModelFrame,
    NaAction,
    read_model_frame,
    resolve_carried_columns,
    resolve_formula,
)
from rose_py._data.scores import read_scores
from rose_py._data.splitters import TrainTest
from rose_py._formula.terms import Formula, find_dot_columns
from rose_py._model.calibration import Calibration
from rose_py._model.procedure import FitProcedure, check_design, fit_design
from rose_py._model.rebalancing import (
    ClassWeighting,
    MajorityPartitioning,
    NoRebalancing,
    RandomSampling,
    RebalancingStrategy,
    RoseEnsemble,
    RoseSampling,
)
from rose_py._sampling.api import UNKNOWN_SAMPLING, Sample
from rose_py._sampling.resampler import HasRoseOptions, RoseOptions
from rose_py._sampling.strategy import SamplingStrategy
from rose_py._utils.checks import (
    check_choice,
    check_fraction,
    check_unused_parameters,
    format_values,
    is_number,
)
from rose_py._utils.columns import mask_missing, to_labels
from rose_py._utils.typing import Column, Frame, IndexArray, Label, SklearnObject, Vector
from rose_py.learners.base import FoldData, Learner, ModelOutput, Predictor, ResponseScale
from rose_py.learners.logit import FirthLogit, ForwardLogit, Logit, RidgeLogit
from rose_py.learners.mlp import MLP
from rose_py.learners.tree import ClassificationTree

_OVERSAMPLING_ADVICE = (
    "Copies of one row would fall on both sides of a split and bias the result optimistically. "
    "Pass the original rows: each training set is resampled."
)


@dataclass(frozen=True)
class TrainingData:
    """A frame, and the rows and columns that a formula selects from it."""

    frame: Frame
    model_frame: ModelFrame
    dataset: Dataset
    class_summary: ClassSummary
    group_labels: Column | None
    skip_leakage_check: bool  # true if the user has said which rows belong together
    named_columns: tuple[str, ...]  # by the formula or a parameter, so their use is deliberate
    prevalence: float | None = None  # of the population, if the rows were sampled by class
    # If true, each class was sampled at one rate throughout, so a period has its own prevalence.
    has_constant_rates: bool = False
    is_sample: bool = False

    def with_splits(self, splits: Sequence[TrainTest]) -> "TrainingData":
        """Give the parts of a `Sample` that the user's `splits` select their own prevalence.

        Its rows are sorted by class, so a range of them is not a part of the population.
        """
        are_ranges = all(np.ptp(test) + 1 == len(test) for _, test in splits)
        return replace(self, has_constant_rates=True) if self.is_sample and not are_ranges else self

    def describe(self) -> dict[str, object]:
        """Return how the rows were sampled, as summary fields."""
        fields: dict[str, object] = {}
        if self.prevalence is not None:
            fields["population prevalence"] = self.prevalence
        if self.dataset.weights is not None:
            fields["weights"] = "sampling weights"
        return fields

    def describe_provenance(self, learners: Mapping[str, Learner]) -> dict[str, object]:
        """Return the learners' parameters, and the size and a hash of the data, as fields."""
        dataset = self.dataset
        levels = {name: to_labels(values) for name, values in dataset.schema.levels.items()}
        digest = hashlib.sha256(repr((list(dataset.schema.numeric), levels)).encode())
        for values in dataset.y, dataset.numeric_values, dataset.category_codes:
            digest.update(np.ascontiguousarray(values).data)
        fields: dict[str, object] = {
            f"parameters of {name}": learner.format_parameters()
            for name, learner in learners.items()
        }
        predictor_count = len(dataset.schema.formula.predictors)
        fields["data"] = (
            f"{len(dataset):,} rows, {predictor_count:,} predictor{'s' * (predictor_count != 1)}"
        )
        return fields | {"data hash": digest.hexdigest()[:16]}

    def check_leakage(self, splits: list[TrainTest] | None = None) -> None:
        """Raise if `splits`, or else random splits, would divide a group or the copies of a row."""
        if self.skip_leakage_check:
            return
        used = self.model_frame.selected_indices
        unnamed = iter_other_columns(self.frame, used, self.named_columns)
        has_groups = False
        for name, codes in detect_group_columns(self.dataset, unnamed):
            has_groups = True
            if splits is None or any(_has_shared_group(codes, *split) for split in splits):
                consequence = "Training on some of its rows and testing on others would leak data."
                raise ValueError(describe_group_column(name, consequence))
        if not has_groups:  # a group's equal rows are not copies
            self.check_duplicates()

    def check_duplicates(self) -> None:
        """Raise if the rows look over-sampled."""
        if self.skip_leakage_check:
            return
        excluded = *self.named_columns, *self.model_frame.columns
        others = iter_other_columns(self.frame, self.model_frame.selected_indices, excluded)
        if duplicates := detect_oversampling(self.dataset, others):
            raise ValueError(
                f"data looks over-sampled: {duplicates}. {_OVERSAMPLING_ADVICE} {DUPLICATES_ADVICE}"
            )

    def build_procedure(
        self, learner: "LearnerLike", remedy: "RemedyLike", calibration: str
    ) -> FitProcedure:
        """Return the procedure for the user's `learner` and `remedy`."""
        strategy = resolve_remedy(remedy, self.model_frame)
        resolved = resolve_learner(learner, self.dataset.schema.formula)
        [procedure] = self.build_procedures({"": resolved}, {"": strategy}, calibration).values()
        return procedure

    def build_procedures(
        self,
        learners: dict[str, Learner],
        strategies: dict[str, RebalancingStrategy],
        calibration: str,
    ) -> dict[tuple[str, ...], FitProcedure]:
        """Return the procedure of each (learner, remedy), after the checks on all the rows."""
        method: Calibration = check_choice(
            "calibration", calibration, ("auto", "sigmoid", "prior", "none")
        )
        if any(learner.needs_design for learner in learners.values()):
            # A term that is invalid in some rows fails now, and not in some later fit.
            check_design(fit_design(self.dataset), self.dataset)
        if not all(learner.is_logit for learner in learners.values()):
            for strategy in strategies.values():
                strategy.warn_bandwidth_mismatch(self.dataset)
        table_prevalence = self.dataset.prevalence if self.has_constant_rates else None
        return {
            (learner_name, remedy_name): FitProcedure(
                learner, strategy, method, self.prevalence, table_prevalence
            )
            for remedy_name, strategy in strategies.items()
            for learner_name, learner in learners.items()
        }


def read_training_data(
    formula: str,
    data: Frame,
    positive: Label | None,
    groups: Groups,
    time: RowArgument = None,
    *,
    weights: RowArgument = None,
    excluded_columns: Sequence[str] = (),
    subset: Vector | None = None,
    na_action: NaAction = "keep",
    r_compat: bool = False,
) -> TrainingData:
    """Read the rows, and raise if they are marked as over-sampled."""
    row_groups = RowValues.from_argument("groups", groups, data)
    row_times = RowValues.from_argument("time", time, data)
    row_weights = RowValues.from_argument("weights", weights, data)
    reserved = (*row_groups.columns, *row_times.columns, *row_weights.columns, *excluded_columns)
    parsed, _ = resolve_formula(formula, data, excluded_columns=reserved)
    if parsed.strata or parsed.left.is_call_to("cbind"):
        raise ValueError(
            f"Only case_control_logit takes strata() and cbind(); got {formula!r}. Give one row "
            "for each observation, and name any matched sets in groups=."
        )
    if row_weights.values is not None:  # a row of weight 0 counts as absent
        is_zero = pd.Series(row_weights.values).isin([0]).to_numpy()
        subset = ~is_zero if is_zero.any() else subset
    model_frame = read_model_frame(parsed, data, subset, na_action, is_model_fit=not r_compat)
    used = model_frame.selected_indices
    class_index = model_frame.classes.resolve_positive(positive, r_compat=r_compat)
    dataset = replace(
        Dataset.from_frame(model_frame, class_index, data),
        groups=row_groups.as_groups(used),
        time=row_times.as_time(used),
        weights=row_weights.as_weights(used),
    )
    if dataset.weights is not None:
        advice = "Repeat each row by its count, or use case_control_logit with freq_weights=."
        check_sampling_weights(dataset.weights, dataset.y, dataset.iter_columns(), advice)
    if not r_compat and (method := get_resampling_method(data)):
        raise ValueError(f"data is a sample drawn by {method!r}. {_OVERSAMPLING_ADVICE}")
    return TrainingData(
        frame=data,
        model_frame=model_frame,
        dataset=dataset,
        class_summary=model_frame.classes.summarize(class_index),
        group_labels=row_groups.values,
        skip_leakage_check=groups is not None or r_compat,
        named_columns=(*reserved, *parsed.columns.difference(find_dot_columns(formula, parsed))),
    )


def read_population_sample(
    formula: str,
    data: Frame | Sample,
    *,
    positive: Label | None,
    groups: Groups,
    time: RowArgument,
    weights: RowArgument,
    prevalence: float | None,
) -> TrainingData:
    """Read rows that may have been sampled by class. A `Sample` supplies its own prevalence."""
    is_sample = isinstance(data, Sample)
    if prevalence is not None:
        prevalence = check_fraction("prevalence", prevalence)
    if isinstance(data, Sample):
        positive = data._resolve_positive(formula, positive)
        if prevalence is None:
            check_unused_parameters(UNKNOWN_SAMPLING, weights=weights)
            prevalence = data._get_population_prevalence(positive)
        data = data.data
    elif prevalence is None and weights is None and is_undersampled(data):
        raise ValueError(
            "data is an under-sample, so its class proportions are not the population's. Pass the "
            "Sample itself, or give prevalence=."
        )
    training_data = read_training_data(formula, data, positive, groups, time, weights=weights)
    has_constant_rates = prevalence is not None and time is not None
    return replace(
        training_data,
        prevalence=prevalence,
        is_sample=is_sample,
        has_constant_rates=has_constant_rates,
    )


def _has_shared_group(groups: IndexArray, train: IndexArray, test: IndexArray) -> bool:
    train_groups = groups[train]
    return bool(np.isin(groups[test], train_groups[train_groups >= 0]).any())


LearnerFunction: TypeAlias = Callable[[pd.DataFrame, pd.DataFrame], Vector]
LearnerLike: TypeAlias = str | Learner | LearnerFunction | SklearnObject
RemedyLike: TypeAlias = str | SklearnObject

_LEARNERS = {
    learner.name: learner
    for learner in (
        Logit(),
        RidgeLogit(),
        FirthLogit(),
        ForwardLogit(),
        MLP(),
        MLP(early_stop=True),
        ClassificationTree(),
    )
}
_R_EQUIVALENTS = {
    "glm": '"logit"',
    "glmnet": '"ridge_logit"',
    "logistf": '"firth_logit"',
    "randomforest": "RandomForestClassifier(500)",
    "knn": "KNeighborsClassifier()",
    "nnet": '"mlp"',
}
_STRATEGIES = {
    strategy.name: strategy
    for strategy in (
        NoRebalancing(),
        ClassWeighting(),
        RandomSampling("under", SamplingStrategy("under", ratio=1)),
        RandomSampling("over", SamplingStrategy("over", ratio=1)),
        RandomSampling("both", SamplingStrategy("both")),
        MajorityPartitioning(),
    )
}
_ROSE_STRATEGIES = {
    "rose": (RoseSampling, RoseOptions()),
    "rose_rank": (RoseSampling, RoseOptions(kernel="rank")),
    "rose_ensemble": (RoseEnsemble, RoseOptions(kernel="rank")),
}


@dataclass(frozen=True, eq=False)
class FunctionPredictor(Predictor, tag="FunctionPredictor"):
    """A function and its training rows. It fits and predicts in one call."""

    function: LearnerFunction
    train: Dataset
    is_builtin = False
    refits_to_predict = True

    def predict(self, rows: Dataset) -> ModelOutput:
        """Call the function, and read its output as probabilities, scores or labels."""
        schema = self.train.schema
        data = self.train.to_frame(response=True)
        newdata = rows.to_frame()
        numeric = [schema.column_labels[name] for name in schema.numeric]
        if dtypes := {name: float for name in numeric if data[name].dtype != newdata[name].dtype}:
            data = data.astype(dtypes)
            newdata = newdata.astype(dtypes)
        name = "The learner's output"
        reference = newdata[[]]  # the function may reorder its frame in place
        output = self.function(data, newdata)
        values = read_vector(
            name, align_by_index(name, output, reference, is_derived_from_reference=True)
        )
        if len(values) != len(rows):
            raise ValueError(f"{name} has {len(values):,} values for {len(rows):,} rows.")
        scores = read_scores(name, values, *to_labels(schema.labels))
        scale: ResponseScale = "probability" if scores.are_probabilities else "score"
        return ModelOutput(scores.values.copy(), scale, scores.scale.dtype)

    def describe_unseen_levels(self) -> str:
        """Say how a level that the training rows lack is predicted."""
        return "passed to the learner"


@dataclass(frozen=True)
class FunctionLearner(Learner):
    """A function of a training frame, and of a test frame without the response."""

    function: LearnerFunction
    needs_design = False
    supports_weights = False

    @property
    def name(self) -> str:
        """The function's name."""
        return getattr(self.function, "__name__", type(self.function).__name__)

    def format_parameters(self) -> str:
        """Say that it is a function, whose repr would hold a memory address."""
        return "none; it is a function"

    def fit(self, fold: FoldData) -> FunctionPredictor:
        """Keep the training rows for the call."""
        return FunctionPredictor(self.function, fold.train)


def resolve_learner(argument: LearnerLike, formula: Formula) -> Learner:
    """Accept a name, a built-in learner, a scikit-learn classifier or a function."""
    learner = _convert_learner(argument, formula)
    if formula.offsets and not learner.supports_offset:
        raise ValueError(f"Only the logit learners take an offset(); {learner.name} doesn't.")
    return learner


def _convert_learner(argument: LearnerLike, formula: Formula) -> Learner:
    names = format_values(_LEARNERS, len(_LEARNERS))
    expected = f"learner must be one of {names}, a scikit-learn classifier or a function"
    if isinstance(argument, Learner):
        return argument
    if isinstance(argument, str):
        if argument.lower() in _LEARNERS:
            return _LEARNERS[argument.lower()]
        equivalent = _R_EQUIVALENTS.get(argument.lower())
        hint = f" For R's {argument}, pass {equivalent}." if equivalent else ""
        raise ValueError(f"{expected}; got {argument!r}.{hint}")
    if hasattr(getattr(argument, "__self__", argument), "from_formula"):
        raise TypeError(
            "learner is a statsmodels model, which must be refitted on each sample. Pass a "
            'function, such as lambda data, newdata: smf.logit("y ~ x", data).fit(disp=0)'
            ".predict(newdata)."
        )
    if isinstance(argument, type):
        raise TypeError(f"learner must be an instance: write {argument.__name__}().")
    if hasattr(argument, "fit"):
        from rose_py._model.estimator_learner import wrap_estimator

        return wrap_estimator(argument, formula)
    if callable(argument):
        return FunctionLearner(argument)
    raise TypeError(f"{expected} learner(data, newdata); got {argument!r}.")


def resolve_remedy(argument: RemedyLike, model_frame: ModelFrame) -> RebalancingStrategy:
    """Accept a name or an object with `fit_resample`."""
    if not hasattr(argument, "fit_resample") or isinstance(argument, type):
        name = check_choice(
            "A remedy that has no fit_resample", argument, [*_STRATEGIES, *_ROSE_STRATEGIES]
        )
        if name in _STRATEGIES:
            return _STRATEGIES[name]
        strategy_type, options = _ROSE_STRATEGIES[name]
        return strategy_type.from_options(name, options, model_frame)
    name = type(argument).__name__
    if hasattr(argument, "get_params"):  # its repr shows the parameters that were changed
        name = " ".join(repr(argument).split()).removesuffix("()")
    if isinstance(argument, HasRoseOptions):
        return _convert_rose_sampler(name, argument, model_frame)
    from rose_py._model.sampler_adapter import SamplerAdapter

    return SamplerAdapter(name, argument)


def _convert_rose_sampler(
    name: str, sampler: SklearnObject, model_frame: ModelFrame
) -> RoseSampling:
    check_unused_parameters("in a remedy, whose rows differ in each fold.", subset=sampler.subset)
    predictors = model_frame.formula.predictors
    incomplete = [
        column for column in predictors if mask_missing(model_frame.columns[column]).any()
    ]
    if incomplete and sampler.na_action != "keep":
        raise ValueError(
            f"The remedy has na_action={sampler.na_action!r}, but there are missing values in "
            f'{format_values(incomplete)}. Drop those rows from data, or pass na_action="keep".'
        )
    carry = resolve_carried_columns(sampler.carry, predictors)
    strategy = RoseSampling.from_options(name, sampler.get_rose_options(), model_frame, carry)
    seed = sampler.random_state
    return replace(strategy, seed=int(seed)) if is_number(seed) else strategy
