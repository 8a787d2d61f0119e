"""Rerun Hirschowitz (2008), chapter 4 and COIL 2000: `python -m validation.hirschowitz`."""

import pandas as pd

from rose_py import RatioStudy, ratio_study
from rose_py.datasets import make_bivariate
from rose_py.learners import MLP
from validation.oracles import call_r

SCENARIOS = ("equal", "smaller", "larger")
COIL_INPUTS = """PPERSAUT MKOOPKLA AWAPART APLEZIER ABYSTAND PBRAND AWALAND AZEILPL MAUT1 MBERARBG
MBERBOER MBERMIDD MGODGE MHKOOP MINKGEM MINKM30 MOPLLAAG TOTNPOLS"""


def run_chapter_4_study(scenario: str, seed: int = 1, **options: object) -> RatioStudy:
    data = make_bivariate(scenario, seed)
    design = {"ratios": (1, 2, 4, 8, 16), "split": (0.1, 0.09, 0.81), "truth": "true_prob"}
    return ratio_study("y ~ .", data, seed=seed, n_jobs=-1, **design, **options)


def tabulate_logit_errors() -> pd.DataFrame:
    """The logit's 10⁴ × MSD at each ratio, on 100 data sets with equal variances."""
    studies = (
        run_chapter_4_study("equal", seed, learners="forward_logit") for seed in range(1, 101)
    )
    return 1e4 * pd.concat(tabulate_means(study, "msd") for study in studies)


def run_coil_study(seed: int = 1) -> RatioStudy:
    data = pd.DataFrame(call_r("coil"))
    data["TOTNPOLS"] = data.loc[:, "AWAPART":"ABYSTAND"].sum(axis=1)
    formula = "CARAVAN ~ " + " + ".join(COIL_INPUTS.split())
    learners = ["forward_logit", MLP(hidden=3), MLP(hidden=3, early_stop=True)]
    return ratio_study(formula, data, learners=learners, seed=seed, n_jobs=-1)


def tabulate_means(study: RatioStudy, metric: str) -> pd.DataFrame:
    return study.results.pivot_table(metric, "learner", "ratio", sort=False)


def compute_brier_gain(study: RatioStudy) -> float:
    return 1 - tabulate_means(study, "brier").min(axis=None) / study.baseline["brier"]


if __name__ == "__main__":
    for scenario in SCENARIOS:
        study = run_chapter_4_study(scenario)
        print(f"\n{scenario}: baseline MSD {study.baseline['msd']:.6f}", end=", ")
        print(f"correlation {study.results['brier'].corr(study.results['msd']):.3f}", end=", ")
        print(f"best gain in MSE {compute_brier_gain(study):.1%}")
        print((1e4 * tabulate_means(study, "msd")).round(1), study.tests(), sep="\n")
    print("\nThe logit over 100 data sets", tabulate_logit_errors().median().round(1), sep="\n")
    study = run_coil_study()
    print(f"\nCOIL 2000: baseline {1000 * study.baseline['brier']:.1f}")
    print(
        tabulate_means(study, "auc").round(3),
        (1000 * tabulate_means(study, "brier")).round(1),
        sep="\n",
    )
