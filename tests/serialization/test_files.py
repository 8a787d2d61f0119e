import json
import os
import pickle
from datetime import date
from decimal import Decimal

import joblib
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import rose_py as rp
from tests.support import make_factor_table
from validation.tables import make_shifted_normals

DATA = make_factor_table().assign(w=lambda d: 1 + d.index % 3, id=lambda d: d.index // 2)
LEVEL_INDICES = np.arange(200) % 3


def save_and_load(fit, directory):
    fit.save(directory / "fit.json")
    return rp.load(directory / "fit.json")


@pytest.mark.parametrize(
    ("right_side", "options"),
    [
        ("g * b", {"population_size": np.inf}),
        ("ns(b, 3) + poly(a, 2) + C(g, contr.sum) + cut(a, 2) + offset(scale(b))", {}),
        ("g + b", {"bias": "firth"}),
        ("g + b", {"method": "weighting", "population_size": 9000}),
        ("g + b", {"weights": "w", "groups": "id"}),
    ],
)
def test_round_trip_preserves_predictions_and_summary(right_side, options, tmp_path):
    fit = rp.case_control_logit(f"y ~ {right_side}", DATA, prevalence=0.1, **options)
    loaded = save_and_load(fit, tmp_path)
    new = make_factor_table(seed=1)
    assert_frame_equal(
        loaded.predict(new, interval=True), fit.predict(new, interval=True), check_exact=True
    )
    assert_frame_equal(loaded.table(), fit.table())
    assert loaded.summary() == fit.summary() == save_and_load(loaded, tmp_path).summary()
    with pytest.raises(ValueError, match="saved fit doesn't hold"):
        loaded.predict()


@pytest.mark.parametrize(
    "levels",
    [
        pd.Series(["größe", '"', "NaN"], dtype="string"),
        pd.Series([3, 1, 2], dtype="category"),
        pd.Series([Decimal(1), Decimal("1.5"), Decimal(2)]),
        pd.Series([date(2020, 1, k) for k in (1, 2, 3)]),
        pd.Series(pd.date_range("2020", periods=3)),
        pd.Series(pd.date_range("2020", periods=3, tz="Europe/Rome")),
        pd.Series(pd.to_timedelta([1, 2, 3], "D")),
        pd.Series(pd.period_range("2020", periods=3, freq="M")),
        pd.Series(pd.cut([1, 2, 3], 3)),
        pd.Series([True, False, True], dtype="boolean"),
    ],
    ids=lambda levels: str(levels.dtype),
)
@pytest.mark.parametrize("term", ["t", "factor(t)"])
def test_levels_of_any_type_are_saved(levels, term, tmp_path):
    data = DATA.assign(t=levels.take(LEVEL_INDICES).array)
    fit = rp.case_control_logit(f"y ~ b + {term}", data, prevalence=0.1)
    assert save_and_load(fit, tmp_path).predict(data).equals(fit.predict(data))


def test_saved_file_excludes_training_rows(tmp_path):
    data = make_shifted_normals(100_000, 2000, 20, 1, seed=0)
    data = data.assign(day=pd.to_datetime(np.random.RandomState(0).permutation(100_000), unit="h"))
    save_and_load(rp.case_control_logit("y ~ .", data, prevalence=0.01), tmp_path)
    assert (tmp_path / "fit.json").stat().st_size < 100_000


def test_failed_write_preserves_existing_file(tmp_path, monkeypatch):
    fit = rp.case_control_logit("y ~ b", DATA, prevalence=0.1)
    save_and_load(fit, tmp_path)

    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        fit.with_prevalence(0.2).save(tmp_path / "fit.json")
    assert [rp.load(path).prevalence for path in tmp_path.iterdir()] == [0.1]


def test_load_raises_for_corrupted_or_newer_file(tmp_path):
    save_and_load(rp.case_control_logit("y ~ b", DATA, prevalence=0.125), tmp_path)
    path = tmp_path / "fit.json"
    text = path.read_text()
    for corrupted in text[:-9], text.replace("0.125", "0.126"), "", "[1]", '{"format": 1}':
        path.write_text(corrupted)
        with pytest.raises(ValueError, match="is damaged"):
            rp.load(path, allow_pickle=True)
    path.write_text(json.dumps(json.loads(text) | {"format": 99}))
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        rp.load(path)


@pytest.mark.parametrize("protocol", [0, 5])
def test_load_does_not_unpickle_without_allow_pickle(tmp_path, protocol):
    class SideEffectOnUnpickle:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "trap").write_bytes(pickle.dumps(SideEffectOnUnpickle(), protocol))
    with pytest.raises(ValueError, match="allow_pickle=True"):
        rp.load(tmp_path / "trap")
    assert not (tmp_path / "ran").exists()


def test_loaded_fit_can_be_saved_with_another_prevalence(tmp_path):
    fit = rp.case_control_logit("y ~ b", DATA, prevalence=0.05, bias="firth")
    adjusted = save_and_load(fit, tmp_path).with_prevalence(0.45)
    assert save_and_load(adjusted, tmp_path).pvalues.equals(adjusted.pvalues)


def test_levels_may_be_tuples(tmp_path):
    data = DATA.assign(g=list(zip(DATA["g"], LEVEL_INDICES.tolist(), strict=True)))
    fit = rp.case_control_logit("y ~ g", data, prevalence=0.05)
    assert save_and_load(fit, tmp_path).predict(data).equals(fit.predict(data))


@pytest.fixture
def fit():
    return rp.case_control_logit("y ~ b", DATA, prevalence=0.1)


def test_save_preserves_permissions_of_existing_file(fit, tmp_path, monkeypatch):
    path = tmp_path / "fit.json"
    path.touch(0o600)
    modes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: modes.append(os.fstat(descriptor).st_mode))
    fit.save(path)
    assert [mode & 0o777 for mode in (*modes, path.stat().st_mode)] == [0o600, 0o600]


def test_save_does_not_replace_a_fifo(fit, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        fit.save(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


def test_save_into_a_missing_directory_names_the_path(fit, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing/fit\.json'"):
        fit.save(tmp_path / "missing" / "fit.json")


def test_save_accepts_a_long_file_name(fit, tmp_path):
    fit.save(tmp_path / ("n" * 235))
    assert rp.load(tmp_path / ("n" * 235)).prevalence == 0.1


@pytest.mark.parametrize("compress", [3, "gzip", "bz2", "xz"])
def test_compressed_joblib_file_needs_allow_pickle(fit, tmp_path, compress):
    joblib.dump(fit, tmp_path / "fit", compress=compress)
    with pytest.raises(ValueError, match="allow_pickle=True"):
        rp.load(tmp_path / "fit")
    assert rp.load(tmp_path / "fit", allow_pickle=True).params.equals(fit.params)
