"""The conditional likelihood of matched sets, given the number of cases in each."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rose_py._solvers.binomial import BinomialLikelihood
from rose_py._solvers.newton import LikelihoodState
from rose_py._utils.threads import BATCH_SIZE, generate_batches
from rose_py._utils.typing import BoolArray, FloatArray, IndexArray

_MAX_SET_COST = 10**8  # rows × cases × columns of one set
_LOG_ZERO = -1e300  # a finite substitute for log(0)


class MatchedSetBatch(NamedTuple):
    """Matched sets that have the same size and the same number of cases."""

    z: FloatArray  # (set_size, n_columns, n_sets), with the cases first
    offset: FloatArray  # (set_size, n_sets)
    case_count: int


@dataclass(frozen=True)
class ConditionalLikelihood:
    """The probability of each set's observed cases, given their number."""

    batches: list[MatchedSetBatch]

    @classmethod
    def from_sets(
        cls, z: FloatArray, y: BoolArray, sets: IndexArray, offset: FloatArray | None
    ) -> "ConditionalLikelihood":
        """Batch the sets that contain both classes. The others carry no information.

        `z` has shape (n_columns, n_rows), and the other arrays (n_rows,).
        """
        if offset is None:
            offset = np.zeros(len(y))
        sizes = np.bincount(sets)
        case_counts = np.bincount(sets, y).astype(np.intp)
        order = np.lexsort((~y, sets))
        starts = sizes.cumsum() - sizes
        # One integer key encodes a set's size and its number of cases.
        keys, key_indices = np.unique(sizes * (len(y) + 1) + case_counts, return_inverse=True)
        batches = []
        for key_index, key in enumerate(keys.tolist()):
            set_size, case_count = divmod(key, len(y) + 1)
            if case_count in (0, set_size):
                continue
            members = order[starts[key_indices == key_index] + np.arange(set_size)[:, None]]
            sign = 1
            if case_count > set_size / 2:  # swapping the classes is equivalent, and cheaper
                members = members[::-1]
                case_count = set_size - case_count
                sign = -1
            set_cost = set_size * case_count * len(z)
            if set_cost > _MAX_SET_COST:
                raise ValueError(
                    f"strata() has a matched set of {set_size:,} rows, which is too large for the "
                    "conditional likelihood. Strata this large need no conditioning: enter them "
                    "with factor()."
                )
            for batch in generate_batches(members.shape[1], 4 * BATCH_SIZE // set_cost):
                row_indices = members[:, batch]
                batch_z = np.ascontiguousarray(z[:, row_indices].swapaxes(0, 1))
                batches.append(
                    MatchedSetBatch(
                        z=sign * batch_z, offset=sign * offset[row_indices], case_count=case_count
                    )
                )
        return cls(batches)

    def evaluate(self, beta: FloatArray) -> LikelihoodState:
        """Return the deviance and its derivatives."""
        results = [_compute_derivatives(batch, beta) for batch in self.batches]
        deviance, score, information = (
            np.sum(values, axis=0) for values in zip(*results, strict=True)
        )
        # The ridge keeps the step defined if separation leaves a column with no information.
        ridge = (1e-15 * information.trace() + 1e-30) * np.eye(len(beta))
        cholesky_factor = np.linalg.cholesky(information + ridge).T
        return LikelihoodState(float(deviance), score, cholesky_factor)

    def compute_step_scale(self, beta: FloatArray, step: FloatArray) -> float:
        """Return the fraction of a rejected step to try next."""
        max_change = max(np.abs(step @ batch.z).max() for batch in self.batches)
        return float(max(5 / max(max_change, 5), 0.01))

    def build_pairwise_likelihood(self) -> BinomialLikelihood:
        """Return a logit of case-control differences, which is separated if the sets are."""
        blocks = []
        for batch_z, _, case_count in self.batches:
            differences = batch_z[:case_count, None] - batch_z[None, case_count:]
            blocks.append(np.moveaxis(differences, 2, 0).reshape(differences.shape[2], -1))
        z = np.hstack(blocks)
        return BinomialLikelihood(z, y=np.ones(z.shape[1]))


def _compute_derivatives(
    batch: MatchedSetBatch, beta: FloatArray
) -> tuple[float, FloatArray, FloatArray]:
    """Return a batch's deviance, score and information (Gail, Lubin and Rubinstein, 1981).

    After each member, `log_total[k]` is the log of the odds summed over all subsets of k cases so
    far, and `mean[k]` is the mean over those subsets of the cases' column sums. The score has shape
    (n_columns,), and the information (n_columns, n_columns).
    """
    z, offset, case_count = batch
    _, column_count, set_count = z.shape
    log_odds = beta @ z + offset
    log_total = np.full((case_count + 1, set_count), _LOG_ZERO)
    mean = np.zeros((case_count + 1, column_count, set_count))
    log_total[0] = 0
    steps = []
    for member_z, member_log_odds in zip(z, log_odds, strict=True):
        log_total_if_case = log_total[:-1] + member_log_odds
        log_total[1:] = np.logaddexp(log_total_if_case, log_total[1:])
        case_probability = np.exp(log_total_if_case - log_total[1:])
        effect = member_z + mean[:-1] - mean[1:]  # of this member being a case
        mean[1:] += case_probability[:, None] * effect
        steps.append((case_probability, effect))

    # The information is the variance of that sum, accumulated over the members in reverse order.
    information = np.zeros((column_count, column_count))
    remaining_probability = np.zeros((case_count + 1, set_count))
    remaining_probability[case_count] = 1
    for case_probability, effect in reversed(steps):
        selected_probability = remaining_probability[1:] * case_probability
        weighted = effect * (selected_probability * (1 - case_probability))[:, None]
        information += (weighted @ effect.swapaxes(1, 2)).sum(axis=0)
        remaining_probability[1:] -= selected_probability
        remaining_probability[:-1] += selected_probability
    deviance = 2 * (log_total[case_count] - log_odds[:case_count].sum(axis=0)).sum()
    return deviance, (z[:case_count].sum(axis=0) - mean[case_count]).sum(axis=1), information
