"""The magics, in a shell with no browser."""

from unittest import mock

import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell

import codediff
from codediff.ui.notebook import magic_line, magics
from tests.support.files import WITH_CALL

SET_UP = """
import numpy as np
from numba import cuda
from pathlib import Path
@cuda.jit
def größe(a, x):
    x[cuda.grid(1)] *= a
k, x, kernels = größe, np.ones(8, np.float32), {"a": größe}
"""


@pytest.fixture(scope="module")
def shell():
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "codediff")
    shell.reset()  # the shell is the process's only one, and other tests may have left names in it
    shell.run_cell(SET_UP).raise_error()
    yield shell
    InteractiveShell.clear_instance()


def run(shell, cell):
    outcome = shell.run_cell(cell)
    outcome.raise_error()
    return outcome.result


@pytest.mark.parametrize(
    "line",
    [
        "%code_for ptx k(2.0, x)  # it's a comment with ( and $x",
        "%code_for ptx größe(x=x, a=2.0)",
        "%code_for type=ptx arch = (9, 0) k[4, 8 * 2](7 % 4 / 2, x)",
        "%code_for ptx k(float(len({'$a': '} %'})), np.array([v * len(x) for v in x], 'f4'))",
        "%code_for ptx k(float(len(f'{x!r:>{4}}')), float32[::1])",
        "%code_for ptx kernels['a'][1, 1](*[2.0, x])",
        "%code_for ptx k.forall(x.size)(2.0, x)",
        "%code_for ptx (k if x.size else None)(2.0, x)",
        "%%code_for ptx\nk(\n    2.0,  # a\n    x,\n)\narch='sm_90'",
        "def f(mine):\n    result = %code_for ptx k(*[mine[n] for n in (0, 1)])\n    return result\nf((2.0, x))",
    ],
)
def test_lines_as_people_write_them(shell, line):
    assert "mul.f64" in run(shell, line).text
    assert (shell.user_ns["x"] == 1).all()


def test_a_method_is_shown_and_not_called(shell):
    run(
        shell,
        "class Model:\n    async def step(self, v):\n        pass\n    def run(self, v):\n        v[0] = 7",
    )
    assert "STORE_SUBSCR" in run(shell, "%code_for bytecode Model().run(x)").text
    assert "AsyncFunctionDef" in run(shell, "%code_for ast Model().step").text
    run(shell, "exec('def made(v): v[0] = 7', scope := {})")
    assert "STORE_SUBSCR" in run(shell, "%code_for bytecode scope['made'](x)").text
    assert shell.user_ns["x"][0] == 1


def test_splitting():
    assert magic_line.split("a=1 + 2 b = not c, k (x) 'p q' y if z else w") == [
        "a=1 + 2",
        "b = not c",
        "k (x)",
        "'p q'",
        "y if z else w",
    ]


def test_each_magic_returns_its_result(shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.ptx").write_text(WITH_CALL)
    assert run(shell, "s = %cuda_stats k[1, 128](2.0, x)\ns").occupancy.block == 128
    assert not run(shell, "%code_diff sass k(2.0, x) k(np.float32(2), x)").identical
    assert run(shell, "%code_diff ./k.ptx Path('k.ptx')").identical
    assert run(shell, "import os\n%code_diff os.path.join('.', 'k.ptx') Path('k.ptx').read_text()").identical
    assert run(shell, "%cuda_stats sass k.forall(1000, 64)(2.0, x)").occupancy.block == 64
    assert len(run(shell, "%cuda_stats s fastmath_2=True")) == 2
    assert run(shell, "%code_for ptx sass s").to_html().count("<pre class=") == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%code_for sas k(2.0, x)", "Did you mean 'sass'"),
        ("%code_for k(2.0, y)", "name 'y' is not defined"),
        ("%code_for k(2.0, x", "not closed"),
        ("%code_for k('a', x)", "cannot compile"),
        ("%code_for k(2.0, None)", "Line 6: x[cuda.grid(1)] *= a"),
        ("%code_for arch= k(2.0, x)", "has no value"),
        ("%cuda_stats", "takes one or two targets"),
        ("%cuda_tune budgt=3 k(2.0, x)", "Did you mean 'budget'"),
        ("%cuda_tune wiat=True k(2.0, x)", "Did you mean 'wait'"),
        ("%cuda_tune strat=False k(2.0, x)", "Did you mean 'start'"),
        ("%code_for sass nope.ptx", "nope.ptx does not exist"),
        ("%code_diff data/nope.sass ./other.sass", "data/nope.sass does not exist"),
        ("%cuda_tune nope.tuning", "nope.tuning does not exist"),
        ("%code_for sass --arch sm_80 k(2.0, x)", 'Write arch="sm_80".'),
        ("%code_for k(2.0, x) -arch=sm_80", 'Write arch="sm_80".'),
        ("%cuda_stats --max-registers 32 k(2.0, x)", "Write max_registers=32."),
        ("%code_for --source k(2.0, x)", "Write source=True."),
        ("%code_diff arch1='sm_80' arch2='sm_90' k(2.0, x)", "Write arch_1=."),
        ("%code_diff ptx sass k(2.0, x) k(2, x)", "takes one stage, and has 2: ptx, sass"),
        ("%code_diff linked=True k(2.0, x) k(2, x)", "it belongs to %code_for"),
        ("%cuda_bench k[0](2.0, x)", "codediff: "),
    ],
)
def test_an_error_is_one_message_and_the_notebook_goes_on(shell, line, message, capsys):
    assert run(shell, line) is None
    printed = capsys.readouterr().err
    assert message in printed
    assert "Traceback" not in printed


