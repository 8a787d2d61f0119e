"""The tree against rpart, and the penalized logits on new rows: `python -m validation.learners`."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit

from rose_py import ROSE, fit_model, ovun_sample, roc_accuracy
from validation.oracles import call_r, to_columns


def make_tree_table(row_count: int, seed: int) -> pd.DataFrame:
    """Simulate a measurement, a count, a rounded amount and two factors, with 12% positives."""
    random = np.random.RandomState(seed)
    y = random.rand(row_count) < 0.12
    columns = {
        "y": y.astype(int),
        "a": random.normal(0.9 * y),
        "g": np.array(list("uvwxz"))[np.minimum(random.poisson(1 + 0.7 * y), 4)],
        "k": random.poisson(3 + y),
        "b": random.lognormal(0.4 * y).round(2),
        "h": np.where(random.rand(row_count) < 0.4 + 0.2 * y, "e", "w"),
    }
    return pd.DataFrame(columns)


def make_tree_runners(train: pd.DataFrame, test: pd.DataFrame) -> tuple[Callable, Callable]:
    """Return functions that predict `test` from a tree on `train`, in Python and in R."""
    train = train.copy()
    train.attrs = {}  # a sample is fitted as it is, as in R

    def run_in_python() -> dict[str, np.ndarray]:
        model = fit_model("y ~ .", train, "rpart", positive=1, groups=False, calibration="none")
        return {"predicted": model.predict(test).to_numpy()}

    return run_in_python, lambda: call_r("rpart", to_columns(train), to_columns(test))


def make_sampled_tree_runners(seed: int, method: str) -> tuple[Callable, Callable]:
    data = make_tree_table([300, 600, 1500][seed % 3], seed)
    if method == "rose":
        sample = ROSE("y ~ .", data, seed=seed).data
    else:
        sample = ovun_sample("y ~ .", data, method, seed=seed).data
    test = make_tree_table(500, seed + 10_000)
    return make_tree_runners(sample, test[test["g"].isin(sample["g"])])


def do_trees_agree(run_in_python: Callable, run_in_r: Callable) -> bool:
    return np.allclose(run_in_python()["predicted"], run_in_r()["predicted"], rtol=0, atol=1e-12)


def compute_tree_agreement(method: str, sample_count: int = 200) -> float:
    """Return the fraction of samples on which every test row gets rpart's prediction."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "ROSE's noise gives")
        runners = [make_sampled_tree_runners(seed, method) for seed in range(sample_count)]
    return float(np.mean([do_trees_agree(*pair) for pair in runners]))


def simulate_few_events(seed: int, event_count: int) -> pd.DataFrame:
    """Simulate 15 correlated terms of decreasing effect, with about 5% events."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(20 * event_count, 15)) + 0.5 * random.normal(size=(20 * event_count, 1))
    log_odds = x @ (0.6 * (-0.7) ** np.arange(15)) - 3.25
    return pd.DataFrame(x).add_prefix("x").assign(y=random.binomial(1, expit(log_odds)))


def tabulate_deviances(data_set_count: int = 200) -> pd.DataFrame:
    """Return each logit's mean deviance on new rows, for training sets of about 30 events."""
    test = simulate_few_events(seed=data_set_count, event_count=2_000)
    deviances: dict[str, list[float]] = {"logit": [], "ridge_logit": [], "firth_logit": []}
    for seed in range(data_set_count):
        train = simulate_few_events(seed, event_count=30)
        for learner, values in deviances.items():
            predicted = fit_model("y ~ .", train, learner).predict(test)
            values.append(roc_accuracy(test["y"], predicted).deviance)
    return pd.DataFrame(deviances)


if __name__ == "__main__":
    for method in "rose", "over":
        print(f"Trees equal to rpart's, {method}: {compute_tree_agreement(method):.1%}")
    table = tabulate_deviances()
    print("Mean deviance on new rows:", table.mean().round(4).to_dict())
    print("Lower than the logit's:", table.lt(table["logit"], axis=0).mean().to_dict())
