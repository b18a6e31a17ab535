"""The views and the panel as a user meets them, in JupyterLab."""

import re

import pytest

import codediff
from tests.support.lab import button, picture, shows, until

expect = pytest.importorskip("playwright.sync_api").expect
nbconvert = pytest.importorskip("nbconvert")

KERNELS = """%load_ext codediff
import numpy as np
from numba import cuda, float32
from examples import benchmark_kernels

@cuda.jit
def blend(x, y):
    i = cuda.grid(1)
    if i < x.size:
        y[i] += x[i] * 0.1

@cuda.jit
def blend32(x, y):
    i = cuda.grid(1)
    if i < x.size:
        y[i] += x[i] * float32(0.1)

x = y = np.ones(1024, np.float32)
gemm, a = cuda.jit(benchmark_kernels.gemm), float32[:, ::1]"""
HOT_LINE = "acc[i, j] += ra[i] * rb[j]"
LOAD = "%load_ext codediff\nimport time\nfrom tests.support.stalling import Stalling"
SEARCH = "%cuda_tune k.ptx search_space=False"
IN_SIGHT = """element => {
  const own = element.getBoundingClientRect(), pane = element.closest("pre").getBoundingClientRect();
  return own.bottom > pane.top + 1 && own.top < pane.bottom - 1;
}"""
BROKEN_TOKENS = """pane => [...pane.querySelectorAll("b, span, tt tt")]
  .filter(token => new Set([...token.getClientRects()].map(box => Math.round(box.top))).size > 1).length"""

TOO_BUSY_FOR_ANYWIDGET = """{
  const timeout = AbortSignal.timeout.bind(AbortSignal);
  AbortSignal.timeout = milliseconds => timeout(milliseconds === 2000 ? 0 : milliseconds);
}"""


def in_sight(elements):
    return any(elements.evaluate_all(f"elements => elements.map({IN_SIGHT})"))


def test_small_and_big_kernels_can_be_read_and_navigated(lab):
    small = "%code_diff sass blend(x, y) blend32(x, y)\n%cuda_stats blend[4, 256](x, y)"
    big = [
        f"%{line} gemm(a, a, a)" for line in ("code_for ptx sass", "code_for", "code_diff max_registers_2=64")
    ]
    lab.create("views.ipynb", [KERNELS, small, *big])
    _, small, linked, listing, diff = map(lab.run, range(5))
    shows(small, "computed in float64")
    fold = small.locator(".pane details").first
    expect(fold.locator("tt").first).to_be_hidden()
    fold.locator("summary").click()
    expect(fold.locator("tt").first).to_be_visible()

    source = linked.locator(".index > div", has_text=HOT_LINE)
    source.click()
    for pane in linked.locator(".pane").all():
        assert in_sight(pane.locator(".picked"))
    sass, steps = linked.locator(".pane").last, linked.locator(".steps").last
    shows(steps, re.compile(r"64 instructions in \d+ runs · at 1"))
    button(steps, "Previous").click()
    assert in_sight(sass.locator(".picked").last)
    assert not in_sight(sass.locator(".picked").first)
    sass.locator("> div", has_text="STG").last.click()
    shows(linked.locator(".index .picked"), "out[row0")
    assert in_sight(linked.locator(".pane").first.locator(".picked"))
    source.click()

    listing.get_by_text("Overview").click()
    listing.locator(".index > div", has_text=HOT_LINE).click()
    assert in_sight(listing.locator(".pane .picked"))
    longest = listing.locator(".pane").evaluate_handle(
        """pane => {
          const run = [...pane.children].sort((a, b) => b.offsetHeight - a.offsetHeight)[0];
          pane.scrollTop += run.getBoundingClientRect().bottom - pane.getBoundingClientRect().top - 60;
          return run.querySelector("small");
        }"""
    )
    assert longest.evaluate(IN_SIGHT)  # the label, though its run started far above

    button(diff, "Next").click()
    assert in_sight(diff.locator(".ad, .rm, .ch"))
    diff.locator(".strip").click()
    assert diff.locator(".pane").evaluate("pane => Math.abs(pane.scrollTop / pane.scrollHeight - 0.5)") < 0.05
    for view in (linked, listing, diff):
        assert "Left out" not in view.inner_text()
        assert view.bounding_box()["height"] < 1400
    for theme in lab.themes():
        for name, view in {"small": small, "linked": linked, "listing": listing, "diff": diff}.items():
            picture(view, f"{name}-{theme}")
    lab.page.set_viewport_size({"width": 1024, "height": 1500})
    lab.command("application:toggle-left-area")
    until(lambda: diff.bounding_box()["width"] < 800)
    assert diff.locator(".pane").evaluate(BROKEN_TOKENS) == 0
    picture(diff, "diff-narrow")

    lab.save()
    (lab.folder / "untrusted.ipynb").write_text(
        (lab.folder / lab.name).read_text().replace("blend32", "other32")
    )
    lab.page.set_viewport_size({"width": 1280, "height": 1500})
    lab.open("untrusted.ipynb")
    outputs = lab.cells.locator(".jp-OutputArea")
    shows(outputs.nth(1), "F2F")
    assert outputs.locator("style, script").count() == 0
    assert outputs.nth(1).locator("del").count() > 0
    for index, name in enumerate(("small", "linked", "listing"), 1):
        assert outputs.nth(index).bounding_box()["height"] < 2600
        picture(outputs.nth(index), f"{name}-untrusted")


