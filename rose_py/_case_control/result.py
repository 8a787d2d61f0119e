"""The result of `case_control_logit`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from scipy.special import expit

from rose_py._case_control.contrasts import (
    build_contrasts,
    compute_standardized_risks,
    estimate_unattributable_fraction,
    tabulate_contrast,
)
from rose_py._case_control.design import (
    ModelTerms,
    Observations,
    center_columns,
    find_first_occurrences,
)
from rose_py._case_control.fitting import CoefficientEstimates
from rose_py._case_control.inference import FitSpecification, Inference, compute_pvalues
from rose_py._case_control.table import TableRow, build_table_rows, tabulate_odds_ratios
from rose_py._data.frames import as_frame, get_row_index
from rose_py._data.labels import ClassResult
from rose_py._data.leakage import DUPLICATES_ADVICE
from rose_py._formula.equation import format_equation, format_sum
from rose_py._metrics.survey_design import compute_critical_value
from rose_py._serialization.files import save_json
from rose_py._solvers.linalg import compute_linear_predictor
from rose_py._utils.checks import (
    check_choice,
    check_fraction,
    check_unused_parameters,
    convert_alpha_to_level,
)
from rose_py._utils.report import Report
from rose_py._utils.threads import limit_blas_threads
from rose_py._utils.typing import FloatArray, Frame, Label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from statsmodels.genmod.generalized_linear_model import GLMResultsWrapper

RESAMPLED = "resampled"
NEEDS_PREVALENCE = (
    "{} needs prevalence=, the positive class's fraction of the population, such as 0.05. Or pass "
    "the Sample that ovun_sample returned."
)


@dataclass(frozen=True, repr=False, eq=False)
class CaseControlFit(
    ClassResult,
    tag="CaseControlFit",
    stored_names={
        "_specification": "_method",
        "_estimates": "_fit",
        "_inference_unavailable_reason": "_withheld",
        "_observations": "_observed",
        "_cached_statistics": "_kept",
    },
):
    """A logit for rows that were sampled by class. See `case_control_logit`.

    Attributes
    ----------
    prevalence : float or None
        The positive class's fraction of the population.
    population_size : float or None
    """

    prevalence: float | None
    population_size: float | None
    _specification: FitSpecification
    _terms: ModelTerms
    _estimates: CoefficientEstimates
    _inference_unavailable_reason: str | None  # RESAMPLED, or a description of the duplicates
    _observations: Observations | None
    # What a saved fit stores in place of its rows.
    _cached_statistics: dict[str, Any] = field(default_factory=dict)
    _cohort_size: float | None = None  # if the prevalence was counted in the fitted rows

    _exported = (
        "positive",
        "prevalence",
        "sample_prevalence",
        "population_size",
        "params",
        "_term_constants",
        "table",
    )

    @property
    def sample_prevalence(self) -> float:
        """The positive class's fraction of the rows, before any incomplete ones were dropped."""
        return self._specification.sample_prevalence

    @property
    def params(self) -> pd.Series:
        """The coefficients, on the population's scale. The intercept needs a prevalence."""
        return self._to_named_series(self._corrected.params)

    def cov_params(self) -> pd.DataFrame:
        """Return the coefficients' covariance."""
        self._check_inference()
        names = self._terms.names
        covariance = pd.DataFrame(self._corrected.cov_params, index=names, columns=names)
        return covariance.iloc[self._reported_slice, self._reported_slice]

    @property
    def bse(self) -> pd.Series:
        """The standard errors."""
        self._check_inference()
        return self._to_named_series(np.sqrt(self._corrected.cov_params.diagonal()))

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided p-values: Wald's or, with Firth, of the penalized likelihood ratio."""
        self._check_inference()
        return self._to_named_series(self._inference.pvalues)

    def conf_int(self, alpha: float = 0.05, *, method: str | None = None) -> pd.DataFrame:
        """Return intervals, in columns 0 and 1 as statsmodels does.

        Parameters
        ----------
        alpha : float
            One minus the intervals' level.
        method : {"wald", "profile"}, optional
            By default "profile" with Firth's correction, and otherwise "wald".
        """
        self._check_inference()
        limits = self._inference.compute_limits(
            convert_alpha_to_level(alpha), self._specification.resolve_test(method)
        )
        return pd.DataFrame(limits, self._terms.names, copy=True)[self._reported_slice]

    def odds_ratios(self, alpha: float = 0.05, *, method: str | None = None) -> pd.DataFrame:
        """Return each slope's `odds_ratio` and, if available, its `low` and `high` limits."""
        table = self.params.to_frame("odds_ratio")
        if not self._inference_unavailable_reason:
            table[["low", "high"]] = self.conf_int(alpha, method=method).to_numpy()
        slope_count = len(self._terms.names) - self._terms.intercept
        with np.errstate(over="ignore"):  # a column in tiny units has an enormous ratio per unit
            return np.exp(table.tail(slope_count))

    def drop1(self) -> pd.DataFrame:
        """Test each term as a whole: its `df`, chi-squared `statistic` and `pvalue`.

        The test is of the likelihood ratio where there is a likelihood, and otherwise Wald's, with
        the design's covariance. As in R, a term that is part of an interaction has no row.
        """
        self._check_inference()
        tests = self._inference.term_tests
        table = pd.DataFrame(list(tests.values()), index=list(tests), columns=["df", "statistic"])
        df, statistic = table.to_numpy(float).T
        return table.assign(pvalue=compute_pvalues(statistic, df, self._specification.df))

    def table(self, alpha: float = 0.05, *, method: str | None = None) -> pd.DataFrame:
        """Tabulate each slope for a paper, with a row for each factor's `reference` level.

        The other columns are `term`, `level`, `cases`, `controls`, `odds_ratio`, `low`, `high` and
        `pvalue`. The interval and the p-value are of the same `method`. With interactions,
        `measure` says what each ratio is, and a main effect counts the rows that it applies to. A
        spline or polynomial has one row, with only the p-value of the whole term.
        """
        odds_ratios = self.odds_ratios(alpha, method=method)
        rows = [TableRow(*row) for row in self._table_rows]
        if not self._inference_unavailable_reason:
            test = self._specification.resolve_test(method)
            pvalues = self._inference.compute_pvalues(test)
            odds_ratios["pvalue"] = pvalues[int(self._terms.intercept) :]
            for term in {row.name for row in rows}.intersection(self._terms.list_basis_terms()):
                odds_ratios.loc[term, "pvalue"] = self._inference.compute_term_pvalue(term, test)
        return tabulate_odds_ratios(rows, odds_ratios)

    def compute_odds_ratio(
        self,
        a: Mapping[Label, object],
        b: Mapping[Label, object],
        *,
        at: Mapping[Label, object] | None = None,
        alpha: float = 0.05,
        method: str | None = None,
    ) -> pd.Series:
        """Return the odds ratio of setting `a` against `b`: `estimate`, `low`, `high`, `pvalue`.

        Parameters
        ----------
        a, b : dict
            Values for some predictors, such as ``{"age": 70}`` and ``{"age": 50}``.
        at : dict, optional
            Values for the other predictors. Only those that interact with `a` and `b` need one.
        alpha, method
            As in `conf_int`.
        """
        table = self._tabulate_odds_ratios([a, b], at, alpha, method)
        return table.iloc[0].rename("odds_ratio")

    def compute_attributable_fraction(
        self, reference: Mapping[Label, object], *, alpha: float = 0.05
    ) -> pd.Series:
        """Return the fraction of cases that would not occur if every row had `reference`'s values.

        It is Bruzzi's formula, which takes odds ratios for risk ratios, as is valid for a rare
        outcome. The result has `estimate`, and the `low` and `high` limits at level 1 - `alpha`.
        """
        self._check_inference()
        critical_value = self._compute_critical_value(alpha)
        with limit_blas_threads():
            remaining, variance = estimate_unattributable_fraction(
                reference,
                self._require_observations("An attributable fraction"),
                self._terms,
                self._specification,
                self._estimates,
                self.prevalence,
            )
        half_width = critical_value * np.sqrt(max(variance, 0)) / remaining  # of the logarithm
        values = 1 - remaining * np.exp([0, half_width, -half_width])
        return pd.Series(values, ["estimate", "low", "high"], name="attributable_fraction")

    def format_equation(self) -> str:
        """Return the equation of `predict`'s log-odds, with any splines and centers written out."""
        params = self.params.to_dict()
        constant = "+ an unknown intercept"
        if self.prevalence is not None:
            constant = format_sum([(params.get("Intercept", 0.0) + self._estimates.flic_shift, "")])
        return format_equation(self._terms.design, params, constant)

    def contrast(
        self, a: Mapping[Label, object], b: Mapping[Label, object], *, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Compare the population's mean risk under two settings of some predictors.

        Parameters
        ----------
        a, b : dict
            Values for some predictors, such as ``{"smoker": "yes"}``. The others are unchanged.
        alpha : float
            One minus the intervals' level. They take the prevalence as known, unless there is a
            `population_size`, or the rows are a cohort.

        Returns
        -------
        DataFrame
            `risk_a`, `risk_b`, `difference` and `ratio`, each with `estimate`, `low` and `high`.
        """
        self._check_inference()
        prevalence = self._require_prevalence()
        critical_value = self._compute_critical_value(alpha)
        observations = self._require_observations("contrast()")
        population_size = self.population_size or self._cohort_size
        with limit_blas_threads():
            risks, covariance = compute_standardized_risks(
                settings=(a, b),
                observations=observations,
                terms=self._terms,
                specification=self._specification,
                estimates=self._estimates,
                prevalence=prevalence,
                population_size=population_size,
            )
        return tabulate_contrast(risks, covariance, critical_value)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as JSON, without its rows, for `rose_py.load`."""
        statistics = {"lines": [tuple(row) for row in self._table_rows]}
        if not self._inference_unavailable_reason:
            statistics |= self._inference.compute_cached_statistics()
        terms = replace(self._terms, schema=self._terms.schema.drop_row_values())
        without_rows = replace(
            self, _terms=terms, _observations=None, _cached_statistics=statistics
        )
        save_json(without_rows, path)

    def predict(
        self,
        newdata: Frame | pd.Series | Mapping[Label, object] | None = None,
        *,
        interval: bool = False,
        alpha: float = 0.05,
        unknown: Literal["error", "nan"] = "error",
    ) -> pd.Series | pd.DataFrame:
        """Return the positive class's probabilities in the population.

        Parameters
        ----------
        newdata : DataFrame, dict or Series, optional
            By default, the rows fitted. A row gets NaN if a term is missing or undefined in it.
        interval : bool
            Return a table of `probability`, `low` and `high`.
        alpha : float
            One minus the intervals' level.
        unknown : {"error", "nan"}
            Whether a level that was not in the training rows raises an error or gives NaN.
        """
        self._require_prevalence()
        estimates = self._corrected
        x, offset, index = self._prepare_prediction_rows(newdata, unknown)
        z = center_columns(x, estimates.whitening.center)
        log_odds = (
            compute_linear_predictor(estimates.beta @ estimates.whitening.basis, z)
            + estimates.flic_shift
        )
        log_odds += 0 if offset is None else offset
        probability = pd.Series(expit(log_odds), index, name="probability")
        if not interval:
            return probability
        self._check_inference()
        z = estimates.whitening.whiten(z)
        standard_errors = np.sqrt(np.einsum("jn,jn->n", estimates.covariance @ z, z))
        critical_value = self._compute_critical_value(alpha)
        half_widths = critical_value * standard_errors
        low = expit(log_odds - half_widths)
        high = expit(log_odds + half_widths)
        return probability.to_frame().assign(low=low, high=high)

    def with_prevalence(self, value: float) -> CaseControlFit:
        """Return the fit for another prevalence, for a sensitivity analysis."""
        prevalence = check_fraction("prevalence", value)
        estimates = self._estimates
        self._check_unmatched()
        if self._specification.kind == "prior" and not self._terms.intercept:
            raise ValueError(
                f"prevalence={value!r} shifts the intercept, but the formula has none."
            )
        if self._specification.kind != "prior":
            with limit_blas_threads():
                estimates = self._specification.fit(
                    self._require_observations("Refitting"), self._terms.names, prevalence
                )
        specification = replace(self._specification, is_cohort=False)
        return replace(
            self,
            prevalence=prevalence,
            _estimates=estimates,
            _specification=specification,
            _cohort_size=None,
        )

    @cached_property
    def glm(self) -> GLMResultsWrapper:
        """The statsmodels results, without prior correction. An unavailable covariance is NaN."""
        from rose_py._case_control.glm import build_glm, build_glm_results

        self._check_unmatched()
        observations = self._require_observations("statsmodels' GLM")
        estimates = self._estimates
        specification = self._specification
        model = build_glm(
            self._terms, observations, specification.compute_weights(observations, self.prevalence)
        )
        covariance = estimates.cov_params * (np.nan if self._inference_unavailable_reason else 1)
        return build_glm_results(
            model,
            self._terms,
            estimates.params,
            covariance,
            method=specification.bias or "newton",
            cov_type=specification.covariance_type,
            residual_df=specification.df,
            iterations=estimates.iterations,
        )

    def plot(
        self,
        ax: Axes | None = None,
        *,
        term: str | None = None,
        at: Mapping[Label, object] | None = None,
    ) -> Axes:
        """Draw a forest plot of `table()` or, for the numeric column `term`, its odds ratio curve.

        The curve is against the column's median, with a 95% Wald band. `at` is as in
        `compute_odds_ratio`.
        """
        from rose_py import _plotting

        if term is None:
            check_unused_parameters("without term=.", at=at)
            return _plotting.plot_odds_ratios(ax, self.table(), self.positive)
        name = check_choice("term, a numeric column,", term, list(self._terms.schema.numeric))
        dataset = self._require_observations("The range of a curve").dataset
        if dataset is None:
            raise ValueError("The range of a curve needs the training columns. Refit the model.")
        values = dataset.numeric_values[dataset.schema.numeric[name]]
        low, median, high = np.nanquantile(values, [0.01, 0.5, 0.99]).tolist()
        grid = np.linspace(low, high, 100)
        curve = self._tabulate_odds_ratios([{name: x} for x in [*grid, median]], at, 0.05, "wald")
        return _plotting.plot_odds_ratio_curve(
            ax, curve.set_axis(grid), name, median, self.positive
        )

    def _tabulate_odds_ratios(
        self,
        settings: list[Mapping[Label, object]],
        at: Mapping[Label, object] | None,
        alpha: float,
        method: str | None,
    ) -> pd.DataFrame:
        """Return the odds ratio of each of `settings` against the last one."""
        self._check_inference()
        level = convert_alpha_to_level(alpha)
        test = self._specification.resolve_test(method)
        rows = []
        for contrast, offset in zip(*build_contrasts(self._terms, settings, at or {}), strict=True):
            estimate = contrast @ self._estimates.params + offset
            low, high, pvalue = estimate, estimate, np.nan
            if contrast.any():
                low, high, pvalue = self._inference.test_contrast(contrast, offset, level, test)
            rows.append([*np.exp([estimate, low, high]), pvalue])
        return pd.DataFrame(rows, columns=["estimate", "low", "high", "pvalue"])

    def _list_exported(self) -> tuple[str, ...]:
        inference = ("bse", "pvalues", "conf_int", "cov_params")
        return self._exported + (() if self._inference_unavailable_reason else inference)

    @property
    def _term_constants(self) -> dict[str, Any]:
        return self._terms.design.get_fitted_constants()

    @property
    def _corrected(self) -> CoefficientEstimates:
        return self._specification.correct_estimates(
            self._estimates, self.prevalence, self.population_size
        )

    @cached_property
    def _inference(self) -> Inference:
        return Inference(
            specification=self._specification,
            terms=self._terms,
            fit=self._estimates,
            corrected=self._corrected,
            shift=self._specification.compute_shift(self.prevalence),
            has_population_size=self.population_size is not None,
            observations=self._observations,
            cached_statistics=self._cached_statistics,
        )

    @property
    def _table_rows(self) -> list[TableRow]:
        if self._observations is None:
            return self._cached_statistics["lines"]
        return build_table_rows(self._terms, self._observations)

    @property
    def _reported_slice(self) -> slice:
        """The coefficients to report: all but the intercept if there is no prevalence."""
        return slice(int(self.prevalence is None and self._terms.intercept), None)

    def _compute_critical_value(self, alpha: float) -> float:
        return compute_critical_value(convert_alpha_to_level(alpha), self._specification.df)

    def _to_named_series(self, values: FloatArray) -> pd.Series:
        """Label the reported entries of `values`, of shape (n_coefficients,)."""
        return pd.Series(
            values[self._reported_slice], self._terms.names[self._reported_slice], copy=True
        )

    def _require_observations(self, purpose: str) -> Observations:
        if self._observations is None:
            raise ValueError(f"{purpose} needs the training rows, which a saved fit doesn't hold.")
        return self._observations

    def _prepare_prediction_rows(
        self, newdata: Frame | pd.Series | Mapping[Label, object] | None, unknown: str
    ) -> tuple[FloatArray, FloatArray | None, pd.Index]:
        """Return the design matrix (n_columns, n_rows), offset and index of the rows to predict."""
        allow_new_levels = check_choice("unknown", unknown, ("error", "nan")) == "nan"
        if newdata is not None:
            frame = as_frame(newdata)
            dataset = self._terms.schema.encode(frame, allow_new_levels=allow_new_levels)
            if not allow_new_levels:
                self._terms.design.check_levels(dataset)
            offset = self._terms.design.compute_offset(dataset, strict=False)
            return self._terms.build_matrix(dataset, strict=False), offset, get_row_index(frame)
        observations = self._require_observations("predict() without newdata")
        first_indices = (
            slice(None)
            if observations.row_indices is None
            else find_first_occurrences(observations.row_indices)
        )
        offset = None if observations.offset is None else observations.offset[first_indices]
        return observations.x[:, first_indices], offset, observations.index[first_indices]

    def _check_inference(self) -> None:
        if self._inference_unavailable_reason:
            raise ValueError(self._explain_unavailable_inference())

    def _explain_unavailable_inference(self) -> str:
        is_marked = self._inference_unavailable_reason == RESAMPLED
        cause = (
            "come from ROSE or over-sampling"
            if is_marked
            else f"look over-sampled ({self._inference_unavailable_reason})"
        )
        message = (
            f"Standard errors, intervals and p-values are withheld. The rows {cause}, so they are "
            "not independent observations, and intervals from them seldom cover the true value. "
            "For inference, fit the original rows or an under-sample."
        )
        return message if is_marked else f"{message} {DUPLICATES_ADVICE}"

    def _check_unmatched(self) -> None:
        if self._specification.kind == "matched":
            raise ValueError(
                "A formula with strata() is fitted by conditional likelihood, which gives odds "
                "ratios, but no intercept, risks or GLM."
            )

    def _require_prevalence(self) -> float:
        self._check_unmatched()
        if self.prevalence is None:
            raise ValueError(NEEDS_PREVALENCE.format("A risk"))
        return self.prevalence

    def _repr_html_(self) -> str:
        # Profile intervals take many more fits, so only `summary` computes them.
        return self._build_report(self._specification.default_test == "wald").to_html()

    def _build_report(self, include_tables: bool) -> Report:
        fields = self._class_summary.get_fields() | self._specification.get_fields(self.prevalence)
        population_size = self.population_size
        has_fixed_sizes = not (self._inference_unavailable_reason or self._specification.is_cohort)
        notes = []
        if self._inference_unavailable_reason:
            notes.append(self._explain_unavailable_inference())
        if self.prevalence is None:
            if self._terms.intercept:
                notes.append(NEEDS_PREVALENCE.format("The population's intercept, or a risk,"))
        elif has_fixed_sizes and (
            population_size or self._specification.covariance_type in ("nonrobust", "HC0")
        ):
            fields["intercept's variance"] = (
                f"adjusted for a population of {population_size:,.0f}"
                if population_size
                else "unadjusted, so conservative"
            )
        table = self.params.to_frame("coef")
        if not self._inference_unavailable_reason:
            table["std err"] = self.bse
        if include_tables and not self._inference_unavailable_reason:
            if self._specification.default_test == "wald":
                fields["tests and intervals"] = "Wald's"
                statistic = "z" if self._specification.df == np.inf else "t"
                table[statistic] = self.params / self.bse
                table[f"P>|{statistic}|"] = self.pvalues
            else:
                fields["tests and intervals"] = "penalized likelihood ratio, and its profile"
                table["P>chi2"] = self.pvalues
            table[["[0.025", "0.975]"]] = self.conf_int().to_numpy()
        return Report("Case-control logistic regression", fields, {"Coefficients": table}, notes)
