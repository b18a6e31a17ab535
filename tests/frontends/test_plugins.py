"""The front ends of docs/extending.md, installed as another package would install them."""

import struct

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell

from codediff import Error, call, load, tune
from codediff.frontends import registry
from tests.support.cells import run_cell
from tests.support.stand_in_driver import StandInDriver

LATE = """
class Late(Regex):
    id, stages = "late", property(lambda self: ("found_late",))
    accepts = classmethod(lambda cls, job: isinstance(job.call.function, re.Match))

    def emit(self, stage):
        return Code(self.job.call.function[0], stage, self.name, Origin())
"""


@pytest.fixture
def blocks(monkeypatch, tmp_path, pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "extending.md").read_text()
    blocks = [block.partition("```")[0] for block in page.split("```python\n")[1:]]
    (tmp_path / "regex_frontend.py").write_text(blocks[0] + LATE)
    (tmp_path / "fill_frontend.py").write_text(blocks[2])
    (tmp_path / "example-1.dist-info").mkdir()
    (tmp_path / "example-1.dist-info" / "METADATA").write_text("Name: example\nVersion: 1\n")
    points = "regex = regex_frontend:Regex\nlate = regex_frontend:Late\nfill = fill_frontend:FillFrontend"
    (tmp_path / "example-1.dist-info" / "entry_points.txt").write_text(f"[codediff.frontends]\n{points}\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry.frontends.cache_clear()
    yield blocks
    registry.frontends.cache_clear()


def test_a_plugins_targets_and_stages_work_in_the_magics(blocks, capsys):
    assert run_cell(blocks[1])["diff"].counts["changed"] == 1
    shell = InteractiveShell.instance()
    shell.run_cell("%load_ext codediff\nimport re\npattern, match = re.compile('ab'), re.match('a', 'ab')")
    assert "LITERAL 98" in shell.run_line_magic("code_for", "opcodes pattern").text
    assert shell.run_line_magic("code_for", "found_late match").text.strip() == "a"
    shell.run_line_magic("code_for", "found_late pattern")
    assert "Unknown stage or variable 'found_late'" in capsys.readouterr().err


def test_a_plugin_is_tuned_saved_and_launched(blocks, monkeypatch, tmp_path):
    from fill_frontend import Fill

    tuning = tune(
        call(Fill())[4, 64](np.ones(256, "f4"), 2.5),
        budget=2,
        search_space=False,
        confirm=False,
        arch="sm_90",
    )
    driver = StandInDriver(monkeypatch)
    for kernel in (tuning.kernel, load(tuning.save(tmp_path / "fill.tuning")).kernel):
        kernel[2, 32](driver.array(), 1.5)
        with pytest.raises(Error, match="an array and a float"):
            kernel[2, 32](driver.array(), "1.5")
    assert [(each.grid, each.parameters[1]) for each in driver.launches] == [
        ((2, 1, 1), struct.pack("f", 1.5))
    ] * 2