def test_the_panel_loses_nothing(lab):
    lab.create("panel.ipynb", [LOAD, f"{SEARCH} executor=Stalling(30, 0.6)", "time.sleep(600)", "pass"])
    lab.run(0)
    panel = lab.run(1)
    rows, stop = panel.locator(".cd-trials button"), button(panel, "Stop")

    def kept():
        return lab.folder / re.search(r'%cuda_tune "(.*?)" reopens', panel.inner_text())[1]

    # A slow click, while trials come in, hits the row under the pointer.
    expect(rows.nth(4)).to_be_visible()
    for index in (3, 1, 4, 0, 2):
        rows.nth(index).click(delay=600)
        shows(panel, f"Trial {index + 1} against the baseline")
    expect(panel.get_by_label("Trials", exact=True)).to_be_disabled()
    assert panel.inner_text().count("search for the") == 1
    picture(panel, "panel-running")

    # Running the cell again stops its search, and keeps it.
    first = kept()
    lab.run(1, f"{SEARCH} executor=Stalling(3)")
    shows(panel, f'is kept too: %cuda_tune "{first.relative_to(lab.folder)}"')
    stopped = first.read_bytes()
    assert len(codediff.load(first).trials) >= 5

    # Stop is not offered while another cell runs. An interrupt stops the search, then and between cells.
    shows(panel, "3 trials")
    expect(stop).to_be_enabled()
    lab.run(2)
    expect(stop).to_be_disabled()
    shows(panel, "interrupt the kernel")
    lab.kernel("session.kernel.interrupt()")
    shows(panel, "It was stopped")
    for way_to_stop in (lambda: lab.kernel("session.kernel.interrupt()"), stop.click):
        button(panel, "Continue").click()
        shows(panel, "Searching…")
        lab.await_idle()
        way_to_stop()
        shows(panel, "It was stopped")
    lab.run(1, f"{SEARCH} wait=True executor=Stalling(2)")
    shows(panel, "2 trials")
    expect(stop).to_be_disabled()
    lab.kernel("session.kernel.interrupt()")
    shows(panel, "It was stopped")
    assert "Traceback" not in panel.inner_text()

    # Trials applies to Continue, another objective disables it, and Start keeps what there was.
    lab.run(1, f"{SEARCH} budget=3")
    shows(panel, "The budget is spent")
    panel.get_by_label("Trials", exact=True).fill("5")
    button(panel, "Continue").click()
    shows(panel, re.compile(r"5 trials.*The budget is spent"))
    panel.get_by_label("Objective").select_option("time")
    expect(button(panel, "Continue")).to_be_disabled()
    panel.get_by_label("Objective").select_option("spills")
    finished = kept()
    panel.get_by_label("Trials", exact=True).fill("4")
    button(panel, "Start").click()
    shows(panel, re.compile(r"4 trials.*The budget is spent"))
    assert len(codediff.load(finished).trials) == 5
    assert first.read_bytes() == stopped

    # Save asks, and takes the trial that is picked.
    (lab.folder / "notes.py").write_text("mine")
    (lab.folder / "x.cubin").write_text("mine")
    number = int(rows.nth(1).inner_text().split()[0])
    rows.nth(1).click()
    for name, answer in (("notes.py", "Nothing was saved"), ("x.cubin", "x.cubin exists")):
        panel.locator("input[type=text]").fill(name)
        button(panel, "Save").click()
        shows(panel, answer)
        assert (lab.folder / name).read_text() == "mine"
    button(panel, "Replace").click()
    shows(panel, f"Saved trial {number} as")
    assert codediff.code_diff(lab.folder / "x.cubin", codediff.load(kept()).trials[number - 1]).identical
    shows(panel, f"Trial {number} against the baseline")
    assert panel.locator(".pane").bounding_box()["height"] > 300
    expect(panel.locator(".steps")).to_be_visible()
    for theme in lab.themes():
        picture(panel, f"panel-{theme}")

    # Continue, pressed as soon as Stop allows, is the one search. Start asks before it discards one with no file.
    lab.run(1, f"{SEARCH} checkpoint=False executor=Stalling(2)")
    shows(panel, "2 trials")
    stop.click()
    button(panel, "Continue").click()
    shows(panel, "Searching…")
    stop.click()
    button(panel, "Start").click()
    shows(panel, "This search is in no file")
    expect(button(panel, "Discard and start")).to_be_visible()
    for theme in lab.themes():
        picture(panel, f"discard-{theme}")


