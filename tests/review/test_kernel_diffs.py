"""Diffs of many kernels, and the report for a pull request."""

import re

import numpy as np
import pytest
from markdown_it import MarkdownIt
from numba import cuda

from codediff import capture, code_diff
from codediff.render import markdown
from codediff.render.blocks import Note, Section, Table
from codediff.review import transport
from codediff.toolchain import tools
from codediff.ui.cli.main import main
from tests.support.files import write_tree

LIBRARY = """
from numba import cuda, float32
STEP = 1

@cuda.jit("void(float32[::1])")
def k(x):
    x[cuda.grid(1)] *= float32(0.1)

@cuda.jit
def undeclared(x):
    x[0] = STEP
"""


def test_python_files_with_kernels_are_compared_as_machine_code(tmp_path):
    new = LIBRARY.replace("float32(0.1)", "0.1").replace("STEP = 1", "STEP = 2")
    user, plain = "from lib import k, undeclared", "print(open('ran', 'w'))\n"
    write_tree(
        tmp_path,
        {"old/lib.py": LIBRARY, "new/lib.py": new, "old/a.py": user, "new/a.py": user, "b.py": plain},
    )
    diff = code_diff(tmp_path / "old/a.py", tmp_path / "new/a.py")
    assert not diff.identical and diff.changed == ["k", "undeclared"] and "not compared" in str(diff)
    assert "DMUL" in diff["k"].diff.right.text and "fp64" in diff["k"].regressions[-1]
    assert {line.source.text.strip() for line in diff.left.lines if line.source} >= {
        "x[cuda.grid(1)] *= float32(0.1)"
    }
    assert code_diff(tmp_path / "old/a.py", tmp_path / "new/a.py", "bytecode").identical
    assert code_diff(tmp_path / "b.py", tmp_path / "b.py").left.stage == "bytecode"


def test_two_captures_are_paired_by_name_and_worst_first():
    def run(**bodies):
        with capture() as launches:
            for name, body in bodies.items():
                exec(f"def {name}(x):\n    i = cuda.grid(1)\n    {body}", scope := {"cuda": cuda})
                cuda.jit(scope[name])[1024, 256](cuda.device_array(1 << 23, np.float32))
        return launches

    before = run(better="x[2 * i] = 1", same="x[i] = 2", worse="x[i] = 3", gone="x[i] = 4")
    diff = code_diff(before, run(new="x[i] = 4", better="x[i] = 1", same="x[i] = 2", worse="x[32 * i] = 3"))
    assert (diff.changed, diff.added, diff.removed, diff.same) == (
        ["worse", "better"],
        ["new"],
        ["gone"],
        ["same"],
    )
    assert diff.parts[0].name == "worse" and not diff["better"].regressions
    figures = diff.to_dict()["parts"][0]
    assert figures["after"]["sectors"] == 8 * figures["before"]["sectors"]
    stats = diff._tables[1]["worse"]
    assert transport.loads(transport.dumps(stats)).to_dict() == stats.to_dict()  # as another process sends it


@pytest.mark.parametrize(
    "name",
    ["<img src=x>", "a|b \\| c", "`x` ``y` `z``", "[a](https://b.invalid) @me #1 :+1:", "</details>**b**", "- ```", "1. $x$"],
)  # fmt: skip
def test_a_name_stays_text_in_markdown(name):
    parts = [
        Note(name),
        Table(("a", "b"), [(name, name)], "cl"),
        Section(name, [Note(f"{name}\n```", "command")]),
    ]
    page = MarkdownIt("commonmark").enable("table").render(markdown.text(parts))
    structure = [
        "p",
        "table",
        "thead",
        "tr",
        "th",
        "th",
        "tbody",
        "tr",
        "td",
        "td",
        "details",
        "summary",
        "pre",
    ]
    assert [tag for tag in re.findall(r"<(\w+)", page) if tag != "code"] == structure
    assert page.count("</details>") == 1 and not re.search(
        "[@#$]|://", re.sub(r"(?s)<code.*?</code>", "", page)
    )


def test_a_long_report_fits_a_comment_and_each_diff_gets_a_share():
    code = Note("\n".join(["FFMA R0, R1, R2, R3;"] * 5000), "command")
    table = Table(("Kernel",), [(f"kernel_{n}",) for n in range(5000)], "c")
    text = markdown.text([table, *(Section(f"k{n}", [Section("inner", [code]), code]) for n in range(300))])
    assert len(text.encode()) < 65_536 and "<code>k5</code>" in text and "left out" in text
    assert text.count("<details>") == text.count("</details>") and text.count("```") % 2 == 0


def test_a_blocks_shape_and_an_error_that_another_architecture_cures(tmp_path, capsys):
    source = "__global__ void k(int* x) { x[threadIdx.y * 32 + threadIdx.x] = __reduce_add_sync(~0u, *x); }"
    path = str(write_tree(tmp_path, {"k.cu": source}) / "k.cu")
    assert main(["stats", path, "--block", "32,16", "--json"]) == 0
    assert '"block": 512' in capsys.readouterr().out
    assert main(["stats", path, "--arch", "sm_75"]) == 2
    assert "It compiles for sm_90a: give --arch sm_90a." in capsys.readouterr().err
    write_tree(tmp_path, {"k.cu": source.replace("__reduce", "__misspelt")})
    assert main(["stats", path]) == 2 and "--arch" not in capsys.readouterr().err


def test_every_ptxas_that_triton_uses_is_found():
    compiler = pytest.importorskip("triton.backends.nvidia.compiler")
    assert {compiler.get_ptxas(arch).path for arch in (80, 100)} <= {
        tool.path for tool in tools.installed("ptxas")
    }
