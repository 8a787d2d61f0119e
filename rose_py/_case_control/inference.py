"""A fit's sampling design, and the corrections, tests and intervals that follow from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import chdtrc, fdtrc

from rose_py._case_control.design import ModelTerms, Observations
from rose_py._case_control.fitting import (
    CoefficientEstimates,
    build_binomial_likelihood,
    build_conditional_likelihood,
    fit_matched,
    fit_unmatched,
)
from rose_py._metrics.calibration import compute_prior_shift
from rose_py._metrics.survey_design import compute_critical_value
from rose_py._solvers.newton import Likelihood
from rose_py._solvers.penalized import FirthLikelihood, ProfileLikelihood
from rose_py._stored import Serializable
from rose_py._utils.checks import check_choice
from rose_py._utils.report import format_number
from rose_py._utils.threads import limit_blas_threads, map_threads
from rose_py._utils.typing import FloatArray

_DEFAULT_LEVEL = 0.95


@dataclass(frozen=True)
class FitSpecification(Serializable, tag="Method"):
    """How the rows were sampled, and how the fit corrects for it."""

    kind: str  # "prior", "weighting", "survey" (by sampling weights) or "matched"
    bias: str | None
    n_cases: float
    n_controls: float
    n_groups: int | None = None
    n_sets: int | None = None  # that contain both classes
    default_test: str = "wald"
    df: float = math.inf  # of the t distribution for Wald's tests
    uses_jackknife: bool = False  # for the covariance over few clusters
    is_cohort: bool = False
    # The fractions of the cases' and of the controls' weight that were complete, and so fitted.
    retained_fractions: tuple[float, float] = (1.0, 1.0)
    dropped_counts: tuple[float, float] = (0.0, 0.0)  # of incomplete cases and controls

    @property
    def sampled_sizes(self) -> tuple[float, float]:
        """The numbers of cases and controls before incomplete rows were dropped."""
        dropped_cases, dropped_controls = self.dropped_counts
        return self.n_cases + dropped_cases, self.n_controls + dropped_controls

    @property
    def sample_prevalence(self) -> float:
        """The positive class's fraction of the rows that were sampled."""
        cases, controls = self.sampled_sizes
        return cases / (cases + controls)

    def compute_complete_case_prevalence(self, prevalence: float) -> float:
        """Return the prevalence among the population's rows that would be complete."""
        case_fraction, control_fraction = self.retained_fractions
        return (
            prevalence
            * case_fraction
            / (prevalence * case_fraction + (1 - prevalence) * control_fraction)
        )

    @property
    def has_likelihood(self) -> bool:
        """Whether the estimates maximize a likelihood that can be profiled."""
        return self.kind in ("prior", "matched") and self.bias != "king-zeng" and not self.n_groups

    @property
    def covariance_type(self) -> str:
        """The kind of standard error, by statsmodels' name where it has one."""
        if self.kind == "survey":
            return "survey"
        if self.n_groups:
            return "cluster"
        return "HC0" if self.kind == "weighting" else "nonrobust"

    def compute_weights(
        self, observations: Observations, prevalence: float | None
    ) -> FloatArray | None:
        """Return each observation's weight in the fit, or None if the method is unweighted."""
        if prevalence is None or self.kind == "prior":
            return None
        return observations.compute_population_weights(
            self.compute_complete_case_prevalence(prevalence)
        )

    def fit(
        self, observations: Observations, names: list[str], prevalence: float | None
    ) -> CoefficientEstimates:
        """Fit the model."""
        if self.kind == "matched":
            return fit_matched(observations, names)
        weights = self.compute_weights(observations, prevalence)
        return fit_unmatched(observations, names, weights, self.bias, self.uses_jackknife)

    def build_profile(
        self, observations: Observations, estimates: CoefficientEstimates
    ) -> ProfileLikelihood:
        """Return the likelihood that the estimates maximize."""
        likelihood: Likelihood
        if self.kind == "matched":
            likelihood = build_conditional_likelihood(observations, estimates.whitening.basis)
        else:
            likelihood = build_binomial_likelihood(
                observations, estimates.whitening.transform(observations.x), None
            )
            if self.bias == "firth":
                likelihood = FirthLikelihood(likelihood)
        return ProfileLikelihood(likelihood, estimates.beta, estimates.covariance)

    def resolve_test(self, requested: str | None) -> str:
        """Return the kind of interval and test to use."""
        test = self.default_test
        if requested is not None:
            test = check_choice("method", requested, ("wald", "profile"))
        if test == "profile" and not self.has_likelihood:
            raise ValueError(
                'method="profile" needs estimates that maximize a likelihood of independent rows, '
                'so it is incompatible with method="weighting", weights=, groups= and '
                'bias="king-zeng". Use method="wald".'
            )
        return test

    def compute_shift(self, prevalence: float | None) -> float:
        """Return the log-odds shift that prior correction subtracts from the intercept."""
        if prevalence is None or self.kind != "prior" or self.is_cohort:
            return 0.0
        return compute_prior_shift(self.sample_prevalence, prevalence)

    def correct_estimates(
        self,
        estimates: CoefficientEstimates,
        prevalence: float | None,
        population_size: float | None,
    ) -> CoefficientEstimates:
        """Apply prior correction and, if the population's size is known, adjust the variance."""
        beta = estimates.beta.copy()
        beta[0] -= self.compute_shift(prevalence)
        if prevalence is None or population_size is None:
            return replace(estimates, beta=beta)
        # The class sizes were fixed by design, so their variance component is replaced by that of
        # the population's class sizes.
        direction = get_prevalence_gradient(estimates)
        cases, controls = self.sampled_sizes
        fixed_size_component = 0 if self.kind == "survey" else 1 / cases + 1 / controls
        max_component = (1 - 1e-12) / float(
            direction @ np.linalg.solve(estimates.covariance, direction)
        )
        # Firth's covariance can contain a slightly smaller component, and must stay positive.
        fixed_size_component = min(fixed_size_component, max_component)
        change = compute_prevalence_variance(prevalence, population_size) - fixed_size_component
        covariance = estimates.covariance + change * np.outer(direction, direction)
        return replace(estimates, beta=beta, covariance=covariance)

    def get_fields(self, prevalence: float | None) -> dict[str, object]:
        """Return the summary fields that describe the design and the corrections."""
        if self.kind == "matched":
            sets = f"{self.n_sets:,} informative matched sets"
            return {"design": f"{sets}, by conditional likelihood"}
        clustered = f"standard errors for {self.n_groups:,} clusters" if self.n_groups else ""
        shift = format_number(-self.compute_shift(prevalence))
        correction = {
            "prior": f"prior: the intercept moves by {shift}",
            "weighting": f"weighting, with sandwich {clustered or '(HC0) standard errors'}",
            "survey": f"sampling weights, with {clustered or 'design-based standard errors'}",
        }[self.kind]
        fields: dict[str, object] = {"sample prevalence": self.sample_prevalence}
        if self.is_cohort:
            fields = {"design": "cohort, with no correction", "prevalence": prevalence}
        elif prevalence is not None:
            fields |= {"population prevalence": prevalence, "correction": correction}
        if self.kind == "prior" and clustered:
            fields["clusters"] = f"sandwich {clustered}"
        if self.uses_jackknife:
            fields["clusters"] = f"jackknife {clustered}"
        return fields | {"bias correction": self.bias or "none"}