def test_help_completion_and_reloading(shell):
    shell.run_line_magic("reload_ext", "codediff")
    assert len(shell.Completer.custom_matchers) == 1
    for name in ("code_for", "code_diff", "cuda_stats", "cuda_tune", "cuda_bench", "cuda_profile"):
        assert f"%{name} " in shell.find_line_magic(name).__doc__
        assert shell.find_cell_magic(name)
    for line, word in (
        ("%code_for sa", "sass"),
        ("%code_diff acf", "acf_2="),
        ("t = %cuda_tune obj", "objective="),
    ):
        with provisionalcompleter():
            assert word in [completion.text for completion in shell.Completer.completions(line, len(line))]


def test_tab_offers_no_option_that_the_magic_refuses(shell):
    for line, word in (
        ("%cuda_stats li", "lines="),
        ("%code_for arch", "arch_1="),
        ("%cuda_tune arch", "arch_2="),
        ("%code_diff li", "linked="),
        ("%cuda_bench rtol", "rtol_1="),
    ):
        with provisionalcompleter():
            offered = [completion.text for completion in shell.Completer.completions(line, len(line))]
        assert word not in offered and any(text.endswith("=") for text in offered)


def test_a_typing_error_in_a_cell_with_no_file_leads_to_its_line(shell, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(shell.compile, "get_code_name", lambda *_: str(tmp_path / "ipykernel_1" / "2.py"))
    run(shell, "@cuda.jit\ndef wrong(x):\n    x[0] = x.nothing\n%code_for wrong(x)")
    printed = capsys.readouterr().err
    assert "Line 3: x[0] = x.nothing" in printed
    assert "source missing" not in printed and "ipykernel" not in printed


@pytest.mark.filterwarnings("ignore:.*(Grid size|Host array)")
def test_a_capture_cell_may_await(shell, capsys):
    body = "import asyncio\nk[1, 8](1.0, x)\nawait asyncio.sleep(0)\nk[1, 8](1.0, x)"
    assert run(shell, f"%%cuda_capture awaited\n{body}") is shell.user_ns["awaited"]
    assert (shell.user_ns["awaited"][0].launches, shell.user_ns["awaited"][0].source.line) == (2, 3)
    assert run(shell, f"%%cuda_capture limit=1\n{body}") is None
    assert "Unknown option 'limit'" in capsys.readouterr().err


def test_every_magic_of_a_cell_shows_its_result(shell):
    cell = """%code_for ptx k(2.0, x)
for arch in ("sm_80", "sm_90"):
    %code_for ptx arch=arch k(2.0, x)
kept = %code_for ast k
%code_for nothing
%code_for llvm k(2.0, x)"""
    shown = []
    with mock.patch.object(magics, "display", shown.append):
        last = run(shell, cell)
    assert [(result.stage, result.arch[:5]) for result in shown[1:]] == [("ptx", "sm_80"), ("ptx", "sm_90")]
    assert (len(shown), last.stage) == (3, "llvm")


def test_a_range_of_lines_is_no_subtraction(shell):
    for lines in ("1-6", "5,6", "1-3, 6"):
        assert run(shell, f"%code_for ptx lines={lines} k(2.0, x)").lines
    assert magic_line.read("a=x -x b='--arch y.ptx ' # -z", {"x": 1}).options == {
        "a": 0,
        "b": "--arch y.ptx ",
    }


def test_an_interrupt_is_one_line_and_ends_the_cell(shell, capsys):
    run(shell, "def interrupt():\n    raise KeyboardInterrupt")
    outcome = shell.run_cell("%code_for k(interrupt(), x)\nprint('went on')")
    assert isinstance(outcome.error_in_exec, KeyboardInterrupt)
    assert "".join(capsys.readouterr()).strip() == "codediff: %code_for was interrupted."


@pytest.mark.parametrize("path", ["/", "", "."])
def test_saving_to_a_folder_says_why_it_cannot(shell, path):
    with pytest.raises(codediff.Error, match="it is a folder"):
        run(shell, "%code_for ast k").save(path)
