"""The panel and the measuring magics in a real IPython kernel, driven as a front end drives one."""

import os
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel

from tests.support.files import spilling
from tests.support.pages import visible

PATIENCE = 240
SET_UP = """%load_ext codediff
import numpy as np
from numba import cuda

@cuda.jit
def smooth(x, out):
    i = cuda.grid(1)
    total = np.float32(0)
    for j in range(x.shape[0]):
        total += x[j, i]
    out[i] = total

x, out = np.random.rand(64, 1 << 16).astype("f4"), np.zeros(1 << 16, "f4")"""
STAND_IN = """import pytest
from stand_in_gpu import StandInGpu
gpu = StandInGpu(pytest.MonkeyPatch())"""


class FrontEnd:
    """Keeps the outputs and the widgets' values, as a page does."""

    def __init__(self, manager, client):
        self.manager, self._client = manager, client
        self.outputs, self.widgets, self._idle = [], {}, set()

    def run(self, cell):
        """Its outputs, which later updates change in place."""
        first, request = len(self.outputs), self._client.execute(cell, allow_stdin=True)
        self.until(lambda: request in self._idle)
        assert [output for output in self.outputs[first:] if "traceback" in output] == []
        return self.outputs[first:]

    def press(self, name):
        def enabled():
            states = reversed(self.widgets.items())
            comm, state = next(item for item in states if item[1].get("description") == name)
            return not state["disabled"] and comm

        content = {
            "comm_id": self.until(enabled),
            "data": {"method": "custom", "content": {"event": "click"}},
        }
        self._client.shell_channel.send(message := self._client.session.msg("comm_msg", content))
        self.until(lambda: message["header"]["msg_id"] in self._idle)

    def panel_says(self, text):
        return any(text in visible(str(state.get("value"))) for state in self.widgets.values())

    def until(self, condition):
        while not (value := condition()):
            self._read(self._client.get_iopub_msg(timeout=PATIENCE))
        return value

    def _read(self, message):
        kind, content = message["msg_type"], message["content"]
        if kind == "status" and content["execution_state"] == "idle":
            self._idle.add(message["parent_header"].get("msg_id"))
        elif kind in ("comm_open", "comm_msg"):
            self.widgets.setdefault(content["comm_id"], {}).update(content["data"].get("state", {}))
        elif kind == "update_display_data":
            next(output for output in self.outputs if output.get("transient") == content["transient"]).update(
                content
            )
        elif kind in ("display_data", "execute_result", "stream", "error"):
            self.outputs.append(content)


@pytest.fixture
def front_end(tmp_path):
    support = Path(__file__).parents[1] / "support"  # in a kernel, IPython 7 has a package `tests` of its own
    paths = os.pathsep.join(filter(None, (str(support), os.environ.get("PYTHONPATH"))))
    manager, client = start_new_kernel(PATIENCE, cwd=str(tmp_path), env={**os.environ, "PYTHONPATH": paths})
    yield FrontEnd(manager, client)
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def shown(outputs):
    return "\n".join(output.get("text") or visible(output["data"].get("text/html", "")) for output in outputs)


def test_an_interrupt_between_cells_stops_the_search(front_end, tmp_path):
    (tmp_path / "k.ptx").write_text(spilling(120))
    front_end.run("%load_ext codediff\nfrom stalling import Stalling")
    outputs = front_end.run("%cuda_tune k.ptx search_space=False executor=Stalling(2)")
    assert [output["data"]["text/plain"] == "" for output in outputs] == [True, False]
    front_end.until(lambda: "2 trials" in shown(outputs))
    front_end.manager.interrupt_kernel()
    front_end.until(lambda: "It was stopped" in shown(outputs) and front_end.panel_says("It was stopped"))


@pytest.mark.parametrize("gpu", [pytest.param("", marks=pytest.mark.gpu), STAND_IN], ids=["real", "stand-in"])
def test_the_panel_searches_for_time_and_confirms(front_end, gpu):
    front_end.run(f"{SET_UP}\n{gpu}")
    line = "%cuda_tune objective='time' budget=8 confirm=False search_space=False smooth[256, 256](x, out)"
    outputs = front_end.run(f"tuning = {line}")
    front_end.until(lambda: "Verdict:" in shown(outputs))
    assert "Verdict: not measured" in shown(outputs)
    assert "8 trials" in shown(outputs)
    front_end.press("Confirm on GPU")
    front_end.until(
        lambda: any(f"Verdict: {word}" in shown(outputs) for word in ("faster", "same", "slower"))
    )
    verdict = front_end.run("print(tuning.wait().verdict)")[0]["text"].strip()
    assert front_end.panel_says(f"Verdict: {verdict}")
    front_end.press("Continue")
    front_end.until(lambda: "16 trials" in shown(outputs))
    if not gpu:
        front_end.run("tuning.wait().kernel[256, 256](x, out)\nassert np.allclose(out, x.sum(0))")


@pytest.mark.gpu
def test_bench_and_profile_show_their_views(front_end):
    front_end.run(SET_UP)
    timing = shown(front_end.run("%cuda_bench max_registers_2=32 smooth[256, 256](x, out)"))
    assert "Verdict: " in timing
    assert "results are exactly equal" in timing
    counters = shown(front_end.run("%cuda_profile smooth[256, 256](x, out)"))
    if counters.startswith("codediff: ") and ("counters" in counters or "was not found" in counters):
        pytest.skip(counters)
    assert "Achieved occupancy" in counters
