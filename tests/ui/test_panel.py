"""The panel in a shell with no browser, and searches in notebooks that are executed or saved."""

import json
import threading
from pathlib import Path

import nbformat
import pytest
from IPython.core.interactiveshell import InteractiveShell
from nbclient import NotebookClient

import codediff
from tests.support.cells import kernel
from tests.support.files import spilling
from tests.support.pages import visible
from tests.support.stalling import Stalling
from tests.support.stand_in_gpu import StandInGpu

SEARCH = "%cuda_tune source search_space=False"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shell = InteractiveShell.instance()
    shell.run_line_magic("reload_ext", "codediff")
    shell.user_ns.update(source=spilling(120), Stalling=Stalling)

    def run(cell, **variables):
        shell.user_ns.update(variables)
        outcome = shell.run_cell(cell)
        outcome.raise_error()
        return outcome.result

    yield run
    InteractiveShell.clear_instance()


def press(tuning, button):
    assert not tuning.panel.buttons[button].disabled
    tuning.panel.buttons[button].click()
    tuning.wait()
    return visible(tuning.panel.message.value)


def save_as(tuning, name):
    tuning.panel.path.value = name
    return press(tuning, "Save")


def reach(tuning, trials):
    """Wait until the panel lists so many."""
    listed = threading.Event()
    tuning.panel.trials.box.observe(lambda change: len(change.new) >= trials and listed.set(), "children")
    assert len(tuning.panel.trials.rows) >= trials or listed.wait(300)


def kept():
    return {path.name: len(codediff.load(path).trials) for path in Path(".codediff").glob("*.tuning")}


def test_start_continue_and_start_again_lose_nothing(run):
    tuning = run(f"{SEARCH} budget=2 start=False checkpoint='mine'")
    panel = tuning.panel
    assert isinstance(tuning, codediff.Tuning)
    assert (tuning.trials, panel.buttons["Stop"].disabled) == ([], True)
    for button, budget, trials in (("Start", 2, 2), ("Continue", 3, 3), ("Continue", 1, 4), ("Start", 1, 1)):
        panel.budget.value = budget
        press(tuning, button)
        assert len(tuning.trials) == len(panel.trials.rows) == panel.progress.value == trials
    assert "not measured" in panel.summary.value
    assert "data:image/png" in panel.summary.value
    assert list(kept().values()) == [1]
    assert len(run("%cuda_tune 'mine'").trials) == 4
    assert Path(".codediff/.gitignore").read_text() == "*\n"
    panel.objective.value = "time"
    assert panel.buttons["Continue"].disabled
    assert press(tuning, "Start")  # a file has no launch to time
    assert len(tuning.trials) == 1


def test_saving_asks_before_it_replaces_and_takes_the_picked_trial(run):
    tuning = run(f"{SEARCH} budget=4")
    for name in ("notes.py", "best.tuning"):
        Path(name).write_text("mine")
    assert "Nothing was saved" in save_as(tuning, "notes.py")
    assert "is a folder" in save_as(tuning, "/")
    assert "No file is named" in save_as(tuning, " ")
    assert "Could not write" in save_as(tuning, "no/folder")
    assert "best.tuning exists" in save_as(tuning, "best")
    assert Path("notes.py").read_text() == Path("best.tuning").read_text() == "mine"
    assert "Saved the search" in press(tuning, "Replace")
    assert len(codediff.load("best.tuning").trials) == 4

    other = next(trial for trial in tuning.trials if trial.status == "ok" and trial != tuning.best)
    for shown in (tuning, run("%cuda_tune best.tuning")):
        shown.panel.trials.rows[other.number].click()
        shown.panel.trials.drawing.result()
        assert f"Trial {other.number} against the baseline" in shown.panel.detail.value
        assert "Left: " in shown.panel.detail.value
        assert save_as(shown, "x.cubin").startswith(f"Saved trial {other.number} as")
        assert codediff.code_diff("x.cubin", other).identical
        Path("x.cubin").unlink()
    assert shown.panel.buttons["Continue"].disabled
    assert not codediff.code_diff(other, tuning.best).identical


def test_running_the_cell_again_stops_its_search_and_keeps_it(run):
    cell = f"{SEARCH} wait=False executor=Stalling(3)"
    first = run(cell)
    reach(first, 3)
    assert [*first.panel.trials.rows] == [1, 2, 3]
    assert first.panel.objective.disabled
    assert "still running" in str(first)
    (name,) = kept()
    watching = run(f"%cuda_tune '.codediff/{name}'")
    assert not watching.panel.buttons["Stop"].disabled
    second = run(cell)
    assert "It was stopped" in str(first)
    assert kept()[name] == 3
    assert name in second.panel.widget.children[-3].value
    press(second, "Stop")


def test_a_search_that_goes_on_from_a_file_takes_it_from_the_one_before(run):
    first = run(f"{SEARCH} wait=False executor=Stalling(2) checkpoint='x.tuning'")
    reach(first, 2)
    assert len(run(f"{SEARCH} budget=3 checkpoint='x.tuning'").trials) == 3
    first.panel.budget.value = 0
    press(first, "Continue")
    assert (len(codediff.load("x.tuning").trials), list(kept().values())) == (3, [2])


def test_a_search_with_no_trials_or_no_checkpoint_leaves_no_file(run):
    run(f"{SEARCH} budget=1 checkpoint=False")
    assert not Path(".codediff").exists()
    run(f"{SEARCH} budget=0")
    assert kept() == {}


