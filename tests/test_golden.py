"""Every validation case against the results that R gave."""

from functools import cache

import pytest

from rose_py.r import compute_differences
from validation import golden
from validation.cases import CASES
from validation.tolerances import TOLERANCES

read_golden = cache(golden.read_golden)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.group}: {case.name}")
def test_case_matches_golden_file(case):
    actual = golden.compute_digest(case.run_in_python(case.seed))
    differences = compute_differences(actual, read_golden(case.group)[case.name])
    assert differences.max() <= TOLERANCES[case.group], differences


def test_golden_files_contain_exactly_the_defined_cases():
    stored = [(group, name) for group in TOLERANCES for name in read_golden(group)]
    assert stored == [(case.group, case.name) for case in CASES]
