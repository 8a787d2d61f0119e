"""Every case against a live R, value by value."""

from functools import cache

import pandas as pd
import pytest

from rose_py import ROSE, ovun_sample
from rose_py.r import compute_differences
from validation.cases import (
    CASES,
    Case,
    generate_evaluation_cases,
    generate_tree_evaluation_cases,
    make_call_runners,
)
from validation.learners import compute_tree_agreement, do_trees_agree, make_tree_runners
from validation.oracles import call_r
from validation.tolerances import TOLERANCES


@cache
def load_hacide(name="hacide"):
    return pd.DataFrame(call_r(name)).astype({"cls": int}).astype({"cls": "category"})


LIVE_CASES = [
    *CASES,
    *generate_evaluation_cases(load_hacide, "R's"),
    *generate_tree_evaluation_cases(load_hacide, "R's"),
    Case(
        "samplers",
        "ROSE on hacide",
        lambda seed: make_call_runners(ROSE, "cls ~ .", load_hacide(), seed=seed),
    ),
    Case(
        "samplers",
        "both on hacide",
        lambda seed: make_call_runners(ovun_sample, "cls ~ .", load_hacide(), seed=seed),
    ),
]


def parametrize_cases(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: f"{case.group}: {case.name}")


def assert_matches_r(case, seed):
    differences = compute_differences(case.run_in_python(seed), case.run_in_r(seed))
    assert differences.max() <= TOLERANCES[case.group], f"seed {seed}:\n{differences}"


@parametrize_cases(LIVE_CASES)
def test_case_matches_r_with_golden_seed(case):
    assert_matches_r(case, case.seed)


# About one tree in a hundred differs from rpart's, so trees are tested by their rate of agreement.
@parametrize_cases([case for case in LIVE_CASES if case.group != "trees"])
def test_case_matches_r_with_random_seed(case, random_seed):
    assert_matches_r(case, random_seed)


@pytest.mark.parametrize(("method", "minimum"), [("rose", 0.95), ("over", 0.8)])
def test_tree_matches_rpart_on_random_samples(method, minimum):
    assert compute_tree_agreement(method) >= minimum


@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        (None, {}),
        (ovun_sample, {"method": "over", "N": 1960}),
        (ovun_sample, {"method": "under", "N": 40}),
        (ovun_sample, {"method": "both", "N": 1000}),
        (ROSE, {}),
        (ROSE, {"hmult_majo": 0.25, "hmult_mino": 0.5}),
    ],
)
def test_tree_matches_rpart_on_hacide_training_sets(sampler, options):
    train, test = (
        load_hacide(name).astype({"cls": int}).rename(columns={"cls": "y"})
        for name in ("hacide", "hacide_test")
    )
    if sampler is not None:
        train = sampler("y ~ .", train, seed=1, **options).data
    assert do_trees_agree(*make_tree_runners(train, test))