def get_prevalence_gradient(estimates: CoefficientEstimates) -> FloatArray:
    """Return the derivative of the coefficients with respect to logit(prevalence)."""
    return (
        np.eye(len(estimates.beta))[0]
        if estimates.prevalence_gradient is None
        else estimates.prevalence_gradient
    )


def compute_prevalence_variance(prevalence: float, population_size: float) -> float:
    """Return the variance of logit(prevalence) in a population of `population_size` rows."""
    return 1 / (population_size * prevalence) + 1 / (population_size * (1 - prevalence))


@dataclass(frozen=True)
class Inference:
    """A fit's tests and intervals, from its rows or a saved fit's `cached_statistics`."""

    specification: FitSpecification
    terms: ModelTerms
    fit: CoefficientEstimates
    corrected: CoefficientEstimates
    shift: float  # subtracted from the intercept by prior correction
    has_population_size: bool  # the likelihood doesn't account for it
    observations: Observations | None
    cached_statistics: dict[str, Any]

    @cached_property
    def pvalues(self) -> FloatArray:
        """Each coefficient's p-value, by the default test."""
        return self.compute_pvalues(self.specification.default_test)

    def compute_pvalues(self, test: str) -> FloatArray:
        """Return each coefficient's p-value."""
        statistics = self.corrected.params**2 / self.corrected.cov_params.diagonal()
        if test == "profile":
            statistics[self._profiled_slice] = self._likelihood_ratio_statistics[
                self._profiled_slice
            ]
        return compute_pvalues(statistics, 1, self.specification.df)

    def compute_limits(self, level: float, test: str) -> FloatArray:
        """Return the confidence limits, of shape (n_coefficients, 2)."""
        standard_errors = np.sqrt(self.corrected.cov_params.diagonal())
        half_widths = compute_critical_value(level, self.specification.df) * standard_errors
        limits = self.corrected.params[:, None] + half_widths[:, None] * [-1, 1]
        if test == "profile":
            profile_limits = (
                self._default_profile_limits
                if level == _DEFAULT_LEVEL
                else self._compute_profile_limits(level)
            )
            limits[self._profiled_slice] = (profile_limits - self._shifts[:, None])[
                self._profiled_slice
            ]
        return limits

    @cached_property
    def term_tests(self) -> dict[str, tuple[int, float]]:
        """The degrees of freedom and the statistic of each term that is in no interaction."""
        to_original_units = self.fit.whitening.to_original_units
        tests = {}
        nested_terms = self.terms.design.find_nested_terms()
        for term, indices in list(self.terms.get_term_indices().items())[
            int(self.terms.intercept) :
        ]:
            if term not in nested_terms:
                uses_likelihood = self.specification.has_likelihood
                statistic = self._compute_statistic(to_original_units[indices], uses_likelihood)
                tests[term] = len(indices), statistic
        return tests

    def test_contrast(
        self, contrast: FloatArray, offset: float, level: float, test: str
    ) -> tuple[float, float, float]:
        """Return the limits and p-value of `contrast` @ params + `offset`.

        `contrast` has shape (n_coefficients,), and is 0 for any intercept.
        """
        constraint = contrast @ self.fit.whitening.to_original_units
        critical_value = compute_critical_value(level, self.specification.df)
        if test == "profile":
            with limit_blas_threads():
                low, high = self._profile.find_limits(constraint, critical_value)
                statistic = self._profile.compute_statistic(constraint[None], -offset)
        else:
            estimate = float(constraint @ self.fit.beta)
            standard_error = math.sqrt(constraint @ self.fit.covariance @ constraint)
            low = estimate - critical_value * standard_error
            high = estimate + critical_value * standard_error
            statistic = ((estimate + offset) / standard_error) ** 2
        pvalue = compute_pvalues(np.array(statistic), 1, self.specification.df)
        return low + offset, high + offset, float(pvalue)

    def compute_term_pvalue(self, term: str, test: str) -> float:
        """Test all of a term's coefficients together."""
        if test == "profile" and term in self.cached_statistics.get("term_pvalues", ()):
            return self.cached_statistics["term_pvalues"][term]
        constraints = self.fit.whitening.to_original_units[self.terms.get_term_indices()[term]]
        statistic = self._compute_statistic(constraints, uses_likelihood=test == "profile")
        return float(compute_pvalues(np.array(statistic), len(constraints), self.specification.df))

    def compute_cached_statistics(self) -> dict[str, Any]:
        """Return the statistics that a saved fit's summary can't compute without the rows."""
        if self.specification.default_test != "profile":
            return {}
        return {
            "term_pvalues": {
                term: self.compute_term_pvalue(term, "profile")
                for term in self.terms.list_basis_terms()
            },
            "limits": self._default_profile_limits,
            "statistics": self._likelihood_ratio_statistics,
            "shift": self.cached_statistics.get("shift", self.shift),  # when they were computed
        }

    def _compute_statistic(self, constraints: FloatArray, uses_likelihood: bool) -> float:
        """Return the likelihood-ratio or Wald statistic for `constraints @ beta` = 0.

        `constraints` has shape (n_constraints, n_coefficients).
        """
        if uses_likelihood:
            with limit_blas_threads():
                return self._profile.compute_statistic(constraints)
        basis = np.linalg.qr(constraints.T)[0]
        estimates = self.fit.beta @ basis
        return float(estimates @ np.linalg.solve(basis.T @ self.fit.covariance @ basis, estimates))

    @cached_property
    def _profile(self) -> ProfileLikelihood:
        if self.observations is None:
            raise ValueError(
                "A likelihood ratio or profile needs the training rows, which a saved fit doesn't "
                'hold. Fit the model again or, for intervals, use method="wald".'
            )
        return self.specification.build_profile(self.observations, self.fit)

    @property
    def _profiled_slice(self) -> slice:
        """The coefficients to profile: all but an intercept that the likelihood doesn't fit."""
        is_intercept_adjusted = (
            self.has_population_size
            or self.cached_statistics.get("shift", self.shift) != self.shift
        )
        return slice(int(self.terms.intercept and is_intercept_adjusted), None)

    @property
    def _shifts(self) -> FloatArray:
        """The prior correction of each coefficient: `shift` for the first, and 0 for the rest."""
        return self.shift * (np.arange(len(self.fit.beta)) == 0)

    @cached_property
    def _likelihood_ratio_statistics(self) -> FloatArray:
        if "statistics" in self.cached_statistics:
            return self.cached_statistics["statistics"]
        return self._map_coefficients(
            lambda constraint, shift: self._profile.compute_statistic(constraint[None], shift)
        )

    @cached_property
    def _default_profile_limits(self) -> FloatArray:
        if "limits" in self.cached_statistics:
            return self.cached_statistics["limits"]
        return self._compute_profile_limits(_DEFAULT_LEVEL)

    def _compute_profile_limits(self, level: float) -> FloatArray:
        """Return the uncorrected profile limits, of shape (n_coefficients, 2)."""
        critical_value = compute_critical_value(level)
        return self._map_coefficients(
            lambda constraint, _: self._profile.find_limits(constraint, critical_value)
        )

    def _map_coefficients(self, function: Callable[[FloatArray, float], object]) -> FloatArray:
        """Apply `function` to each coefficient's constraint and prior correction, in threads."""
        pairs = zip(self.fit.whitening.to_original_units, self._shifts, strict=True)
        value_count = 0 if self.observations is None else self.observations.x.size
        with limit_blas_threads():
            return np.array(map_threads(lambda pair: function(*pair), pairs, value_count))


def compute_pvalues(statistics: FloatArray, df: FloatArray | int, residual_df: float) -> FloatArray:
    """Refer chi-squared statistics to their distribution or, with few clusters, to Hotelling's."""
    if residual_df == np.inf:
        return chdtrc(df, statistics)
    denominator_df = residual_df - df + 1
    return fdtrc(df, denominator_df, statistics * denominator_df / (df * residual_df))
