"""The neural network of Hirschowitz (2008): one tanh layer, fitted by conjugate gradients."""

import math
from dataclasses import dataclass, replace

import numpy as np

from rose_py._data.dataset import Dataset
from rose_py._solvers.binomial import compute_deviance, compute_deviance_and_probabilities
from rose_py._solvers.linalg import add_intercept, compute_center_and_scale
from rose_py._utils.checks import check_integer, check_real
from rose_py._utils.typing import FloatArray
from rose_py.learners.base import FoldData, Learner, MatrixEncoder, ModelOutput, Predictor
from rose_py.stream import RStream

_START_COUNT = 5
_START_ITERATIONS = 3


@dataclass(frozen=True, eq=False)
class NetworkPredictor(Predictor, tag="NetworkPredictor"):
    """A fitted network. `center` and `scale` have shape (n_columns, 1).

    `theta` holds the input weights, the output weights and the bias.
    """

    encoder: MatrixEncoder
    center: FloatArray
    scale: FloatArray
    theta: FloatArray

    def standardize_inputs(self, rows: Dataset) -> FloatArray:
        """Return the inputs, of shape (1 + n_columns, n_rows), with ones first."""
        return add_intercept((self.encoder.transform(rows) - self.center) / self.scale)

    def predict(self, rows: Dataset) -> ModelOutput:
        """Return the log-odds."""
        _, log_odds = compute_activations(self.theta, self.standardize_inputs(rows))
        return ModelOutput(log_odds, "log-odds")


@dataclass(frozen=True)
class MLP(Learner):
    """A network with one tanh layer: the learners "mlp" and "mlp_early_stop".

    Inputs are standardized, and the deviance is minimized by conjugate gradients from the best of
    five short random starts. Two networks that differ only in `early_stop` share one fit.

    Parameters
    ----------
    hidden : int
        The number of hidden units.
    early_stop : bool
        Keep the iterate with the lowest validation deviance, not the last.
    tolerance : float
        Stop when three iterations lower the deviance by less than this fraction of it, on average.
    max_iterations : int

    Examples
    --------
    >>> MLP(hidden=3, early_stop=True).name
    'mlp_early_stop'
    """

    hidden: int = 2
    early_stop: bool = False
    tolerance: float = 1e-5
    max_iterations: int = 400

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", check_integer("hidden", self.hidden, 1, 1000))
        object.__setattr__(self, "tolerance", check_real("tolerance", self.tolerance, 0, 1))
        max_iterations = check_integer("max_iterations", self.max_iterations, 1)
        object.__setattr__(self, "max_iterations", max_iterations)

    @property
    def name(self) -> str:
        """The learner's name in results."""
        return "mlp_early_stop" if self.early_stop else "mlp"

    @property
    def has_inner_splits(self) -> bool:
        """Whether it holds out training rows."""
        return self.early_stop

    def fit(self, fold: FoldData) -> NetworkPredictor:
        """Fit to `fold.train`."""
        fold, validation = fold.split_validation() if self.early_stop else (fold, None)
        center, scale = compute_center_and_scale(fold.encoder.transform(fold.train))
        unfitted = NetworkPredictor(fold.encoder, center, scale, np.empty(0))
        cache_key = replace(self, early_stop=False)
        if cache_key not in fold.cache:
            inputs = unfitted.standardize_inputs(fold.train)
            fold.cache[cache_key] = self.generate_iterates(inputs, fold.train, RStream(fold.seed))
        iterates = fold.cache[cache_key]
        if validation is None:
            return replace(unfitted, theta=iterates[-1])
        inputs = unfitted.standardize_inputs(validation)
        y = validation.y.astype(float)
        deviances = [
            compute_deviance(compute_activations(theta, inputs)[1], y, validation.weights)
            for theta in iterates
        ]
        return replace(unfitted, theta=iterates[np.argmin(deviances)])

    def generate_iterates(self, z: FloatArray, train: Dataset, stream: RStream) -> list[FloatArray]:
        """Return the weights at the ends of the short runs, then at each step of the long one."""
        data = z, train.y.astype(float), train.weights
        output = np.r_[np.zeros(self.hidden), math.log(train.prevalence / (1 - train.prevalence))]
        starts = [np.r_[stream.rnorm(self.hidden * len(z)), output] for _ in range(_START_COUNT)]
        runs = [self._minimize_loss(start, data, _START_ITERATIONS)[-1] for start in starts]
        _, best = min(runs, key=lambda run: run[0])
        path = runs + self._minimize_loss(best, data, self.max_iterations)
        return [starts[0], *(theta for _, theta in path)]

    def _minimize_loss(
        self,
        start: FloatArray,
        data: tuple[FloatArray, FloatArray, FloatArray | None],
        iterations: int,
    ) -> list[tuple[float, FloatArray]]:
        """Return the loss and the weights after each iteration."""
        from scipy.optimize import OptimizeResult, minimize

        path: list[tuple[float, FloatArray]] = []

        def record_iterate(intermediate_result: OptimizeResult) -> None:
            loss = intermediate_result.fun
            path.append((loss, intermediate_result.x))
            if len(path) > 3 and path[-4][0] - loss < 3 * self.tolerance * loss:
                raise StopIteration

        options = {"maxiter": iterations}
        result = minimize(
            compute_loss_and_gradient,
            start,
            data,
            "CG",
            True,
            callback=record_iterate,
            options=options,
        )
        return path or [(result.fun, result.x)]


def compute_activations(theta: FloatArray, z: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the hidden units, of shape (hidden, n_rows), and the log-odds of the inputs `z`."""
    hidden = (len(theta) - 1) // (len(z) + 1)
    units = np.tanh(theta[: -hidden - 1].reshape(hidden, -1) @ z)
    return units, theta[-hidden - 1 : -1] @ units + theta[-1]


def compute_loss_and_gradient(
    theta: FloatArray, z: FloatArray, y: FloatArray, weights: FloatArray | None
) -> tuple[float, FloatArray]:
    """Return the mean deviance and its gradient."""
    units, log_odds = compute_activations(theta, z)
    total, p, _ = compute_deviance_and_probabilities(log_odds, y, weights)
    errors = (p - y) * (2 / len(y) if weights is None else 2 * weights / len(y))
    input_gradient = ((1 - units * units) * errors) @ z.T * theta[-len(units) - 1 : -1, None]
    gradient = np.concatenate([input_gradient.ravel(), units @ errors, [errors.sum()]])
    return total / len(y), gradient
