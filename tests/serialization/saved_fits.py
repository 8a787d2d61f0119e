"""Case-control fits and models that users can save as JSON, with the outputs that they report.

In a checkout of a release, `python -m tests.serialization.saved_fits <directory>` writes that
release's files, their expected outputs, and the stored field names of every type.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import rose_py as rp
import rose_py.dask
import rose_py.r
import rose_py.sklearn
from rose_py._stored import TYPE_REGISTRY, map_stored_names

RANDOM = np.random.RandomState(0)
ROW_INDICES = np.arange(240)
RESPONSE = (ROW_INDICES % 4 == 0).astype(int)
DATA = pd.DataFrame(
    {
        "y": RESPONSE,
        "a": RANDOM.normal(RESPONSE),
        "k": RANDOM.poisson(3 + RESPONSE) + 1,
        "g": RANDOM.choice(["u", "v", "größe"], 240),
        "flag": RANDOM.rand(240) < 0.4,
        "day": pd.to_datetime(RANDOM.permutation(240), unit="D"),
        "w": 1.5 + ROW_INDICES % 3,
        "id": ROW_INDICES // 4,
    }
)
FITS = {
    "prior": ("y ~ a * g + flag + day", {"prevalence": 0.05, "population_size": 5000}),
    "no_prevalence": ("y ~ a + relevel(g, ref = 'v')", {}),
    "transforms": (
        "y ~ ns(a, 3) + poly(k, 2) + C(g, contr.sum) + cut(w, 2) + offset(scale(id))",
        {"prevalence": 0.05},
    ),
    "b_spline": ("y ~ bs(a, df = 4) + factor(k > 4)", {"prevalence": 0.05}),
    "firth": ("y ~ a + g", {"prevalence": 0.05, "bias": "firth"}),
    "weighting": ("y ~ g + a - 1", {"prevalence": 0.05, "method": "weighting"}),
    "survey": ("y ~ a + g", {"weights": "w", "groups": "id"}),
    "matched": ("y ~ a + g + strata(id)", {}),
    "counts": ("cbind(k, y) ~ g", {"prevalence": 0.05}),
}
MODELS = {
    "logit_model": ("y ~ ns(a, 3) * flag + g + day", "logit", {"threshold": 0.3}),
    "ridge_model": ("y ~ a + k + g", "ridge_logit", {"remedy": "under", "prevalence": 0.05}),
    "tree_model": ("y ~ a + k + g", "rpart", {"remedy": "rose_ensemble"}),
    "network_model": ("y ~ a + k + g", "mlp", {"remedy": "rose"}),
}
INCOMPLETE_DATA = DATA.assign(k=DATA["k"].mask(DATA["k"] > 6))
NEW_ROWS = DATA.head(4).assign(k=[1, 2, np.nan, 4], g=["u", "unseen", "v", None])


def compute_outputs(fit):
    if isinstance(fit, rp.Model):
        return {"predict": fit.predict(NEW_ROWS).tolist(), "threshold": fit.threshold}
    table = fit.table()[["cases", "controls", "odds_ratio", "low", "high", "pvalue"]]
    outputs = {"params": fit.params, "bse": fit.bse, "table": table}
    if fit.prevalence is not None:
        outputs["predict"] = fit.predict(DATA.head(5), interval=True)
    return {name: np.asarray(values, float).tolist() for name, values in outputs.items()}


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    fits = {
        name: rp.case_control_logit(formula, DATA, **options)
        for name, (formula, options) in FITS.items()
    }
    for name, (formula, learner, options) in MODELS.items():
        fits[name] = rp.fit_model(formula, INCOMPLETE_DATA, learner, seed=1, **options)
    output_directory.mkdir()
    for name, fit in fits.items():
        fit.save(output_directory / f"{name}.json")
    expected = {name: compute_outputs(fit) for name, fit in fits.items()}
    (output_directory / "expected.json").write_text(json.dumps(expected))
    fields = {tag: list(map_stored_names(kind)) for tag, kind in sorted(TYPE_REGISTRY.items())}
    Path(f"{output_directory}-fields.json").write_text(json.dumps(fields))
