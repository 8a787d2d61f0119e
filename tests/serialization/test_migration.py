import json
import pickle
import pickletools
from importlib.metadata import version

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import rose_py as rp
from rose_py._stored import TYPE_REGISTRY, map_stored_names
from tests.serialization import saved_fits, stored
from tests.support import ROOT

# The files contain pickled objects of these libraries, which older versions may fail to load.
MIN_VERSIONS = {"pandas": "3.", "scikit-learn": "1.9", "numpy": "2."}
FILES = {
    path.stem: pickle.loads(path.read_bytes()) for path in (ROOT / "data/stored").glob("*.pickle")
}
requires_min_versions = pytest.mark.skipif(
    not all(version(name) >= minimum for name, minimum in MIN_VERSIONS.items()),
    reason="the files were written with newer libraries",
)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def assert_outputs_equal(actual, expected):
    if isinstance(expected, dict):
        for key in expected:
            assert_outputs_equal(actual[key], expected[key])
    elif np.array(expected).dtype.kind == "f":
        assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)
    else:
        assert actual == expected


@requires_min_versions
@pytest.mark.parametrize(
    ("release", "name"), [(release, name) for release in sorted(FILES) for name in FILES[release]]
)
def test_released_pickle_reproduces_its_outputs(release, name, tmp_path):
    contents, expected = FILES[release][name]
    (tmp_path / "old").write_bytes(contents)
    loaded = rp.load(tmp_path / "old", allow_pickle=True)
    reloaded = pickle.loads(pickle.dumps(loaded))
    for instance in loaded, reloaded:
        assert_outputs_equal(stored.compute_outputs(name, instance), expected)
    if hasattr(loaded, "summary"):
        assert loaded.summary() == reloaded.summary()


@requires_min_versions
def test_released_estimator_loads_with_pickle_and_joblib(tmp_path):
    contents, expected = FILES["0.1.0"]["classifier"]
    (tmp_path / "old").write_bytes(contents)
    for loaded in pickle.loads(contents), joblib.load(tmp_path / "old"):
        assert_outputs_equal(stored.compute_outputs("", loaded), expected)


def test_pickle_references_only_stable_modules():
    stable_modules = {"rose_py._stored", "rose_py.stream", "rose_py.learners.mlp"}
    for name, instance in stored.build_objects().items():
        strings = [
            arg for _, arg, _ in pickletools.genops(pickle.dumps(instance)) if isinstance(arg, str)
        ]
        modules = {text for text in strings if text.startswith("rose_py.")} - {"rose_py.resampled"}
        # A Dask graph names its functions.
        assert name.startswith("lazy") or modules <= stable_modules, name


@requires_min_versions
def test_released_joblib_fit_keeps_predictions_and_counts():
    loaded = rp.load(ROOT / "data/stored/0.1.0.joblib", allow_pickle=True)
    fit = loaded["fit"]
    data = loaded["data"]
    assert_allclose(fit.predict(data), loaded["predicted"])  # a float32 value equals a cutoff
    counts = fit.table().query("term == 'g'")[["controls", "cases"]]
    assert_allclose(counts, pd.crosstab(data["g"], data["y"]))


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(ROOT.glob("data/stored/*/*.json")) if path.stem != "expected"],
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_released_json_file_reproduces_its_outputs(path):
    expected = json.loads(path.with_stem("expected").read_text())[path.stem]
    assert_outputs_equal(saved_fits.compute_outputs(rp.load(path)), expected)


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("data/stored/*-fields.json")), ids=lambda path: path.stem
)
def test_released_tags_and_field_names_are_still_registered(path):
    released = json.loads(path.read_text())
    for tag, field_names in released.items():
        assert set(field_names) <= set(map_stored_names(TYPE_REGISTRY[tag])), tag
