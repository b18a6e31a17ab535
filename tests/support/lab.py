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
from pathlib import Path

import nbformat
import psutil
import pytest

PATIENCE = 240  # seconds: a busy machine is slow, and no check waits longer than it must
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none", "autoStartDefaultKernel": True},
}
_FOLDERS = (
    "JUPYTER_RUNTIME_DIR",
    "JUPYTER_CONFIG_DIR",
    "JUPYTER_DATA_DIR",
    "JUPYTERLAB_WORKSPACES_DIR",
    "IPYTHONDIR",
)


def until(condition):
    end = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < end, "it never came true"
        time.sleep(0.2)
    return value


@contextlib.contextmanager
def server(folder):
    """Its address and token."""
    settings = folder / "settings" / "@jupyterlab"
    for name, content in _SETTINGS.items():
        (settings / name).parent.mkdir(parents=True, exist_ok=True)
        (settings / f"{name}.jupyterlab-settings").write_text(json.dumps(content))
    environment = {
        **os.environ,
        **{name: str(folder / name) for name in _FOLDERS},
        "JUPYTERLAB_SETTINGS_DIR": str(settings.parent),
        "PYTHONPATH": os.pathsep.join(
            filter(None, (str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")))
        ),
    }
    token = secrets.token_hex()
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    command += [
        "--expose-app-in-browser",
        f"--IdentityProvider.token={token}",
        "--LabApp.extension_manager=readonly",
    ]
    with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            found = until(lambda: list((folder / "JUPYTER_RUNTIME_DIR").glob("jpserver-*.json")))[0]
            until(lambda: found.read_text().endswith("}"))
            until(lambda: any(c.status == "LISTEN" for c in psutil.Process(process.pid).net_connections()))
            yield json.loads(found.read_text())["url"], token
        finally:
            # The server's own shutdown can wait for ever on a kernel that was just starting.
            for started in (*psutil.Process(process.pid).children(recursive=True), process):
                with contextlib.suppress(psutil.NoSuchProcess):
                    started.kill()


@contextlib.contextmanager
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    playwright.expect.set_options(timeout=PATIENCE * 1000)
    with playwright.sync_playwright() as session:
        browser = session.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)
        yield browser
        browser.close()


class Lab:
    """One tab, with one notebook at a time."""

    def __init__(self, browser, folder, address, token):
        self.folder, self._address, self._token = folder, address, token
        self.page = browser.new_page(viewport={"width": 1280, "height": 1500})
        self.page.set_default_timeout(PATIENCE * 1000)
        self.requested = []
        self.page.on("request", lambda request: self.requested.append(request.url))
        self.page.on("dialog", lambda dialog: dialog.accept())  # "Leave this page?"
        self.cells = self.page.locator(".jp-Notebook .jp-CodeCell")

    def create(self, name, cells):
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        nbformat.write(notebook, self.folder / name)
        self.open(name)

    def open(self, name):
        self.name = name
        self.page.goto(f"{self._address}lab/tree/{name}?token={self._token}&reset")
        self.await_idle()
        if self.page.locator("#filebrowser").is_visible():
            self.command("application:toggle-left-area")

    def await_idle(self):
        self.page.get_by_text(re.compile(r"\| Idle")).wait_for()

    def command(self, name, **arguments):
        self.page.evaluate("([name, args]) => { jupyterapp.commands.execute(name, args) }", [name, arguments])

    def kernel(self, action):
        self.page.evaluate(f"() => jupyterapp.shell.currentWidget.sessionContext.{action}.then(() => 0)")

    def run(self, index, source=None):
        """Start a cell, and return its outputs."""
        self.page.evaluate(
            """([index, source]) => {
              const notebook = jupyterapp.shell.currentWidget.content;
              notebook.activeCellIndex = index;
              if (source) notebook.activeCell.model.sharedModel.setSource(source);
            }""",
            [index, source],
        )
        self.command("notebook:run-cell")
        return self.cells.nth(index).locator(".jp-OutputArea")

    def save(self):
        self.page.evaluate("() => jupyterapp.shell.currentWidget.context.save()")
        return nbformat.read(self.folder / self.name, 4)

    def themes(self):
        for theme in ("Dark", "Light"):
            self.command("apputils:change-theme", theme=f"JupyterLab {theme}")
            self.page.locator(f"body[data-jp-theme-name='JupyterLab {theme}']").wait_for(state="attached")
            self.page.locator("#jupyterlab-splash").wait_for(state="detached")
            yield theme.lower()


def picture(element, name):
    if folder := os.environ.get("CODEDIFF_SCREENSHOTS"):
        element.screenshot(path=f"{folder}/{name}.png")


def shows(element, text):
    """Among what is in sight: a hidden part does not count."""
    pytest.importorskip("playwright.sync_api").expect(element).to_contain_text(text, use_inner_text=True)


def button(element, name):
    return element.get_by_role("button", name=name, exact=True)
