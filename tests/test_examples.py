import json
import runpy

import pytest

from tests.support import ROOT


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example_prints_output_and_saves_plot(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out
    assert [path for path in tmp_path.iterdir() if path.suffix in (".png", ".html")]


def test_notebook_cells_run_in_order(monkeypatch):
    monkeypatch.chdir(ROOT / "examples")
    namespace = {}
    for cell in json.loads((ROOT / "examples" / "tour.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), namespace)
    assert namespace["report"].auc > 0.7
