"""`fit_model` and its result."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from rose_py._data.dataset import Dataset, Schema
from rose_py._data.frames import Groups, RowArgument, as_frame, get_row_index
from rose_py._data.labels import ClassResult
from rose_py._formula.equation import format_equation, format_imputations, format_sum
from rose_py._model.arguments import (
    LearnerLike,
    RemedyLike,
    read_population_sample,
)
from rose_py._model.calibration import select_probe_rows
from rose_py._model.procedure import FittedPipeline, PipelineOutput
from rose_py._sampling.api import Sample
from rose_py._serialization.files import FilePath, save_json, write_atomically
from rose_py._utils.checks import check_real, format_values
from rose_py._utils.columns import to_labels
from rose_py._utils.report import Report, format_number
from rose_py._utils.threads import limit_blas_threads
from rose_py._utils.typing import FloatArray, Frame, Label
from rose_py.learners.base import ModelOutput, ResponseScale
from rose_py.learners.logit import LinearPredictor
from rose_py.learners.tree import TreePredictor
from rose_py.stream import Seed, as_stream, draw_seed

_CORE_LIBRARIES = ("numpy", "pandas", "scipy")


@dataclass(frozen=True, repr=False, eq=False)
class Model(ClassResult, tag="Model"):
    """A fitted and calibrated model that scores raw rows. See `fit_model`.

    Attributes
    ----------
    formula, learner, remedy : str
    seed : int
    versions : dict
        The versions of the libraries that it was fitted with.
    """

    formula: str
    learner: str
    remedy: str
    seed: int
    versions: dict[str, str]
    _schema: Schema
    _pipeline: FittedPipeline
    _scale: ResponseScale
    _default_threshold: float
    _threshold: float | None
    _provenance: dict[str, object]
    _prediction_quartiles: FloatArray  # on some training rows: a fingerprint of any learner

    _exported = (
        "positive",
        "formula",
        "learner",
        "remedy",
        "seed",
        "threshold",
        "_prediction_quartiles",
    )

    @property
    def threshold(self) -> float:
        """The lowest prediction that `predict_class` calls positive."""
        return self._default_threshold if self._threshold is None else self._threshold

    @property
    def estimators(self) -> list[Any]:
        """The fitted third-party estimators, if any. Their response is coded as 0 and 1."""
        estimators = (predictor.get_estimator() for predictor in self._pipeline.ensemble.predictors)
        return [estimator for estimator in estimators if estimator is not None]

    @property
    def params(self) -> pd.Series:
        """The coefficients of a logit, calibration included."""
        ensemble = self._pipeline.ensemble
        predictor = self._get_linear_predictor()
        if "Intercept" in predictor.encoder.design.column_names:
            raise AttributeError("params can't list a predictor named 'Intercept'. Rename it.")
        params = pd.Series(predictor.compute_coefficients(), dtype=float)
        intercept = params.get("Intercept", 0.0) - ensemble.mean_shift
        if ensemble.sigmoid is not None:
            params *= ensemble.sigmoid.slope
            intercept = ensemble.sigmoid.intercept + ensemble.sigmoid.slope * intercept
            for offset in predictor.encoder.design.offsets:
                params[offset.node.label] = ensemble.sigmoid.slope
        if intercept or "Intercept" in params:
            params["Intercept"] = intercept
        return params

    def format_equation(self) -> str:
        """Return a logit's equation, with its splines, centers and imputed values written out."""
        params = self.params.to_dict()
        constant = format_sum([(params.get("Intercept", 0.0), "")])
        encoder = self._get_linear_predictor().encoder
        assert self._pipeline.imputer is not None
        lines = [format_equation(encoder.design, params, constant)]
        lines += format_imputations(
            encoder.design,
            by_input=self._pipeline.imputer.fill_values,
            by_column=encoder.fill_values,
            time_columns=self._schema.list_time_columns(),
        )
        return "\n".join(lines)

    def predict(self, newdata: Frame | Mapping[Label, object]) -> pd.Series:
        """Return the probability of the positive class, or the learner's score if it has none.

        Parameters
        ----------
        newdata : DataFrame or dict
            A pandas, Polars or Dask frame, an Arrow table, or a dict of columns or of one row's
            values. Extra columns are ignored. A Dask frame gives a lazy Dask Series.
        """
        if nw.dependencies.is_dask_dataframe(newdata):
            return self._map_partitions(self.predict, newdata)
        frame = as_frame(newdata)
        values = self._predict_output(frame).corrected.to_response()
        is_probability = self._scale in ("log-odds", "probability")
        return pd.Series(
            values, get_row_index(frame), name="probability" if is_probability else "score"
        )

    def predict_class(self, newdata: Frame | Mapping[Label, object]) -> pd.Series:
        """Return the positive label where `predict` reaches `threshold`, and else the other."""
        if nw.dependencies.is_dask_dataframe(newdata):
            return self._map_partitions(self.predict_class, newdata)
        frame = as_frame(newdata)
        output = self._predict_output(frame)
        is_positive = output.classify(output.corrected.to_response(), self._threshold)
        labels = self._schema.labels.take(is_positive.astype(np.intp))
        name = self._schema.formula.response
        # A saved model holds nullable labels as objects.
        return pd.Series(labels, get_row_index(frame), labels.dtype, name=name).infer_objects()

    def with_threshold(self, value: float) -> Model:
        """Return the same model with another `threshold`."""
        return replace(self, _threshold=check_real("threshold", value))

    def save(self, path: FilePath) -> None:
        """Write the model for `rose_py.load`.

        A built-in learner is written as JSON, without training rows. Any other is pickled, and
        `load` then needs ``allow_pickle=True``.
        """
        if all(predictor.is_builtin for predictor in self._pipeline.ensemble.predictors):
            save_json(self, path)
            return
        try:
            contents = pickle.dumps(self)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise ValueError(
                f"learner={self.learner!r} can't be pickled ({error}). Define its functions and "
                "classes at the top level of a module."
            ) from error
        write_atomically(path, contents)

    def _list_exported(self) -> tuple[str, ...]:
        return self._exported + ("params", "_term_constants") * hasattr(self, "params")

    @property
    def _term_constants(self) -> dict[str, Any]:
        return self._get_linear_predictor().encoder.design.get_fitted_constants()

    def _get_linear_predictor(self) -> LinearPredictor:
        predictor, *others = self._pipeline.ensemble.predictors
        if others or not isinstance(predictor, LinearPredictor):
            raise AttributeError(
                f"params needs a single logit; this model has learner={self.learner!r} and "
                f"remedy={self.remedy!r}."
            )
        return predictor

    def _map_partitions(self, method: Any, frame: Any) -> Any:
        """Return a lazy Series. A missing column raises now, from the empty partition."""
        empty = pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in frame.dtypes.items()})
        result = method(empty)
        return frame.map_partitions(method, meta=(result.name, result.dtype))

    def _predict_output(self, frame: Frame) -> PipelineOutput:
        dataset = self._schema.encode(frame, allow_new_levels=True)
        if not len(dataset):
            empty = ModelOutput(np.empty(0), self._scale)
            return PipelineOutput(empty, empty, self._default_threshold)
        self._check_level_types(dataset)
        with limit_blas_threads():
            output = self._pipeline.predict(dataset)
        if self._scale == "score":  # a few scores can lie between 0 and 1 by chance
            return output.as_scores()
        if output.corrected.scale == "score":
            values = output.corrected.values
            raise ValueError(
                f"learner={self.learner!r} gave probabilities for its training rows, but now gives "
                f"values from {values.min():g} to {values.max():g}."
            )
        return output

    def _check_level_types(self, dataset: Dataset) -> None:
        """Raise if text became numbers or the reverse, which would make every level unseen."""
        for name, known in self._schema.levels.items():
            labels = to_labels(dataset.schema.levels[name]) if len(known) else []
            known_types = {isinstance(label, str) for label in labels[: len(known)]}
            unseen = [x for x in labels[len(known) :] if isinstance(x, str) not in known_types]
            if unseen:
                raise ValueError(
                    f"Column {name!r} holds {format_values(unseen, 3)}, but its levels in the fit "
                    f"were {format_values(labels[: len(known)], 3)}. Convert it to the same type."
                )

    def _build_report(self, include_tables: bool) -> Report:
        pipeline = self._pipeline
        fields = self._class_summary.get_fields() | {
            "formula": self.formula,
            "learner": f"{self.learner}, with the remedy {self.remedy}",
            "prevalence": pipeline.prevalence,
            "calibration": "none",
            "missing values": "imputed with training means and modes",
        }
        fields |= pipeline.describe()
        if self._schema.levels:
            fields["unseen levels"] = pipeline.ensemble.predictors[0].describe_unseen_levels()
        fields |= {"threshold": self.threshold, "seed": str(self.seed)}
        predictor, *others = pipeline.ensemble.predictors
        rules = {}
        if isinstance(predictor, TreePredictor) and not others:
            rules["Rules (* marks a leaf)"] = self._tabulate_rules(predictor)
        if not include_tables:
            return Report("Fitted model", fields, rules)
        fields |= self._provenance
        fields["versions"] = ", ".join(f"{name} {text}" for name, text in self.versions.items())
        summary_tables = {"Columns": self._tabulate_columns()}
        if hasattr(self, "params"):
            summary_tables["Coefficients"] = self.params.to_frame("coef")
        return Report("Fitted model", fields, summary_tables | rules)

    def _tabulate_rules(self, tree: TreePredictor) -> pd.DataFrame:
        """Return each node's condition, its rows in the sample, and its calibrated prediction."""
        labels = []
        nodes = []
        for depth, condition, node in tree.iter_nodes():
            labels.append("| " * depth + condition + ("" if node.children else " *"))
            nodes.append(node)
        rates = ModelOutput(np.array([node.positive_rate for node in nodes]), "probability")
        _, calibrated = self._pipeline.ensemble.combine([rates])
        row_counts = [node.row_count for node in nodes]
        return pd.DataFrame({"rows": row_counts, "probability": calibrated.to_response()}, labels)

    def _tabulate_columns(self) -> pd.DataFrame:
        imputer = self._pipeline.imputer
        assert imputer is not None
        rows = {
            name: (
                self._pipeline.missing_counts.get(name, 0),
                format_number(imputer.fill_values.get(name, "(not imputed)")),
                name in imputer.indicator_columns,
            )
            for name in self._schema.formula.predictors
        }
        columns = ["missing in training", "imputed as", "indicator"]
        return pd.DataFrame.from_dict(rows, "index", columns=columns)