def test_a_saved_search_is_true_after_a_reload_a_restart_and_an_export(lab):
    lab.create("saved.ipynb", [LOAD, f"{SEARCH} executor=Stalling(3)", "pass"])
    lab.run(0)
    panel = lab.run(1)

    def saved_view():
        (view,) = (
            output.data["text/html"] for output in lab.save().cells[1].outputs if "text/html" in output.data
        )
        return view

    def is_one_result(text):
        return text.count("search for the") == 1 and not re.search(
            "Error displaying|Loading widget|VBox", text
        )

    shows(panel, "3 trials")
    assert "still running" in until(lambda: "3 trials" in (view := saved_view()) and view)

    lab.page.add_init_script(TOO_BUSY_FOR_ANYWIDGET)
    lab.open("saved.ipynb")
    button(panel, "Stop").click()
    shows(panel, "It was stopped")
    assert is_one_result(panel.inner_text())
    until(lambda: "It was stopped" in saved_view())

    button(panel, "Continue").click()
    shows(panel, "Searching…")
    until(lambda: "still running" in saved_view())
    lab.kernel("restartKernel()")
    shows(panel, "this search is over")
    expect(button(panel, "Save")).to_be_hidden()
    text = panel.inner_text()
    assert is_one_result(text)
    assert "Searching…" not in text
    for theme in lab.themes():
        picture(panel, f"restarted-{theme}")

    notebook = lab.save()
    lab.open("saved.ipynb")
    expect(panel).to_contain_text("model not found")  # JupyterLab's words, which must be out of sight
    shows(panel, "3 trials")
    assert is_one_result(panel.inner_text())
    picture(panel, "reopened")

    checkpoint = re.search(r'checkpoint=(".*?")', text)[1]
    lab.run(0)
    shows(lab.run(2, f"%cuda_tune {checkpoint}").locator(".cd-panel"), "3 trials")
    shows(
        lab.run(1, f"{SEARCH} checkpoint={checkpoint} budget=4"), re.compile(r"4 trials.*The budget is spent")
    )

    lab.run(1, f"{SEARCH} executor=Stalling(2)")
    shows(panel, "2 trials")
    lab.kernel("shutdown()")
    shows(panel, "this search is over")
    assert is_one_result(panel.inner_text())
    picture(panel, "shut-down")

    no_libraries = dict.fromkeys(("mathjax_url", "require_js_url", "mermaid_js_url"), "")
    lab.page.goto("about:blank")
    lab.page.set_content(nbconvert.HTMLExporter(**no_libraries).from_notebook_node(notebook)[0])
    shows(lab.page.locator("body"), "3 trials")
    assert is_one_result(lab.page.locator("body").inner_text())
    picture(lab.page.locator("body"), "exported")
