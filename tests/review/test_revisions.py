"""What a commit did to a package's kernels, with each side built in a process of its own."""

import json
import os
import pickle
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from codediff import Error, code_diff
from codediff.review import revisions, transport
from codediff.ui.cli.main import main
from tests.support.files import WITH_CALL, write_tree

SCALE = """
from numba import cuda, float32

@cuda.jit
def scale(x):
    x[cuda.grid(1)] *= float32(0.1)
"""
OTHERS = """
from numba import cuda
STEP = 1

@cuda.jit
def fill(x):
    x[cuda.grid(1)] = 1

@cuda.jit
def scale(x):  # never launched, unlike its namesake
    x[0] = STEP
"""
INIT = """
import os
from ._version import version
from .scaling import scale
from .others import fill
print(__file__, file=open(os.environ["IMPORTS"], "a"), flush=True)
"""
TESTS = """
import numpy as np, lib

def test_scale():
    lib.scale[4, 256](x := np.ones(1024, "f4"))
    assert x[0] < 1

def test_fill():
    lib.fill[4, 256](np.ones(1024, "f4"))
"""
PYTEST = ["--", "pytest", "tests/test_gpu.py"]


def git(*arguments):
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgSign=false"]
    return subprocess.run(["git", *settings, *arguments], check=True, capture_output=True, text=True).stdout


def commit(files):
    write_tree(Path(), files)
    git("add", "--all")
    git("commit", "--message", "A change")


def every_file():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def repository(tmp_path, monkeypatch):
    (folder := tmp_path / "a clone").mkdir()
    monkeypatch.chdir(folder)
    git("init", "--initial-branch", "main")
    return folder


def test_a_package_against_a_revision(repository, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("IMPORTS", str(imports := tmp_path / "imports"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.syspath_prepend(repository / "src")  # as an editable install does
    commit({
        ".gitignore": "_version.py", "src/lib/_version.py": "version = 1", "src/lib/__init__.py": INIT,
        "src/lib/scaling.py": SCALE, "src/lib/others.py": OTHERS,
    })  # fmt: skip
    # Only comments, moves, and a test that the revision lacks.
    Path("src/lib/others.py").unlink()
    moved = {
        "src/lib/filling.py": "# Now here.\n" + OTHERS,
        "src/lib/__init__.py": INIT.replace("others", "filling"),
    }
    write_tree(repository, {**moved, "tests/test_gpu.py": TESTS})
    before = every_file()
    assert main(["diff", "--git", "main", "src/lib", "--exit-code", *PYTEST]) == 0
    out = capsys.readouterr().out
    assert "the same code in 2 kernels" in out and "Not compared: lib.filling.scale" in out
    assert every_file() == before

    edits = {
        "src/lib/scaling.py": SCALE.replace("float32(0.1)", "0.1"),
        "src/lib/filling.py": OTHERS.replace("P = 1", "P = 2"),
    }
    write_tree(repository, edits)
    report = tmp_path / "report.md"
    assert main(["stats", "src/lib", "--against", "main", "-o", str(report), *PYTEST]) == 1
    assert "scale: a new finding, fp64" in capsys.readouterr().out
    assert (
        "<details><summary><code>lib.scaling.scale</code>" in report.read_text()
        and "DMUL" in report.read_text()
    )
    sides = [Path(line).is_relative_to(repository) for line in imports.read_text().splitlines()]
    assert sorted(sides) == [False, True, True]  # the revision was built once


def test_two_revisions_of_a_file_and_a_second_python(repository, tmp_path, capsys):
    commit({"k.ptx": WITH_CALL})
    git("switch", "--create", "topic")
    commit({"k.ptx": WITH_CALL.replace("activemask.b32", "// activemask.b32")})
    Path("k.ptx").write_text("not PTX")
    assert main(["diff", "--git", "main...topic", "k.ptx", "--exit-code", "--json"]) == 1
    assert len(json.loads(capsys.readouterr().out)["changed"]) == 1
    # This Python has no library at all, and so no ptxas but the one that it is given.
    venv.create(bare := tmp_path / "bare", symlinks=os.name != "nt")
    Path("k.ptx").write_text(WITH_CALL)
    diff = code_diff("k.ptx", python_2=bare)
    assert len(diff.parts) == 1 and diff.right.lines and f"under {bare}" in str(diff)
    with pytest.raises(Error, match="was not found"):
        code_diff("k.ptx", python_2=tmp_path / "none")


def test_what_git_lacks_is_named(repository, tmp_path):
    commit({"a.py": "1"})
    commit({"a.py": "2"})
    assert revisions.resolve(Path("a.py"), "HEAD~1").commit == git("rev-parse", "HEAD~1").strip()
    for name in ("mian", "--output=x", "HEAD:a.py"):
        with pytest.raises(Error, match="has no revision"):
            revisions.resolve(Path("a.py"), name)
    git("clone", "--depth", "1", repository.as_uri(), str(tmp_path / "shallow"))
    with pytest.raises(Error, match=r"(?s)shallow clone.*fetch-depth"):
        revisions.resolve(tmp_path / "shallow", "HEAD~1")
    with pytest.raises(Error, match="not in a git repository"):
        revisions.resolve(tmp_path, "main")


def test_a_shared_cache_cannot_run_code():
    with pytest.raises(pickle.UnpicklingError):
        transport.loads(pickle.dumps(sys.exit))