def test_a_search_is_kept_elsewhere_if_the_notebooks_folder_refuses_it(run, tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_data_path", lambda name: tmp_path / "data")
    Path(".codediff").write_text("mine")
    run(f"{SEARCH} budget=1")
    assert len(list((tmp_path / "data").rglob("*.tuning"))) == 1


def test_the_search_for_time_and_confirm(run, monkeypatch):
    import numpy as np

    StandInGpu(monkeypatch)
    line = "%cuda_tune objective='time' budget=6 confirm=False search_space=False k[4, 64](x)"
    tuning = run(line, k=kernel("x[i] = x[i] * 3"), x=np.ones(256))
    assert "Verdict: not measured" in tuning.panel.summary.value
    assert "µs" in tuning.panel.trials.rows[tuning.best.number].description
    press(tuning, "Confirm on GPU")
    shown = visible(tuning.panel.summary.value)
    assert "Verdict: faster" in shown
    assert tuning.contributions
    assert all(part.label in shown for part in tuning.contributions)
    assert codediff.load(next(Path(".codediff").glob("*.tuning"))).verdict == "faster"


def test_an_executed_notebook_holds_each_result_once_and_no_widget(tmp_path):
    (tmp_path / "k.ptx").write_text(spilling(120))
    line = "%cuda_tune k.ptx search_space=False budget=3"
    cells = [
        "%load_ext codediff",
        line,
        f"tuning = {line}\ntuning",
        f"{line}\nprint('after')",
        f"{line} wait=False\ntuning = {line} wait=False\ntuning.wait()",
        "tuning",
        "import codediff\ncodediff.tune('k.ptx', budget=1, search_space=False, progress=True);",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": str(tmp_path)}}).execute()
    assert "widget-view" not in json.dumps(notebook.cells)
    for cell, results in zip(notebook.cells[1:-1], (1, 1, 1, 2, 1), strict=True):
        shown = [output.data["text/html"] for output in cell.outputs if "data" in output]
        assert len(shown) == results
        assert "The budget is spent" in visible(shown[-1].partition("<details")[0])
        assert "3 trials" in shown[-1]
    assert str(tmp_path) not in json.dumps(notebook)


def test_a_panel_that_says_searching_always_holds_its_warning(run):
    tuning = run(f"{SEARCH} budget=1 start=False")
    panel, said_without_warning = tuning.panel, []

    def note(change):
        if "Python does not answer" not in change.new:
            said_without_warning.append(visible(panel.summary.value))

    panel._notice.observe(note, "value")
    press(tuning, "Start")
    assert said_without_warning
    assert [text for text in said_without_warning if "Searching…" in text] == []


def test_continue_right_after_stop_runs_one_search(run):
    tuning = run(f"{SEARCH} wait=False budget=9 executor=Stalling(2)")
    reach(tuning, 2)
    buttons, pressed = tuning.panel.buttons, threading.Event()
    press_continue = threading.Thread(target=lambda: (buttons["Continue"].click(), pressed.set()))

    def press_at_once(change):  # while the stopped run still draws its end
        if not change.new and press_continue.ident is None:
            press_continue.start()
            press_continue.join(0.5)

    buttons["Continue"].observe(press_at_once, "disabled")
    buttons["Stop"].click()
    assert pressed.wait(300)
    assert "still running" in str(tuning.wait(1.5))
    assert buttons["Continue"].disabled and "It was stopped" not in tuning.panel.summary.value
    buttons["Continue"].click()
    assert [thread.name for thread in threading.enumerate()].count("codediff-search") == 1
    press(tuning, "Stop")


def test_start_asks_before_it_discards_a_search_that_is_in_no_file(run):
    tuning = run(f"{SEARCH} budget=2 checkpoint=False")
    assert (
        tuning.contributions == codediff.tune(spilling(120), budget=2, search_space=False).contributions != []
    )
    tuning.panel.budget.value = 1
    assert "in no file" in press(tuning, "Start")
    assert len(tuning.trials) == 2
    press(tuning, "Discard and start")
    assert len(tuning.trials) == 1
    save_as(tuning, "mine.tuning")
    assert press(tuning, "Start") == ""


@pytest.mark.filterwarnings("ignore:.*(Grid size|Host array)")
def test_a_captures_panel_has_a_row_and_a_file_for_each_kernel(run, monkeypatch):
    import numpy as np

    with codediff.capture() as captured:
        triple = kernel("x[i] = x[i] * 3")
        for dtype in ("f4", "f8"):
            triple[4, 64](np.ones(256, dtype))
    StandInGpu(monkeypatch)
    line = (
        "%cuda_tune objective='time' budget=4 confirm=False search_space=False store='tuned' start=False run"
    )
    tuned = run(line, run=captured)
    panel = tuned.panel
    assert isinstance(tuned, codediff.ProgramTuning) and (len(tuned), kept()) == (0, {})
    assert all(label in visible(panel.summary.value) for label in captured.labels)
    assert "No kernel has been searched" in save_as(tuned, "x.tuning")
    press(tuned, "Start")
    assert sorted(tuned.paths) == sorted(path.resolve() for path in Path("tuned").glob("*.tuning"))
    assert sorted(tuned.labels) == sorted(captured.labels) and sum(kept().values()) == 4
    panel.budget.value = 6
    press(tuned, "Continue")
    assert sum(kept().values()) == sum(len(codediff.load(path).trials) for path in tuned.paths) == 6
    for label in captured.labels:
        panel.kernels.menu.value = label
        assert len(panel.trials.rows) == len(tuned[label].trials) == 3
        assert panel.trials._tuning is tuned[label]


def test_a_search_with_a_store_has_the_panel_too(run):
    tuning = run(f"{SEARCH} budget=2 store='tuned' start=False")
    press(tuning, "Start")
    assert [len(codediff.load(path).trials) for path in Path("tuned").glob("*.tuning")] == [2]
