"""statsmodels' binomial GLM. Importing this module is slow, so the first fit imports it."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod.families import Binomial as BinomialFamily
from statsmodels.genmod.generalized_linear_model import GLM, GLMResults, GLMResultsWrapper
from statsmodels.stats.contrast import MultiCompResult, t_test_multi

from rose_py._case_control.design import ModelTerms, Observations, find_first_occurrences
from rose_py._data.frames import as_frame, get_column_positions, get_row_index
from rose_py._solvers.binomial import BinomialLikelihood
from rose_py._solvers.linalg import add_intercept
from rose_py._utils.threads import BATCH_SIZE, generate_batches
from rose_py._utils.typing import FloatArray, IndexArray

_MAX_ITERATIONS = 20


class LogitGLM(GLM):
    """A binomial GLM that tolerates probabilities that round to 0 or 1."""

    def initialize(self) -> None:
        """Set the degrees of freedom without a slow SVD, since the columns have full rank."""
        column_count = self.exog.shape[1]
        weights = self.freq_weights
        self.wnobs = len(self.exog) if weights is None else weights.sum()
        self.df_model = column_count - 1
        self.df_resid = self.wnobs - column_count

    def hessian(
        self, params: FloatArray, scale: float | None = None, observed: bool = True
    ) -> FloatArray:
        """Use the expected information. For a logit the observed one is equal, but can be 0/0."""
        x = self.exog
        factor = self.hessian_factor(params, scale, observed=False)
        # Batches avoid a copy of the whole matrix.
        batches = generate_batches(len(x), max(BATCH_SIZE // x.shape[1], 2 * x.shape[1]))
        return -np.sum([(x[batch].T * factor[batch]) @ x[batch] for batch in batches], axis=0)


@np.errstate(all="ignore")  # a probability of 0 affects only the unused log-likelihood
def refine_with_statsmodels(
    likelihood: BinomialLikelihood, start: FloatArray, intercept: bool
) -> tuple[FloatArray, FloatArray, int]:
    """Run statsmodels' Newton solver. Return the coefficients, covariance and iteration count."""
    options = {
        "offset": likelihood.offset,
        "var_weights": likelihood.weights,
        "hasconst": intercept,
    }
    glm = LogitGLM(likelihood.y, likelihood.z.T, BinomialFamily(), **options)
    results = glm.fit(start, maxiter=_MAX_ITERATIONS, method="newton", warn_convergence=False)
    if not results.mle_retvals["converged"]:
        max_score = np.abs(glm.score(results.params)).max()
        raise ValueError(
            f"statsmodels' Newton solver did not converge in {_MAX_ITERATIONS} iterations "
            f"(largest absolute score {max_score:.3g}). Use fewer terms, "
            "or rescale the columns."
        )
    return results.params, results.cov_params(), results.mle_retvals["iterations"]


class FormulaResults(GLMResults):
    """GLM results with the formula's terms, since statsmodels never parses the formula."""

    terms: ModelTerms

    def predict(self, exog: Any = None, transform: bool = True, *args: Any, **kwargs: Any) -> Any:
        """Predict from a frame of the formula's columns, or from a matrix."""
        exog, kwargs = self._prepare_exog(exog, transform, kwargs)
        return super().predict(exog, False, *args, **kwargs)

    def get_prediction(self, exog: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Predict with intervals, from a frame of the formula's columns or from a matrix."""
        exog, kwargs = self._prepare_exog(exog, kwargs.get("transform", True), kwargs)
        return super().get_prediction(exog, *args, **kwargs)

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: list[tuple[str, FloatArray]] | None = None,
        combine_terms: list[str] | None = None,
        scalar: bool = True,
    ) -> Any:
        """Test each term, a factor or spline as a whole."""
        identity = np.eye(len(self.params))
        term_indices = self.terms.get_term_indices().items()
        term_constraints = [
            (name, identity[indices])
            for name, indices in term_indices
            if len(indices) > skip_single
        ]
        constraints = term_constraints + (extra_constraints or [])
        return super().wald_test_terms(True, constraints, combine_terms, scalar)

    def t_test_pairwise(
        self,
        term_name: str,
        method: str | list[str] = "hs",
        alpha: float = 0.05,
        factor_labels: list[str] | None = None,
    ) -> MultiCompResult:
        """Test the difference between each pair of a factor's levels."""
        levels, coding = self.terms.design.get_factor_coding(term_name)
        labels = factor_labels or levels
        pairs = list(combinations(range(len(levels)), 2))
        contrasts = np.zeros((len(pairs), len(self.params)))
        contrasts[:, self.terms.get_term_indices()[term_name]] = [
            coding[:, b] - coding[:, a] for a, b in pairs
        ]
        names = [f"{labels[b]}-{labels[a]}" for a, b in pairs]
        table = t_test_multi(self, contrasts, method, alpha, contrast_names=names)
        return MultiCompResult(
            result_frame=table,
            contrasts=contrasts,
            term=term_name,
            contrast_labels=names,
            term_encoding_matrix=coding.T,
        )

    def _prepare_exog(
        self, exog: Any, transform: bool, options: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        """Convert a frame to a design matrix, and add its offset to `options`."""
        names = self.terms.names
        if exog is None or not transform or isinstance(exog, np.ndarray | list):
            return exog, options
        frame = as_frame(exog)
        predictors = self.terms.schema.formula.predictors
        has_predictors = set(predictors) <= set(get_column_positions(frame))
        is_matrix = isinstance(frame, pd.DataFrame) and set(names) <= set(frame)
        if is_matrix and not has_predictors:
            return frame[names], options
        dataset = self.terms.schema.encode(frame)
        x = add_intercept(self.terms.build_matrix(dataset, strict=False))[-len(names) :]
        offset = self.terms.design.compute_offset(dataset, strict=False)
        matrix = pd.DataFrame(x.T, index=get_row_index(frame), columns=names)
        return matrix, {"offset": offset} | options


def build_glm(
    terms: ModelTerms, observations: Observations, weights: FloatArray | None
) -> LogitGLM:
    """Return the unfitted model, in the original units and with the data's index."""
    rows: IndexArray | slice = slice(None)
    y = pd.Series(observations.y.astype(float), name=terms.schema.formula.response)
    counts = observations.counts
    if observations.row_indices is not None and weights is None:
        # Restore one row of counts for each row of a cbind() response.
        rows = find_first_occurrences(observations.row_indices)
        y = pd.DataFrame(observations.get_counts_by_row())
        counts = None
    index = observations.index[rows]
    exog = add_intercept(observations.x[:, rows])[-len(terms.names) :]
    return LogitGLM(
        y.set_axis(index),
        pd.DataFrame(exog.T, index, terms.names),
        BinomialFamily(),
        offset=None if observations.offset is None else observations.offset[rows],
        freq_weights=counts,
        var_weights=weights,
        hasconst=terms.intercept,
    )


def build_glm_results(
    model: LogitGLM,
    terms: ModelTerms,
    params: FloatArray,
    covariance: FloatArray,
    *,
    method: str,
    cov_type: str,
    residual_df: float,
    iterations: int | None,
) -> GLMResultsWrapper:
    """Return a finished fit as statsmodels results."""
    results = FormulaResults(model, params, covariance, scale=1.0)
    results.__dict__.update(
        terms=terms,
        method=method,
        cov_type=cov_type,
        _use_t=residual_df < np.inf,
        df_resid_inference=residual_df,
        converged=True,  # otherwise the fit would have raised
        fit_history={"iteration": iterations},
    )
    return GLMResultsWrapper(results)
