"""`to_dict` and `assert_results_close`."""

import copy
import json

import pytest

import rose_py as rp
from rose_py._utils.report import Result
from rose_py.testing import assert_results_close
from tests.serialization.stored import DATA, build_objects

RESULTS = {name: value for name, value in build_objects().items() if isinstance(value, Result)}


def iter_number_locations(container):
    """Yield the container and key of each number, but of only the first two in a list."""
    for key in container if isinstance(container, dict) else range(len(container))[:2]:
        value = container[key]
        if isinstance(value, dict | list):
            yield from iter_number_locations(value)
        elif type(value) in (int, float):
            yield container, key


def test_every_type_of_result_is_covered():
    public = [value for value in vars(rp).values() if isinstance(value, type)]
    assert {x for x in public if issubclass(x, Result)} <= set(map(type, RESULTS.values()))


@pytest.mark.parametrize("result", RESULTS.values(), ids=RESULTS)
def test_change_in_any_number_fails(result, tmp_path):
    path = tmp_path / "expected.json"
    path.write_text(json.dumps(result.to_dict(), allow_nan=False))
    assert_results_close(result, path)
    changed_count = 0
    for name, field in result.to_dict().items():  # one at a time, as each comparison reads it all
        actual = {name: field}
        expected = copy.deepcopy(actual)
        for container, key in list(iter_number_locations(expected)):
            value = container[key]
            container[key] = value * (1 + 1e-7) if value else 1e-7
            with pytest.raises(AssertionError, match="was expected"):
                assert_results_close(actual, expected)
            container[key] = value
            changed_count += 1
    assert changed_count


def test_only_samples_hold_rows():
    for result in RESULTS.values():
        holds_rows = repr(float(DATA["a"][0])) in json.dumps(result.to_dict())
        assert not holds_rows or isinstance(result, rp.Sample)


def test_message_names_the_field_and_both_values():
    first, second = (rp.evaluate("y ~ a", DATA, threshold=x, seed=1) for x in (0.3, 0.4))
    assert_results_close(first, rp.evaluate("y ~ a", DATA, threshold=0.3, seed=1))
    with pytest.raises(AssertionError, match=r"result\['threshold'\] is 0.3, but 0.4 was"):
        assert_results_close(first, second)


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        ({}, {"a": 1}, "is missing"),
        ({"a": 1}, {}, "no such field"),
        ({"a": [1]}, {"a": [1, 2]}, "has 1 values"),
        ({"a": True}, {"a": 1}, "is True"),
        ({"a": float("nan")}, {"a": 0.0}, "is None"),
    ],
)
def test_structural_difference_fails(actual, expected, message):
    with pytest.raises(AssertionError, match=message):
        assert_results_close(actual, expected)


@pytest.mark.parametrize("fit", [rp.case_control_logit, rp.fit_model])
@pytest.mark.parametrize("term", ["ns(a, 2)", "scale(a)", "poly(a, 2)"])
def test_change_of_units_within_a_term_fails(fit, term):
    first, second = (fit(f"y ~ {term}", DATA.assign(a=DATA["a"] * scale)) for scale in (1, 2))
    with pytest.raises(AssertionError, match="term_constants"):
        assert_results_close(first.to_dict() | {"seed": 0}, second.to_dict() | {"seed": 0})
