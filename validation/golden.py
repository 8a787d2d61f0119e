"""Write R's results for every case to data/golden: `python -m validation.golden [group ...]`."""

import json
import sys

import numpy as np

from validation.cases import CASES, NamedArrays
from validation.oracles import call_r
from validation.tables import DATA_DIRECTORY
from validation.tolerances import TOLERANCES

SAMPLE_SIZE = 8


def compute_digest(results: NamedArrays) -> NamedArrays:
    """Reduce each long vector to its length, a sample, its largest magnitude and a checksum."""
    digest = {}
    for name, values in results.items():
        if len(values) > 2 * SAMPLE_SIZE:
            finite = values[np.isfinite(values)]
            weights = np.cos(np.arange(len(finite))) / np.sqrt(len(finite))
            digest[f"{name}, length"] = np.array([len(values)], dtype=float)
            sample_indices = np.linspace(0, len(values) - 1, SAMPLE_SIZE).astype(int)
            values = np.r_[values[sample_indices], np.abs(finite).max(), (weights * finite).sum()]
        digest[name] = values
    return digest


def read_golden(group: str) -> dict[str, NamedArrays]:
    cases = json.loads((DATA_DIRECTORY / "golden" / f"{group}.json").read_text())["cases"]
    return {
        name: {key: np.array(values) for key, values in case.items()}
        for name, case in cases.items()
    }


def write_golden(group: str) -> None:
    lines = []
    for case in CASES:
        if case.group == group:
            digest = compute_digest(case.run_in_r(case.seed))
            results = {key: values.tolist() for key, values in digest.items()}
            lines.append(f"{json.dumps(case.name)}: {json.dumps(results, separators=(',', ':'))}")
    body = ",\n".join(lines)
    text = f'{{"versions": {json.dumps(call_r("versions"))}, "cases": {{\n{body}\n}}}}\n'
    (DATA_DIRECTORY / "golden" / f"{group}.json").write_text(text)


if __name__ == "__main__":
    for group in sys.argv[1:] or TOLERANCES:
        write_golden(group)
