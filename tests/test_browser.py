"""Real JupyterLab, on loopback, in headless Chromium. CODEDIFF_SCREENSHOTS names a folder for pictures."""

import contextlib
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time

import nbformat
import psutil
import pytest

CELLS = [
    """%load_ext codediff
import numpy as np
from numba import cuda, float32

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

x = y = np.ones(1024, np.float32)""",
    "%code_diff sass blend(x, y) blend32(x, y)",
    "%code_for ptx sass blend32(x, y)",
    "%cuda_stats blend[4, 256](x, y)",
    """from concurrent.futures import Future, ThreadPoolExecutor
from codediff.ui import demo_kernel as demo

class Stalling(ThreadPoolExecutor):  # so that the search is still running when Stop is pressed
    left = 24
    def submit(self, *task):
        self.left -= 1
        return super().submit(*task) if self.left >= 0 else Future()

tuning = %cuda_tune start=False executor=Stalling(2) max_registers=32 demo.kernel[demo.launch](*demo.arguments)""",
    "print('meanwhile', len(tuning.trials) > 0)",
]
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture
def lab(tmp_path):
    """The address of a notebook, and the folder that holds it."""
    nbformat.write(
        nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS))), tmp_path / "t.ipynb"
    )
    settings = tmp_path / "settings" / "@jupyterlab"
    for name, content in {
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
        "notebook-extension/tracker": {"windowingMode": "none", "autoStartDefaultKernel": True},
    }.items():
        (settings / name).parent.mkdir(parents=True, exist_ok=True)
        (settings / f"{name}.jupyterlab-settings").write_text(json.dumps(content))
    folders = (
        "JUPYTER_RUNTIME_DIR",
        "JUPYTER_CONFIG_DIR",
        "JUPYTER_DATA_DIR",
        "JUPYTERLAB_WORKSPACES_DIR",
        "IPYTHONDIR",
    )
    environment = {
        **os.environ,
        **{name: str(tmp_path / name) for name in folders},
        "JUPYTERLAB_SETTINGS_DIR": str(settings.parent),
    }
    token = secrets.token_hex()
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--expose-app-in-browser",
    ]
    command += [f"--IdentityProvider.token={token}", "--LabApp.extension_manager=readonly"]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                time.sleep(0.1)
                if found := list((tmp_path / "JUPYTER_RUNTIME_DIR").glob("jpserver-*.json")):
                    break
            time.sleep(0.5)
            yield f"{json.loads(found[0].read_text())['url']}lab/tree/t.ipynb?token={token}", tmp_path
        finally:
            # The server's own shutdown can wait for ever on a kernel that was just starting.
            for started in (*psutil.Process(server.pid).children(recursive=True), server):
                with contextlib.suppress(psutil.NoSuchProcess):
                    started.kill()


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    playwright.expect.set_options(timeout=90_000)
    with playwright.sync_playwright() as session:
        browser = session.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        yield browser.new_page(viewport={"width": 1280, "height": 1500})
        browser.close()


def command(page, name, arguments=None):
    page.evaluate(
        "([name, args]) => { window.jupyterapp.commands.execute(name, args) }", [name, arguments or {}]
    )


def picture(element, name):
    if folder := os.environ.get("CODEDIFF_SCREENSHOTS"):
        element.screenshot(path=f"{folder}/{name}.png")


def test_the_magics_a_fold_and_the_panel(page, lab):
    from playwright.sync_api import expect

    address, folder = lab
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(address)
    expect(page.get_by_text(re.compile(r"\| Idle"))).to_be_visible()
    command(page, "application:toggle-left-area")
    cells = page.locator(".jp-Notebook .jp-CodeCell")
    command(page, "notebook:run-all-cells")
    expect(cells.nth(5)).to_contain_text("meanwhile False")

    fold = cells.nth(1).locator(".rows details").first
    expect(fold.locator("table")).to_be_hidden()
    picture(cells.nth(1), "diff-light")
    fold.locator("summary").click()
    expect(fold.locator("table")).to_be_visible()
    expect(cells.nth(3)).to_contain_text("computed in float64")

    panel = cells.nth(4)
    start, stop = (panel.get_by_role("button", name=name, exact=True) for name in ("Start", "Stop"))
    start.click()
    trials = panel.locator(".cd-trials select")
    expect(trials.locator("option").nth(9)).to_be_attached()
    cells.nth(5).locator(".cm-content").click()
    command(page, "notebook:run-cell")
    expect(cells.nth(5)).to_contain_text("meanwhile True")
    stop.click()
    expect(start).to_be_enabled()
    expect(panel.locator(".jupyter-widgets").first).to_contain_text("It was stopped")
    number = trials.locator("option").nth(2).inner_text().split()[0]
    trials.select_option(index=2)
    expect(panel).to_contain_text(f"Trial {number} against the baseline")

    for theme in ("Light", "Dark"):
        command(page, "apputils:change-theme", {"theme": f"JupyterLab {theme}"})
        expect(page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)
        for index, name in enumerate(("fold", "linked", "stats", "panel"), 1):
            picture(cells.nth(index), f"{name}-{theme.lower()}")

    command(page, "docmanager:save")
    for _ in range(100):
        time.sleep(0.1)
        if "It was stopped" in (saved := (folder / "t.ipynb").read_text()):
            break
    assert "It was stopped" in saved  # the static view
    assert [url for url in requested if not url.startswith(("http://127.0.0.1:", "data:", "blob:"))] == []

    (folder / "untrusted.ipynb").write_text(saved.replace("blend32", "other32"))
    page.goto(address.replace("t.ipynb", "untrusted.ipynb") + "&reset")
    untrusted = page.locator(".jp-CodeCell", has_text="%code_diff sass blend(x, y) other32").locator(
        ".jp-OutputArea"
    )
    expect(untrusted).to_contain_text("F2F")
    assert untrusted.locator("style").count() == 0
    assert untrusted.locator("del").count() > 0
    picture(untrusted, "untrusted")
