"""Whole jobs in JupyterLab: following source lines, and going from a library's capture to a saved search."""

import re
from pathlib import Path

import pytest

from tests.support.lab import button, picture, shows, until

expect = pytest.importorskip("playwright.sync_api").expect

WRAP = "from numba import cuda\n\n\n@cuda.jit\ndef wrap(i, n):\n    return (i + n) % n"
RING = """# Line 6 has no code here, and has some in the cell above.
@cuda.jit
def ring(x, y, n):
    i = cuda.grid(1)



    a = wrap(i - 1, n)
    b = wrap(i + 1, n)
    y[i] = x[a] + x[b] * 0.1"""
DIVIDE = """@cuda.jit
def divide(x, y, z):
    i = cuda.grid(1)
    rho, mx, my = x[i], y[i], z[i]
    ux = mx / rho
    uy = my / rho
    y[i], z[i] = ux, uy"""
MULTIPLY = (
    DIVIDE.replace("divide", "multiply")
    .replace("/ rho", "* inv")
    .replace("    ux =", "    inv = 1 / rho\n    ux =")
)
LIBRARY = """import asyncio, warnings
import numpy as np
import stumpy
from numba import cuda
%load_ext codediff
warnings.simplefilter("ignore")

@cuda.jit
def scale(x, by):
    x[cuda.grid(1)] *= by

def scale_both():
    for dtype in ("f8", "f4"):
        scale[4096, 256](np.ones(1 << 20, dtype), 0.1)"""


def test_source_lines_are_true_on_the_screen(lab):
    readme = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "README.md").read_text(), re.DOTALL
    )
    views = [
        "%code_for ptx sass lines=8,9 ring(x, y, 9)",
        "%code_for sass lines=6 ring(x, y, 9)",
        "%code_diff context=200 divide(x, y, x) multiply(x, y, x)",
        '%cuda_tune ring[4, 64](x, y, 9) budget=0 search_space=False checkpoint="ring.tuning" wait=True',
        "import codediff\n%code_for lines=9 codediff.load('ring.tuning').baseline",
        "%cuda_stats ring[4096, 256](x, y, 9)\n%code_for wrap('a', 1)",
    ]
    lab.create("lines.ipynb", ["".join(readme[:2]), WRAP, RING, DIVIDE, MULTIPLY, *views])
    first, _, _, _, _, linked, other_cell, diff, _, loaded, stats = map(lab.run, range(11))
    for text in ("saxpy sass", "Right: saxpy", "Findings"):
        shows(first, text)
    shows(linked.locator(".index"), re.compile(r"[456]\d +8 +a = wrap.*\s+[456]\d +9 +b = wrap"))
    shows(linked.locator(".pane").last, "wrap, 6")
    shows(other_cell, "line 6 of wrap only")
    shows(loaded, "wrap, 6: return")
    shows(stats, "cannot compile")
    assert "source missing" not in stats.inner_text() and "ipykernel" not in stats.inner_text()

    shows(diff, re.compile(r"Right 5: inv = 1 / rho\s+0 → \d\d"))
    diff.get_by_text("Overview").click()
    diff.locator(".index > div", has_text="Left 6: uy").click()
    assert diff.locator(".pane .picked .ch").count() > 0 < diff.locator(".pane .picked .rm").count()
    mixed = diff.locator(".pane [data-left]:not(.picked)").first
    left_line = mixed.get_attribute("data-left")
    mixed.locator("div > tt").first.click()
    expect(diff.locator(".rows")).to_have_attribute("data-picked", left_line)
    diff.locator(f".pane [data-left={left_line}] div > tt").first.click()  # which lets it go
    lab.page.keyboard.press("ArrowDown")
    shows(diff.locator(".steps"), re.compile(r"changes · at \d"))
    diff.locator(".index > div", has_text="Left 6: uy").click()

    shown = {
        "first-cell": first,
        "calls": linked,
        "callee": other_cell,
        "sides": diff,
        "loaded": loaded,
        "finding": stats,
    }
    for theme in lab.themes():
        for name, view in shown.items():
            picture(view, f"{name}-{theme}")
    lab.page.set_viewport_size({"width": 700, "height": 1500})
    until(lambda: diff.bounding_box()["width"] < 700)
    assert diff.locator(".pane").evaluate("pane => pane.scrollWidth <= pane.clientWidth")
    left, right = (
        half.bounding_box() for half in diff.locator(".ch:not(:has(.no))").first.locator("> tt").all()
    )
    assert left["x"] == right["x"] and left["y"] < right["y"]
    picture(diff, "one-column")


def test_from_a_librarys_capture_to_a_reopened_search(lab):
    pytest.importorskip("stumpy")
    capture = (
        "%%cuda_capture run\nawait asyncio.sleep(0)\nstumpy.gpu_stump(np.random.rand(64), 8)\nscale_both()"
    )
    tune = '%cuda_tune store="tuned" budget=4 search_space=False start=False run'
    cells = [LIBRARY, capture, "table = %cuda_stats run  # all\ntable", "table[0]", "pass", "pass", tune]
    lab.create("program.ipynb", cells)
    _, captured, table, worst = map(lab.run, range(4))
    shows(captured, "%cuda_stats run")
    assert "`" not in captured.inner_text()
    shows(table, "_compute_and_update_PI_kernel")
    shows(worst, "%code_diff")
    table.get_by_text("Findings in scale (float32").click()
    lines = [view.locator(".command:visible").first.inner_text() for view in (worst, table)]
    assert 'run["scale (float32[::1], float64)"]' in lines[1]
    pasted = [lab.run(index, line) for index, line in enumerate(lines, 4)]
    for view in pasted:
        shows(view, "Right: ")

    panel = lab.run(6)
    shows(panel, "No kernel has been searched yet")
    for label in (
        "_compute_and_update_PI_kernel",
        "scale (float32[::1], float64)",
        "scale (float64[::1], float64)",
    ):
        shows(panel.locator("table:visible"), label)
    picture(panel, "program-waiting")
    button(panel, "Start").click()
    shows(panel, "launches the results")
    expect(button(panel, "Start")).to_be_enabled()
    panel.get_by_label("Kernel", exact=True).select_option("_compute_and_update_PI_kernel")
    shows(panel, "_compute_and_update_PI_kernel search for")
    assert len(list((lab.folder / "tuned").glob("*.tuning"))) == 3
    for theme in lab.themes():
        for name, view in {"capture": captured, "table": table, "program": panel}.items():
            picture(view, f"{name}-{theme}")

    until(lambda: "launches the results" in str(lab.save().cells[6].outputs))
    lab.kernel("restartKernel()")
    lab.open("program.ipynb")
    shows(panel, "scale (float64[::1], float64)")
    expect(panel).to_contain_text("model not found")  # JupyterLab's words, which must be out of sight
    text = lab.page.locator(".jp-Notebook").inner_text()
    assert not re.search("Error displaying|Loading widget|No such comm|Traceback|codediff: ", text)
    picture(panel, "program-reopened")