def fit_model(
    formula: str,
    data: Frame | Sample,
    learner: LearnerLike = "logit",
    *,
    remedy: RemedyLike = "none",
    calibration: str = "auto",
    threshold: float | None = None,
    prevalence: float | None = None,
    weights: RowArgument = None,
    groups: Groups = None,
    time: RowArgument = None,
    positive: Label | None = None,
    seed: Seed = None,
) -> Model:
    """Impute, rebalance, fit and calibrate: the fit that `evaluate` scores on each training set.

    Parameters
    ----------
    formula : str
        An R formula.
    data : DataFrame or Sample
        Raw rows, which may have text and missing values. A `Sample` from under-sampling supplies
        the prevalence and the positive class.
    learner : str, estimator or callable
        "logit" or another of `rose_py.learners`; a scikit-learn classifier or pipeline; or a
        function ``learner(data, newdata)`` of two pandas frames that returns the positive class's
        scores.
    remedy : str or sampler
        How the classes are rebalanced: "none", "weights", "under", "over", "both", "rose",
        "rose_rank", "rose_ensemble", "ensemble", or an object with `fit_resample`.
    calibration : {"auto", "sigmoid", "prior", "none"}
        "prior" shifts the log-odds by the known change in prevalence. "sigmoid" refits their
        intercept and slope on held-out training rows. "auto" keeps prior correction for a logit,
        or with no rebalancing, if the mean prediction confirms it, and otherwise fits the sigmoid.
    threshold : float, optional
        The lowest prediction to call positive. By default the prevalence, or the learner's own.
    prevalence : float, optional
        The positive class's fraction of the population, if the rows were sampled by class.
    weights : str or array_like, optional
        Sampling weights, or their column: one over each row's probability of being sampled.
    groups : str, array_like or False, optional
        Each row's group, such as a patient, or its column. A group stays on one side of every
        split. False declares that the rows are independent.
    time : str or array_like, optional
        Each row's time, or its column. Every split then trains only on earlier rows.
    positive : label, optional
        As in `roc_curve`.
    seed : int, RStream, Generator or RandomState, optional

    Returns
    -------
    Model

    Examples
    --------
    >>> from rose_py.datasets import make_hacide
    >>> model = fit_model("cls ~ .", make_hacide(seed=1), remedy="under", seed=1)
    >>> model.threshold, model.predict_class({"x1": [0, 0], "x2": [1, -3]}).tolist()
    (0.02, [0, 1])
    """
    threshold = None if threshold is None else check_real("threshold", threshold)
    training_data = read_population_sample(
        formula,
        data,
        positive=positive,
        groups=groups,
        time=time,
        weights=weights,
        prevalence=prevalence,
    )
    dataset = training_data.dataset
    procedure = training_data.build_procedure(learner, remedy, calibration)
    if procedure.holds_out_rows(dataset):
        training_data.check_leakage()
    else:
        training_data.check_duplicates()
    stream = as_stream(seed)
    with limit_blas_threads():
        pipeline = procedure.fit(dataset, draw_seed(stream))
        output = pipeline.predict(select_probe_rows(dataset, max_rows=500))
    model = Model(
        _class_summary=training_data.class_summary,
        formula=formula,
        learner=procedure.learner.name,
        remedy=procedure.strategy.name,
        seed=stream.seed,
        versions={},
        _schema=dataset.schema.drop_row_values(),
        _pipeline=pipeline,
        _scale=output.corrected.scale,
        _default_threshold=output.default_threshold,
        _threshold=threshold,
        _prediction_quartiles=np.quantile(
            output.corrected.to_response(), [0.25, 0.5, 0.75], method="lower"
        ),
        _provenance=training_data.describe_provenance({procedure.learner.name: procedure.learner}),
    )
    return replace(model, versions=_get_versions(model.estimators))


def _get_versions(estimators: list[Any]) -> dict[str, str]:
    """Return the versions of rose_py, its numerical libraries and those of `estimators`."""
    packages = ["rose_py", *_CORE_LIBRARIES]
    if estimators:
        from rose_py._model.estimator_adapter import iter_subestimators

        parts = iter_subestimators(estimators[0])
        packages += ["sklearn", *(type(part).__module__.partition(".")[0] for part in parts)]
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in packages}
    return {name: str(version) for name, version in versions.items() if version}
