"""Which modules a path or a name stands for, and how they are imported."""

import sys

import pytest

from codediff import Error, code_for, cuda_stats
from codediff.review import packages
from codediff.ui.cli.main import main
from tests.support.files import write_tree

KERNEL = """
from numba import cuda
from {util} import TWO

@cuda.jit("void(float32[::1])")
def double(x):
    x[cuda.grid(1)] *= TWO
"""
LAZY = """
class Lazy:
    def __getattr__(self, name):
        raise ImportError("an optional library is missing")

optional = Lazy()
"""
PROJECT = {
    "pyproject.toml": "",
    "setup.py": "raise SystemExit('never run')",
    "src/lib/__init__.py": "from lib.first import double",
    "src/lib/__main__.py": "raise SystemExit('never run')",
    "src/lib/util.py": "from numba import float32\nTWO = float32(2)\n" + LAZY,
    "src/lib/first.py": KERNEL.format(util="lib.util"),
    "src/lib/ops/second.py": KERNEL.format(util="..util").replace("*=", "+="),
    "src/lib/optional/__init__.py": "\nimport nowhere",
    "src/lib/optional/more.py": KERNEL.format(util="..util"),
    "src/lib/script.py": "import sys\nsys.exit(3)",
}


@pytest.mark.parametrize(
    ("files", "target", "expected"),
    [
        ({"a.py": "import b", "b.py": "", "test_a.py": "", ".venv/c.py": ""}, ".", ["a", "b"]),
        ({"kernels/a.py": "from . import b", "kernels/b.py": "from .a import k"}, "kernels", ["kernels.a", "kernels.b"]),
        ({"space/lib/__init__.py": "from space.lib import a", "space/lib/a.py": ""}, "space/lib", ["space.lib", "space.lib.a"]),
        ({"numba/a.py": "import numba"}, "numba", ["a"]),
        ({"setup.py": "", "train.py": "", "lib/__init__.py": "", "docs/conf.py": ""}, ".", ["lib"]),
        ({"lib/lib/__init__.py": "import lib.a", "lib/lib/a.py": ""}, "lib", ["lib", "lib.a"]),
    ],
)  # fmt: skip
def test_the_modules_of_a_folder(files, target, expected, tmp_path):
    write_tree(tmp_path, files)
    assert [module.name for module in packages.modules_in(tmp_path / target)] == expected


def test_a_name_is_found_without_importing_it(tmp_path, monkeypatch):
    monkeypatch.chdir(write_tree(tmp_path, PROJECT))
    assert packages.locate("lib.ops.second").samefile("src/lib/ops/second.py")
    assert packages.locate("numpy.linalg").name == "linalg"
    assert packages.locate("lib.ptx") is None and "lib" not in sys.modules


def test_a_package_is_a_table_and_a_module_that_fails_is_a_row(tmp_path, monkeypatch):
    monkeypatch.chdir(write_tree(tmp_path, PROJECT))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    table = cuda_stats(".")
    assert sorted(table.labels) == ["lib.first.double", "lib.ops.second.double"]
    assert "FADD" in code_for(table["lib.ops.second.double"]).text
    assert table.skipped == {
        "lib.optional": "Importing lib.optional failed on line 2: ModuleNotFoundError: No module named 'nowhere'",
        "lib.script": "Importing lib.script failed on line 2: SystemExit: 3\nIt seems to define no kernel.",
    }
    assert "lib" not in sys.modules and not list(tmp_path.rglob("*.pyc"))
    # `__init__.py` imports this file too, and the next import sees an edit.
    write_tree(tmp_path, {"src/lib/util.py": "TWO = 2.1"})
    assert "DMUL" in code_for("src/lib/first.py", "sass").text


def test_stats_fails_when_no_kernel_compiles(tmp_path, capsys):
    write_tree(
        tmp_path, {"k.py": "from numba import cuda\n@cuda.jit\ndef k(x):\n    x[0] = 1", "none/a.py": ""}
    )
    assert main(["stats", str(tmp_path / "k.py")]) == 2
    assert "No kernel compiles.\nk: Its arguments are not known" in capsys.readouterr().err
    with pytest.raises(Error, match="There is no kernel here"):
        cuda_stats(tmp_path / "none")
