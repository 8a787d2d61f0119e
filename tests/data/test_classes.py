import numpy as np
import pandas as pd
import pytest

from rose_py import ROSE, roc_curve


def infer_positive(majority, minority, prevalence=0.2, **options):
    labels = [minority] * round(20 * prevalence) + [majority] * round(20 * (1 - prevalence))
    return roc_curve(labels, np.full(20, 0.3), **options).positive


@pytest.mark.parametrize(
    ("yes", "no"),
    [(1, 0), (1, -1), (1.0, 0.0), (True, False), ("1", "0"), ("YES", "no"), ("True", "false")],
)
def test_conventional_label_is_positive_even_as_majority(yes, no):
    assert infer_positive(yes, no) == infer_positive(no, yes) == infer_positive(yes, no, 0.5) == yes


@pytest.mark.parametrize("labels", [("good", "bad"), (1, 2), ("1", "2")])
def test_positive_defaults_to_clear_minority(labels):
    assert infer_positive(*labels) == infer_positive(*labels, 0.35) == labels[1]
    with pytest.raises(ValueError, match="Name it: positive="):
        infer_positive(*labels, 0.4)


def test_explicit_positive_takes_precedence():
    assert infer_positive(0, 1, positive=0) == infer_positive(0, 1, positive=0, r_compat=True) == 0
    for invalid_label in "1", [1]:
        with pytest.raises(ValueError, match="positive must be one of 0, 1"):
            infer_positive(0, 1, positive=invalid_label)


def test_text_sorts_as_in_an_english_locale():
    assert infer_positive("apple", "Banana", r_compat=True) == "Banana"


@pytest.mark.parametrize(
    ("yes", "no"),
    [
        ("positive", "negative"),
        ("Case", "Control"),
        ("+", "-"),
        ("Y", "N"),
        ("cancer", "control"),
        ("default", "non-default"),
    ],
)
def test_event_label_is_positive(yes, no):
    assert infer_positive(yes, no, 0.3) == infer_positive(no, yes, 0.3) == yes


def test_single_class_error_names_the_label():
    with pytest.raises(ValueError, match=r"has only the label 0\."):
        roc_curve([0, 0, 0], [1, 2, 3])


@pytest.mark.parametrize(
    "ordered",  # from R's sort(), after icuSetCollate(locale = "en_US")
    [("Österreich", "Polen"), ("-", "+"), ("Łódź", "Malmö"), ("<18", "18-25"), ("a_b", "a1")],
)
def test_accents_and_symbols_sort_as_in_r(ordered):
    assert (
        infer_positive(*ordered, r_compat=True)
        == infer_positive(*ordered[::-1], r_compat=True)
        == ordered[1]
    )


def test_minority_tie_is_independent_of_collation():
    data = pd.DataFrame({"y": ["+", "-"] * 5, "a": range(10)})
    assert ROSE("y ~ a", data, p=0.9, N=50, seed=1).data["y"].mode().item() == "-"
