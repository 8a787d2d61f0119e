"""The R code in the docs prints what the docs show after `#>`."""

import re
import subprocess

import pytest

from validation.tables import DATA_DIRECTORY

PAGES = [DATA_DIRECTORY.parent / "README.md", *sorted(DATA_DIRECTORY.parent.glob("docs/*.md"))]
BLOCKS = [code for page in PAGES for code in re.findall(r"(?s)```r\n(.*?)```", page.read_text())]


@pytest.mark.parametrize("code", BLOCKS, ids=range(len(BLOCKS)))
def test_r_code_block_prints_documented_output(code):
    process = subprocess.run(
        ["Rscript", "-"], input=code, cwd=DATA_DIRECTORY.parent, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout.split() == " ".join(re.findall(r"(?m)^#>(.*)", code)).split()
