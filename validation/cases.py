"""The validation cases, shared by the live tests, the golden files and the golden-file tests."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

import rose_py
from rose_py import RStream
from rose_py._evaluation.ratio_study import compute_one_way_tests
from rose_py._formula.design import DesignSpec
from rose_py.learners import ClassificationTree, ForwardLogit, RidgeLogit
from rose_py.learners.base import FoldData
from rose_py.r.calls import Call
from validation import designs, effects, formulas, learners, tables
from validation.oracles import call_r, to_columns
from validation.tables import build_dataset

NamedArrays = dict[str, np.ndarray]
Runners = tuple[Callable[[], NamedArrays], Callable[[], NamedArrays]]  # (Python, R)


@dataclass(frozen=True)
class Case:
    """One computation that runs in both Python and R.

    `make_runners(seed)` builds the inputs and returns the two callables. The golden files use
    `seed`; the live tests also use random seeds.
    """

    group: str
    name: str
    make_runners: Callable[[int], Runners]
    seed: int = 1

    def run_in_python(self, seed: int) -> NamedArrays:
        return self._run_implementation(0, seed)

    def run_in_r(self, seed: int) -> NamedArrays:
        return self._run_implementation(1, seed)

    def _run_implementation(self, runner_index: int, seed: int) -> NamedArrays:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Dropped rows|ROSE's noise gives|p=.* is below")
            results = self.make_runners(seed)[runner_index]()
        return {name: np.atleast_1d(values).astype(float) for name, values in results.items()}


def make_call_runners(function: Callable, *args: object, **kwargs: object) -> Runners:
    call = Call.from_arguments(function, *args, **kwargs)
    return lambda: call.extract_values(call.run_in_python()), call.run_in_r


def make_stream_runners(seed: int, kind: str, n: int, size: int, p: float) -> Runners:
    def run_in_python() -> NamedArrays:
        stream = RStream(seed, kind)
        return {
            "uniform": stream.runif(3),
            "replaced": stream.sample(n, size, replace=True),
            "normal": stream.rnorm(size),
            "successes": stream.successes(size, p),
            "unreplaced": stream.sample(n, min(size, n)),
            "after": stream.runif(1),
        }

    return run_in_python, partial(call_r, "stream", seed, kind.title(), n, size, p)


def generate_stream_cases() -> Iterator[Case]:
    shapes = [(1, 3), (2, 9), (17, 17), (1024, 1024), (32_768, 40_000), (32_769, 20_000)]
    shapes += [(70_000, 70_000), (10**7, 5000), (10**7 + 1, 30_000), (2**31 - 1, 50)]
    seeds = itertools.cycle([1, 0, -7, 2**31 - 1, 1 - 2**31])
    probabilities = itertools.cycle([0.3, 0.9, 0, 1])
    for kind, (n, size) in itertools.product(["rejection", "rounding"], shapes):
        make_runners = partial(
            make_stream_runners, kind=kind, n=n, size=size, p=next(probabilities)
        )
        yield Case("stream", f"{kind}, {size} of {n}", make_runners, next(seeds))


def make_sampler_runners(
    seed: int, function: Callable, formula: str, load_data: Callable, kind: str, **options: object
) -> Runners:
    return make_call_runners(function, formula, load_data(), seed=RStream(seed, kind), **options)


def generate_sampler_cases() -> Iterator[Case]:
    """Cross every size with every method; cycle the other settings with non-dividing periods."""
    sizes = [(60, 12), (101, 30), (500, 25), (1000, 256), (2049, 1024), (5000, 40)]
    sizes += [(33_268, 500), (33_269, 500), (70_000, 33_000)]  # above 32,768: 2 uniforms a draw
    sampler_formulas = ["y ~ .", "y ~ b + a", "y ~ k + g + a", "y ~ far + flat + h", "y ~ b + ."]
    sampler_formulas += ["y ~ log(b) + a * g + I(k^2)", "y ~ g + h"]
    formula_cycle = itertools.cycle(sampler_formulas)
    kinds = itertools.cycle(["rejection"] * 4 + ["rounding"])
    codings = itertools.cycle([(0, 1), ("good", "bad"), (1, 0), ("no", "yes")] * 2 + [(7, -2)] * 3)
    for n, minority_count in sizes:
        rose_options = [{}, {"p": 0.3}, {"p": 0.8}, {"N": 3 * n // 2}, {"N": 51, "p": 0.45}]
        rose_options += [
            {"hmult_majo": 0.25, "hmult_mino": 0.5},
            {"hmult_majo": 0},
            {"hmult_mino": 2},
        ]
        rose_options += [{"hmult_majo": 0, "hmult_mino": 0}, {"subset": np.arange(n)[:5:-1]}]
        rose_options += [{"subset": np.arange(n) % 7 > 0, "p": 0.6}]
        ovun_options = [("both", {}), ("both", {"p": 0.7, "N": n + 9}), ("both", {"p": 0.3})]
        ovun_options += [
            ("over", {}),
            ("over", {"p": 0.65}),
            ("over", {"p": 0.4}),
            ("over", {"N": 2 * n}),
        ]
        ovun_options += [("over", {"ratio": 0.8}), ("under", {"p": 0.6}), ("under", {"p": 0.7})]
        ovun_options += [("under", {"N": minority_count + 9}), ("under", {"ratio": 0.75})]
        if n > 10 * minority_count:
            ovun_options += [("under", {}), ("under", {"p": 0.2})]
        calls = [(rose_py.ROSE, options) for options in rose_options]
        calls += [
            (rose_py.ovun_sample, {"method": method, **options}) for method, options in ovun_options
        ]
        for index, (function, options) in enumerate(calls):
            has_missing = index % 3 == 1 and n > 2.5 * minority_count
            load_data = partial(
                tables.make_mixed_table,
                n,
                minority_count,
                n + index,
                labels=next(codings),
                with_missing=has_missing,
            )
            setup = {"function": function, "formula": next(formula_cycle), "kind": next(kinds)}
            name = f"{options.get('method', 'ROSE')} {index} on {n} rows"
            yield Case(
                "samplers",
                name,
                partial(make_sampler_runners, load_data=load_data, **setup, **options),
                index,
            )
    for function in rose_py.ROSE, rose_py.ovun_sample:
        setup = {"function": function, "formula": "Class ~ .", "kind": "rejection"}
        yield Case(
            "samplers",
            f"{function.__name__} on loans",
            partial(make_sampler_runners, load_data=tables.load_loans, **setup),
        )


def make_metric_runners(seed: int, function: Callable, shape: tuple, **options: object) -> Runners:
    y, score, _ = tables.make_scores(*shape[:2], seed % 2**31, *shape[2:])
    return make_call_runners(function, y, score, r_compat=True, **options)


def make_proc_runners(seed: int, shape: tuple, level: float) -> Runners:
    y, score_a, score_b = tables.make_scores(*shape[:2], seed % 2**31, *shape[2:])

    def run_in_python() -> NamedArrays:
        curve = rose_py.roc_curve(y, score_a)
        test = rose_py.roc_test(y, score_a, score_b)
        names = "auc", "thresholds", "true_positive_rate", "false_positive_rate"
        results = {name: getattr(curve, name) for name in names}
        return results | {
            "ci": curve.ci(level, method="delong"),
            "statistic": test.statistic,
            "pvalue": test.pvalue,
        }

    return run_in_python, partial(call_r, "proc", y, score_a, score_b, level)


def generate_metric_cases() -> Iterator[Case]:
    # Rows, positives, shift and digits: weak, reversed, heavily tied, nearly perfect and large.
    shapes = [(40, 10, 0.5, 12), (1000, 20, 1, 12), (1000, 50, -1, 12), (2000, 100, 1, 1)]
    shapes += [(3000, 200, 0.3, 3), (200, 30, 3.5, 2), (100_000, 60_000, 0.05, 4)]
    for shape in shapes:
        name = "{} rows, {} positive, shift {}, {} digits".format(*shape)
        for n_thresholds in None, 17:
            make_runners = partial(
                make_metric_runners, function=rose_py.roc_curve, n_thresholds=n_thresholds
            )
            yield Case(
                "measures", f"roc.curve {n_thresholds}, {name}", partial(make_runners, shape=shape)
            )
        for threshold in 0.5, 0.8, 2:
            make_runners = partial(
                make_metric_runners, function=rose_py.accuracy_meas, threshold=threshold
            )
            yield Case(
                "measures", f"accuracy.meas {threshold}, {name}", partial(make_runners, shape=shape)
            )
        yield Case(
            "measures",
            f"pROC, {name}",
            partial(make_proc_runners, shape=shape, level=0.9 if shape[0] < 500 else 0.95),
        )


def make_evaluation_runners(
    seed: int, formula: str, load_data: Callable, **options: object
) -> Runners:
    return make_call_runners(
        rose_py.ROSE_eval, formula, load_data(), seed=seed, r_compat=True, **options
    )


def generate_evaluation_cases(
    load_hacide: Callable[[], pd.DataFrame], source: str
) -> Iterator[Case]:
    """R's hacide can't be distributed: golden files use simulated data, and live tests use both."""
    factors = partial(tables.make_mixed_table, 400, 90, 5)
    setups = {
        "hacide": ("cls ~ .", load_hacide, {}),
        "factors": ("y ~ a + g + b + k + h", factors, {}),
        "rare level first": ("y ~ a + g", partial(factors, labels=("good", "bad")), {}),
        "subset": (
            "y ~ b + a * h",
            partial(factors, with_missing=True),
            {"subset": np.arange(37, 400)},
        ),
        "terms": ("y ~ log(b) + a + I(a^2) + a:k", factors, {"control_rose": {"p": 0.4, "N": 600}}),
    }
    methods = {"holdout": {}, "BOOT": {"B": 8}, "LKOCV": {"K": 47}}
    metrics = ["auc", "precision", "recall", "F"]
    scales = ["link", "response"]
    for setup, method, metric, scale in itertools.product(setups, methods, metrics, scales):
        formula, load_data, options = setups[setup]
        if load_data is load_hacide or source == "simulated":
            options = options | methods[method] | {"acc_measure": metric, "predict_type": scale}
            make_runners = partial(
                make_evaluation_runners,
                formula=formula,
                load_data=load_data,
                method_assess=method,
                **options,
            )
            yield Case("evaluation", f"{source} {setup}, {method}, {metric}, {scale}", make_runners)
    example = {"subset": np.r_[0:50, 980:1000], "method_assess": "LKOCV", "K": 5}
    for name, options in ("help page", example), ("leave one out", example | {"K": 1}):
        make_runners = partial(
            make_evaluation_runners, formula="cls ~ .", load_data=load_hacide, **options
        )
        yield Case("evaluation", f"{source} {name}", make_runners)


def simulate_hacide() -> pd.DataFrame:
    return rose_py.datasets.make_hacide(seed=1).astype({"cls": "category"})


def make_case_control_runners(seed: int, formula: str, method: str, bias: str | None) -> Runners:
    data = tables.make_mixed_table(500, 150, seed % 2**31)

    def run_in_python() -> NamedArrays:
        fit = rose_py.case_control_logit(formula, data, prevalence=0.03, method=method, bias=bias)
        has_oracle = (method, bias) != ("weighting", "king-zeng")
        return {"params": fit.params} | ({"bse": fit.bse} if has_oracle else {})

    return run_in_python, partial(
        call_r, "case_control", formula, to_columns(data), 0.03, method, bias or "none"
    )


def generate_case_control_cases() -> Iterator[Case]:
    estimators = [("prior", bias) for bias in (None, "king-zeng", "firth")]
    estimators += [("weighting", bias) for bias in (None, "king-zeng")]
    formulas = ["y ~ a + b + k", "y ~ a * g + h", "y ~ g * h + sqrt(k) + I(a^2) + h:a"]
    for (method, bias), formula in itertools.product(estimators, formulas):
        make_runners = partial(make_case_control_runners, formula=formula, method=method, bias=bias)
        yield Case("case_control", f"{method}, {bias}, {formula}", make_runners)


def make_formula_runners(seed: int, formula: str) -> Runners:
    training, new = formulas.make_training_and_new_data(seed)
    run_in_r = partial(call_r, "formula_fit", formula, to_columns(training), to_columns(new))
    return partial(formulas.fit_and_predict, formula, training, new), run_in_r


def make_design_runners(seed: int, name: str) -> Runners:
    formula, options = designs.DESIGNS[name]
    data = designs.make_study_data(seed)
    contrast = ({"g": "w"}, {"g": "u"}) if name == "weights" else ()
    design_flags = "weights" in options, "groups" in options, bool(contrast)
    run_in_r = partial(call_r, "design", formula, to_columns(data), *design_flags)
    return partial(designs.compute_estimates, formula, data, contrast, **options), run_in_r


def make_report_runners(seed: int, shape: tuple) -> Runners:
    y, score_a, score_b = tables.make_scores(*shape[:2], seed % 2**31, *shape[2:])
    score_a = score_a.clip(0.01, 0.99)
    in_first_subset = np.arange(len(y)) % 3 == 0

    def run_in_python() -> NamedArrays:
        accuracy = rose_py.roc_accuracy(y, score_a, 0.6)
        paired = rose_py.roc_test(y, score_a, score_b)
        curves = (
            rose_py.roc_curve(y[in_first_subset], score_a[in_first_subset]),
            rose_py.roc_curve(y[~in_first_subset], score_b[~in_first_subset]),
        )
        unpaired = rose_py.roc_test(*curves, paired=False)
        rules = {}, {"cost_fp": 1, "cost_fn": 7.3}, {"sensitivity": 0.8}, {"specificity": 0.9}
        names = [
            "sensitivity",
            "specificity",
            "precision",
            "npv",
            "gini",
            "ks",
            "brier",
            "calibration_slope",
        ]
        return {name: getattr(accuracy, name) for name in [*names, "calibration_intercept"]} | {
            "wilson": accuracy.table().loc["npv", ["low", "high"]],
            "partial": [
                accuracy.roc.partial_auc((0.7, 0.95), standardised=is_standardized)
                for is_standardized in (False, True)
            ],
            "paired": paired.ci(0.9),
            "unpaired": [unpaired.statistic, unpaired.pvalue],
            "thresholds": [accuracy.best_threshold(**rule) for rule in rules],
        }

    return run_in_python, partial(
        call_r, "report", y, score_a, score_b, in_first_subset.astype(int)
    )


def generate_report_cases() -> Iterator[Case]:
    shapes = [(300, 60, 1, 12), (1000, 30, 1.5, 12), (2000, 200, 1, 1), (5000, 900, 0.7, 2)]
    for shape in shapes:
        name = "{} rows, {} positive, shift {}, {} digits".format(*shape)
        yield Case("reports", name, partial(make_report_runners, shape=shape))


def make_forward_selection_runners(seed: int, n: int) -> Runners:
    data = tables.make_mixed_table(n, n // 3, seed % 2**31)
    terms = ["h", "k", "g", "b", "a", "far"]
    data["far"] -= 1e9
    train, validation = np.split(np.arange(n), [n * 3 // 5])

    def run_in_python() -> NamedArrays:
        dataset = build_dataset("y ~ " + " + ".join(terms), data)
        design = DesignSpec.fit(dataset.schema.formula, dataset)
        fold = FoldData(dataset.take(train), design, 0, len(dataset), dataset.take(validation))
        selected, _ = ForwardLogit().select_terms(fold)
        return {"terms": [len(selected), *(terms.index(term) + 1 for term in selected)]}

    subsets = (to_columns(data.iloc[row_indices]) for row_indices in (train, validation))
    return run_in_python, partial(call_r, "forward", *subsets, terms)


def make_one_way_runners(seed: int, sizes: tuple[int, ...]) -> Runners:
    random = np.random.RandomState(seed % 2**31)
    groups = [random.gamma(2, 1 + index / 4, size) for index, size in enumerate(sizes)]
    run_in_r = partial(
        call_r, "one_way", np.concatenate(groups), np.repeat(range(len(sizes)), sizes)
    )
    return partial(compute_one_way_tests, groups), run_in_r


def generate_study_cases() -> Iterator[Case]:
    for n, seed in itertools.product([250, 600, 3000], range(4)):
        yield Case(
            "studies",
            f"forward selection {seed}, {n} rows",
            partial(make_forward_selection_runners, n=n),
            seed,
        )
    for sizes in (30, 30), (30,) * 5, (7, 30, 12):
        yield Case(
            "studies", f"Levene and Welch, {sizes}", partial(make_one_way_runners, sizes=sizes)
        )


def generate_tree_evaluation_cases(load_data: Callable, source: str) -> Iterator[Case]:
    methods = {"holdout": {}, "BOOT": {"B": 8}, "LKOCV": {"K": 125}}
    learners_by_name = {"default": "rpart", "deep": ClassificationTree(0.002, 10, 2, 6)}
    for method, name, metric in itertools.product(methods, learners_by_name, ["auc", "recall"]):
        options = methods[method] | {"learner": learners_by_name[name], "acc_measure": metric}
        make_runners = partial(
            make_evaluation_runners,
            formula="cls ~ .",
            load_data=load_data,
            method_assess=method,
            **options,
        )
        yield Case("trees", f"{source} hacide, {method}, {name}, {metric}", make_runners)


def generate_tree_cases() -> Iterator[Case]:
    for method, seed in itertools.product(["rose", "over", "under"], range(6)):
        make_runners = partial(learners.make_sampled_tree_runners, method=method)
        yield Case("trees", f"{method} {seed}", make_runners, seed)
    yield from generate_tree_evaluation_cases(simulate_hacide, "simulated")


def make_ridge_runners(seed: int, formula: str, penalty: float, is_weighted: bool) -> Runners:
    data = tables.make_mixed_table(400, 40, seed % 2**31).astype({"g": str})
    weights = 1 + is_weighted * data["k"].to_numpy() / 7

    def run_in_python() -> NamedArrays:
        model = rose_py.fit_model(
            formula, data, RidgeLogit(penalty), weights=weights, calibration="prior"
        )
        slopes = np.sort(model.params.drop("Intercept"))
        return {"predicted": model.predict(data), "slopes": slopes}

    return run_in_python, partial(call_r, "ridge", formula, to_columns(data), penalty, weights)


def make_flic_runners(seed: int, formula: str) -> Runners:
    data = tables.make_mixed_table(400, 40, seed % 2**31)

    def run_in_python() -> NamedArrays:
        return {"predicted": rose_py.fit_model(formula, data, "firth_logit").predict(data)}

    return run_in_python, partial(call_r, "flic", formula, to_columns(data))


def generate_penalized_cases() -> Iterator[Case]:
    for formula in "y ~ a + b + k", "y ~ a * g + h + I(b^2)":
        yield Case("penalized", f"FLIC, {formula}", partial(make_flic_runners, formula=formula))
        for penalty, is_weighted in itertools.product([0.002, 0.3], [False, True]):
            options = {"formula": formula, "penalty": penalty, "is_weighted": is_weighted}
            name = f"ridge {penalty}, {formula}" + ", weighted" * is_weighted
            yield Case("penalized", name, partial(make_ridge_runners, **options))


def make_design_effect_runners(seed: int, formula: str, **options: object) -> Runners:
    data = designs.make_study_data(seed)
    return effects.make_effect_runners(formula, data, {"a": 1.5}, {"a": -0.5}, {"k": 4}, **options)


def generate_effect_cases() -> Iterator[Case]:
    for formula, options in (
        ("y ~ ns(a, 3) * k + g", {}),
        ("cbind(cases, controls) ~ a * k + g", {}),
        ("y ~ a * k + I(a^2) + g", {"weights": "w"}),
        ("y ~ ns(a, 2) + a:k + g + strata(id)", {}),
    ):
        make_runners = partial(make_design_effect_runners, formula=formula, **options)
        yield Case("effects", formula, make_runners)


CASES = [
    *generate_stream_cases(),
    *generate_sampler_cases(),
    *generate_metric_cases(),
    *generate_evaluation_cases(simulate_hacide, "simulated"),
    *generate_case_control_cases(),
    *generate_study_cases(),
    *(
        Case("formulas", formula, partial(make_formula_runners, formula=formula))
        for formula in formulas.FORMULAS
    ),
    *(Case("designs", name, partial(make_design_runners, name=name)) for name in designs.DESIGNS),
    *generate_report_cases(),
    *generate_effect_cases(),
    *generate_tree_cases(),
    *generate_penalized_cases(),
]
