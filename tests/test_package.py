"""Package-wide invariants: result objects, imports, the API page and thread safety."""

import inspect
import io
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rose_py as rp
from tests.support import (
    MODELS,
    ROOT,
    SAMPLERS,
    make_factor_table,
    make_table,
    run_python,
    to_floats,
)

LABEL = "<b>x</b> $a_$"


def make_results():
    """Return one result of each type, with HTML and mathtext characters in its labels."""
    data = make_factor_table().rename(columns={"b": LABEL})
    data["y"] = data["y"].map({0: "_other", 1: LABEL})
    y = data["y"]
    p = 1 / (1 + np.exp(-data[LABEL]))
    learners = {LABEL: "logit"}
    study = rp.ratio_study("y ~ .", data, learners=learners, ratios=[1, 2], runs=3, seed=1)
    return [
        rp.ROSE("y ~ .", data, seed=1),
        rp.ovun_sample("y ~ .", data, seed=1),
        rp.roc_curve(y, p),
        rp.accuracy_meas(y, p),
        rp.roc_accuracy(y, p),
        rp.roc_test(y, p, data["a"]),
        rp.ROSE_eval("y ~ .", data, seed=1),
        rp.evaluate("y ~ .", data, seed=1),
        rp.case_control_logit("y ~ .", data, prevalence=0.1, positive=LABEL),
        rp.compare("y ~ .", data, learners=learners, repeats=1, seed=1),
        study,
        study.tests(),
    ]


parametrize_results = pytest.mark.parametrize(
    "result", make_results(), ids=lambda result: type(result).__name__
)


@parametrize_results
def test_results_show_labels_verbatim(result):
    assert LABEL in repr(result)
    assert LABEL in repr(result.summary())
    assert "&lt;b&gt;x&lt;/b&gt; $a_$" in result._repr_html_()
    assert "<b>" not in result._repr_html_()
    assert len(repr(result).splitlines()) <= 24


@pytest.mark.parametrize(
    "result", [result for result in make_results() if hasattr(result, "plot")], ids=type
)
def test_plots_render_labels_with_special_characters(result):
    result.plot().figure.savefig(io.BytesIO(), dpi=20)  # $a_$ is invalid as mathtext


@parametrize_results
def test_results_are_immutable_and_picklable(result):
    assert pickle.loads(pickle.dumps(result)).summary() == result.summary()
    with pytest.raises(AttributeError):
        result.seed = 2


def test_import_does_not_load_slow_dependencies():
    loaded = run_python("import sys, rose_py; print(*sys.modules)").split()
    slow = {"statsmodels", "matplotlib", "sklearn", "scipy.stats", "rpy2", "dask", "patsy"}
    assert "rose_py" in loaded
    assert not slow.intersection(loaded)


@pytest.mark.parametrize("name", rp.__all__)
def test_api_page_lists_current_signature(name):
    page = (ROOT / "docs" / "api.md").read_text()
    member = getattr(rp, name)
    if inspect.isfunction(member):
        signature = inspect.signature(member)
        unannotated = [
            parameter.replace(annotation=parameter.empty)
            for parameter in signature.parameters.values()
        ]
        name += str(inspect.Signature(unannotated)).replace("'", '"')
    assert name in page


@pytest.mark.parametrize(
    ("injected_code", "path"),
    [
        ("", "rose_py/_data/model_frame.py"),
        (
            "def later():\n    from rose_py import _solvers, _evaluation",
            "rose_py/_data/model_frame.py",
        ),
        ("import rose_py._metrics.roc", "rose_py/_plotting.py"),
        ("def later():\n    import rose_py._data.dataset", "rose_py/_data/frames.py"),
        ("import tests.support", "validation/tables.py"),
    ],
    ids=["unmodified", "data", "plotting", "cycle", "validation"],
)
def test_import_contracts_fail_only_on_violation(tmp_path, injected_code, path):
    for name in "rose_py", "tests", "validation":
        shutil.copytree(ROOT / name, tmp_path / name)
    with (tmp_path / path).open("a") as file:
        file.write(injected_code)
    code = "from importlinter.cli import lint_imports_command as main; main()"
    command = [sys.executable, "-c", code, "--config", ROOT / "pyproject.toml"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "Contracts:" in process.stdout
    assert ("0 broken" in process.stdout) == (not injected_code)


@pytest.mark.parametrize(
    ("module", "dependency", "extra"),
    [("_plotting", "matplotlib.pyplot", "plot"), ("sklearn",) * 3, ("dask",) * 3],
)
def test_missing_extra_error_names_install_command(monkeypatch, module, dependency, extra):
    monkeypatch.setitem(sys.modules, dependency, None)
    for name in [name for name in sys.modules if name.startswith(f"rose_py.{module}")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        __import__(f"rose_py.{module}")


def test_concurrent_calls_match_serial_calls():
    jobs = [(call, make_table()) for call in (SAMPLERS | MODELS).values()]
    jobs += [
        (SAMPLERS["ROSE"], make_table(80_000, 900)),
        (MODELS["ROSE_eval"], make_table(40_000, 900)),
    ]

    def run_job(job):
        call, data = job
        return to_floats(call("y ~ .", data))

    serial_results = list(map(run_job, jobs))
    with ThreadPoolExecutor(4) as pool:
        for actual, expected in zip(pool.map(run_job, 2 * jobs), 2 * serial_results, strict=True):
            assert_array_equal(actual, expected)


@pytest.mark.parametrize("call", [SAMPLERS["ROSE"], MODELS["case_control_logit"]])
def test_result_is_independent_of_thread_count(monkeypatch, call):
    data = make_table(150_000, 900)
    outputs = []
    for thread_count in "1", "3":
        monkeypatch.setenv("OMP_NUM_THREADS", thread_count)
        outputs.append(to_floats(call("y ~ .", data)))
    assert_array_equal(*outputs)


@pytest.mark.parametrize("function", [rp.evaluate, rp.fit_model, rp.compare, rp.ROSE_eval, rp.ROSE])
def test_signature_shows_type_aliases_by_name(function):
    assert len(str(inspect.signature(function))) < 800
