"""The course, the manual's code and the examples all run."""

import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from codediff.toolchain.device import gpu_arch

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if "%load_ext" in page.read_text()
]
# What a cell may say it lacks.
MISSING = "needs an NVIDIA GPU|was not found|is not installed"


def run(notebook, folder):
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": str(folder)}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    for complaint in (output.text for output in outputs if "codediff: " in output.get("text", "")):
        assert re.search(MISSING, complaint), complaint
    return str(outputs)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_lesson_runs(path, tmp_path):
    if "back_ends" in path.name:
        pytest.importorskip("triton")
    if "mlir" in path.name:
        pytest.importorskip("numba_cuda_mlir")
    shown = run(nbformat.read(path, 4), tmp_path)
    if "tour" in path.name:
        assert ("Verdict: not measured" in shown) == (gpu_arch() is None)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_lesson_is_committed_small_and_with_clean_outputs(path):
    text = re.sub(r"base64,[\w+/=]+", "", path.read_text())
    assert '"text/html"' in text
    assert "Exercise" in text
    assert path.stat().st_size < 1_000_000
    assert not re.search(r"/(tmp|home|root|opt|work|usr)/|ipykernel_\d|[0-9a-f]{200}", text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_manuals_code_runs(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    cells = [nbformat.v4.new_code_cell(code) for block in blocks for code in re.split(r"\n(?=%)", block)]
    assert "text/html" in run(nbformat.v4.new_notebook(cells=cells), tmp_path)


def test_the_examples_run(tmp_path):
    examples = ROOT / "examples"
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", examples / "test_no_spills.py"], cwd=tmp_path, check=True
    )
    subprocess.run([sys.executable, examples / "tune_and_keep.py", "x.tuning"], cwd=tmp_path, check=True)
    assert (tmp_path / "x.tuning").stat().st_size


def test_the_manuals_links_and_anchors_resolve():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for link in re.findall(r"\]\(([\w./#-]+)\)", re.sub(r"`[^`]*`", "", page.read_text())):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), (page.name, link)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in anchors, (page.name, link)
