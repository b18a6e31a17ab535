"""Every kind of file that people hold, and the true cause when one cannot be read."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from codediff import Error, code_diff, code_for, cuda_stats
from codediff.support import process
from codediff.toolchain import tools
from codediff.ui.cli.main import main
from tests.support.files import WITH_CALL

FILES = Path(__file__).parents[1] / "data" / "files"
BOTH = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=[sm_90,compute_90]"]
TRITON = """Function:k
--:-:-:-:1\tLDC R1, c[0x0][0x28];
LBB0:
01:-:0:Y:5\t@P0 BRA LBB0;
--:-:-:-:5\tEXIT;
"""
NCU = """"Kernel Name","k(float *)",
"Address","Source","Instructions Executed"
"0x7f0000000000","      LDC R1, c[0x0][0x28]","1"
"0x7f0000000010","@P0   BRA 0x7f0000000010","1,024"
"0x7f0000000020","      EXIT","1"
"""
OPENCL = "__kernel void k(__global float* x) { x[get_global_id(0)] *= 2; }\n"


def run(tool, *arguments, folder=None):
    path = tools.find(tool).path if tool.startswith(("nv", "cu")) else shutil.which(tool)
    environment = {"NVDISASM_PATH": str(Path(tools.find("nvdisasm").path).parent)}
    done = process.run([path, *map(str, arguments)], folder=folder, environment=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def write(path, text):
    path.write_text(text)
    return path


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """`two.cu` in each container, and `archs.cu` with and without -DNEW."""
    folder = tmp_path_factory.mktemp("built")
    run("nvcc", "-c", "-Xcompiler=-fPIC", FILES / "two.cu", folder=folder)
    run("nvcc", "-fatbin", FILES / "two.cu", folder=folder)
    run("g++", "-shared", "two.o", "-o", "two.so", folder=folder)
    run("g++", "two.o", "-Wl,--unresolved-symbols=ignore-all", "-o", "two", folder=folder)
    run("ar", "rcs", "two.a", "two.o", folder=folder)
    for name, flags in (("old", []), ("new", ["-DNEW"])):
        run("nvcc", "-c", *BOTH, *flags, FILES / "archs.cu", "-o", f"{name}.o", folder=folder)
        run("ar", "rcs", f"{name}.a", "old.o", "two.o", *([f"{name}.o"] if flags else []), folder=folder)
        for kind in ("sass", "ptx", "res-usage"):
            write(folder / f"{name}.{kind}", run("cuobjdump", f"-{kind}", f"{name}.o", folder=folder))
    return folder


def old_tool(name):
    if not any(tool.version < (13,) for tool in tools.installed(name)):
        pytest.skip(f"no {name} of CUDA 12 is installed")


@pytest.mark.parametrize("name", ["two.o", "two.so", "two.a", "two.fatbin", "two"])
def test_a_binary_holds_its_kernels(built, name):
    assert "FMUL" in code_for(built / name, entry="scale").text
    assert "add.f32" in code_for(built / name, "ptx", entry="shift").text
    result = code_diff(built / "two.o", built / name)
    assert (result.identical, sorted(result.same)) == (True, ["scale(float*, float)", "shift(float*, float)"])


@pytest.mark.parametrize("suffix", ["sass", "o"])
def test_each_architecture_is_compared(built, suffix):
    result = code_diff(built / f"old.{suffix}", built / f"new.{suffix}")
    assert [(part.arch, part.status) for part in result.parts] == [("sm_90", "changed"), ("sm_80", "same")]
    assert result.counts.added > 0
    assert "0 added, 0 removed, 1 changed, 1 same" in str(result).partition("\n")[0]
    assert json.loads(json.dumps(result.to_dict()))["parts"][0]["diff"]["counts"] == result.counts
    assert code_diff(built / f"old.{suffix}", built / f"new.{suffix}", arch=80).identical
    with pytest.raises(Error, match="compiled for sm_80, sm_90, not sm_75"):
        code_for(built / "old.sass", arch=75)


def test_two_kernels_of_one_name(built, tmp_path):
    old, new = ((built / f"{name}.sass").read_text() for name in ("old", "new"))
    result = code_diff(write(tmp_path / "a.sass", old + old), write(tmp_path / "b.sass", old + new))
    assert [str(part) for part in result.parts if part.status != "same"] == ["scale(float*)#2 for sm_90"]
    assert "MUFU" in code_for(tmp_path / "b.sass", entry="scale#2", arch=90).text
    assert code_diff(built / "old.a", built / "new.a").added == ["scale(float*)#2"]


def test_sources_of_many_kernels():
    kernel = "__global__ void {}(float* x{}) {{ *x *= {}; }}\n".format
    old = kernel("kept", "", 2) + kernel("edited", "", 3) + kernel("gone", "", 4)
    result = code_diff(
        old, kernel("fresh", "", 5) + kernel("edited", ", int", 7) + kernel("kept", "", 2), "ptx"
    )
    names = (result.added, result.removed, result.changed, result.same)
    assert names == (["fresh(float*)"], ["gone(float*)"], ["edited(float*, int)"], ["kept(float*)"])
    assert result["edited"].diff.counts.changed > 0
    assert "edited" in result.to_html()


@pytest.mark.parametrize("stage", ["ptx", "sass"])
def test_a_function_that_only_other_files_call(stage):
    def module(value):
        return f"{WITH_CALL}.visible .func (.reg .b32 r) spare() {{ mov.b32 r, {value}; ret; }}\n"

    assert code_diff(module(1), module(2), stage).changed == ["spare"]
    assert code_diff(module(1), module(1), stage).left.kernel == cuda_stats(module(1)).kernel == "group"


def test_cuobjdumps_ptx_and_figures(built):
    assert code_diff(built / "old.ptx", built / "new.ptx").counts.added > 0
    stats, real = (cuda_stats(built / f"new.{suffix}", arch=90) for suffix in ("res-usage", "o"))
    assert (stats.registers, stats.shared, stats.instructions) == (real.registers, 0, None)
    assert code_diff(built / "old.res-usage", built / "new.res-usage").changed == ["scale(float*)"]


def test_a_file_with_no_gpu_code():
    with pytest.raises(Error, match="holds no GPU code"):
        code_for(Path(shutil.which("ar")).resolve())


def test_dual_issue_pairs_are_read(tmp_path):
    old = FILES / "pair_old.sass"
    result = code_diff(old, write(tmp_path / "new.sass", old.read_text().replace("R2+0x10", "R2+0x40")))
    assert (result.counts.changed, cuda_stats(old).instructions) == (1, 14)
    assert (
        cuda_stats(write(tmp_path / "cal.sass", old.read_text().replace("NOP ;", "CAL `(f) ;", 1))).calls == 1
    )


@pytest.mark.parametrize("language", ["sass", "ptx"])
def test_text_from_a_terminal_or_a_web_page(language, tmp_path):
    clean = FILES / {"sass": "pair_old.sass", "ptx": "pascal.ptx"}[language]
    coloured = "".join(f"\x1b[1;32m{line}\x1b[0m\n" for line in clean.read_text().splitlines())
    assert code_diff(clean, write(tmp_path / "k.txt", coloured.replace(" ", "\xa0")), language).identical


def test_tritons_text_and_nsight_computes_csv(tmp_path):
    triton, ncu = write(tmp_path / "a.sass", TRITON), write(tmp_path / "b.csv", NCU)
    assert code_for(triton).text == "k:\n  LDC R1, c[0x0][0x28];\n.L0:\n  @P0 BRA .L0;\n  EXIT;\n"
    assert code_for(ncu).text.partition("\n")[2] == code_for(triton).text.partition("\n")[2]
    assert code_diff(triton, ncu).identical
    assert code_diff(
        ncu, write(tmp_path / "c.csv", NCU.replace("0x7f0", "0x7e1").replace('","', '";"'))
    ).identical
    assert (
        "scheduling" in code_diff(triton, write(tmp_path / "d.sass", TRITON.replace(":Y:5", ":Y:6"))).notes[0]
    )
    with pytest.raises(Error, match="--print-source sass"):
        code_for(write(tmp_path / "raw.csv", "ID,Kernel Name\n0,k\n"))


@pytest.mark.parametrize(("stage", "arch"), [("gcn", "gfx942"), ("llvm", "gfx942"), ("spirv", "spirv")])
def test_a_saved_stage_is_a_target(stage, arch, tmp_path):
    if not tools.installed("clang"):
        pytest.skip("clang is not installed")
    listing = code_for(OPENCL, stage, arch=arch)
    saved = listing.save(tmp_path / f"k.{stage}")
    assert code_for(saved).text == listing.text
    assert code_diff(saved, shutil.copy(saved, tmp_path / "k.txt")).identical
    assert code_diff(saved, OPENCL.replace("2", "3"), stage, arch_2=arch).counts.changed > 0
    assert stage != "gcn" or cuda_stats(saved).vgprs == cuda_stats(listing).vgprs > 0


def test_an_old_target_takes_old_tools():
    old_tool("ptxas"), old_tool("nvdisasm")
    stats = cuda_stats(FILES / "pascal.ptx")
    assert (stats.arch, stats.registers, stats.opcodes["STG"]) == ("sm_61", 6, 3)


def test_an_old_target_says_which_release_to_install(monkeypatch):
    old_tool("ptxas")
    installed = tools.installed
    for missing, advice in (
        (("nvdisasm",), "cuda-nvdisasm=12.9"),
        (("nvdisasm", "ptxas"), "nvidia-cuda-nvcc-cu12"),
    ):
        monkeypatch.setattr(
            tools,
            "installed",
            lambda name, m=missing: [t for t in installed(name) if name not in m or t.version >= (13,)],
        )
        with pytest.raises(Error, match=rf"(?s)sm_61.*{advice}"):
            code_for(FILES / "pascal.ptx")
        assert "ptxas" in missing or cuda_stats(FILES / "pascal.ptx").registers == 6


@pytest.mark.parametrize("host_code", ["", "#include <vector>\n"])
def test_compiler_options_on_the_command_line(host_code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("headers").mkdir()
    write(Path("headers/h.h"), "#define TERM 1\n")
    write(
        Path("k.cu"),
        f'{host_code}#include "h.h"\n__global__ void k(float* x) {{ *x = *x * FACTOR + TERM; }}\n',
    )
    assert (
        main(
            ["show", "k.cu", "--type", "ptx", "-DFACTOR=(1+2)", "-I", "headers", "-std=c++17", "--fmad=false"]
        )
        == 0
    )
    assert "mul.rn.f32" in (shown := capsys.readouterr().out) and "0f40400000" in shown
    if not host_code:
        sides = ["--options-1", "-DFACTOR=3", "--options-2=-DFACTOR=5"]
        assert main(["diff", "k.cu", "-Iheaders", *sides, "--type", "ptx", "--exit-code"]) == 1
        assert main(["show", str(FILES / "pascal.ptx"), "-DX"]) == 2


def test_a_source_without_a_kernel():
    functions = "__device__ float twice(float x) { return x + x; }\n__device__ int half_of(int x) { return x >> 1; }\n"
    shown = code_for(functions).text
    assert "FADD" in shown and "SHF" in shown
    assert "FADD" not in code_for(functions, entry="half_of").text
    template = "template <class T> __global__ void __launch_bounds__(32) k(T* p) { *p += 1; }\n"
    with pytest.raises(Error, match="--entry 'k<float>'"):
        code_for(template)
    assert code_diff(template, type="ptx", entry_1="k<float>", entry_2="k<int>").counts.changed > 0


@pytest.mark.parametrize("host_code", ["", "int main() {}\n"])
def test_source_lines_under_an_accented_folder(host_code, tmp_path):
    (folder := tmp_path / "José 大").mkdir()
    file = write(folder / "k.cu", f"__global__ void k(float* x) {{\n  *x *= 3;  // größe\n}}\n{host_code}")
    for stage in ("ptx", "sass"):
        assert (str(file), 2, "  *x *= 3;  // größe") in {line.source for line in code_for(file, stage).lines}


def test_warnings_do_not_push_an_error_out():
    warnings = "".join(f"__device__ void f{n}() {{ int unused; }}\n" for n in range(30))
    with pytest.raises(Error, match='"missing" is undefined'):
        code_for(f"{warnings}__global__ void k() {{ missing(); }}\n")
    assert code_for(f"{warnings}__global__ void k() {{}}\nint main() {{}}\n", "ptx").kernel == "k()"


def test_a_refused_acf_is_named(tmp_path):
    with pytest.raises(Error, match=r"refuses this ACF, .*stale\.acf"):
        code_for(WITH_CALL, acf=write(tmp_path / "stale.acf", "garbage" * 20))


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("kill -KILL $$", "was killed by signal SIGKILL"),
        ("kill -SEGV $$", "crashed with signal SIGSEGV"),
        ("echo 'ptxas fatal : Memory allocation failure' >&2; exit 255", "ran out of memory"),
    ],
)
def test_a_tool_that_dies_gets_its_true_cause(ending, cause, tmp_path):
    script = f'#!/bin/sh\n[ "$1" = --version ] && echo ", V13.3.1" && exit\n{ending}\n'
    write(tmp_path / "ptxas", script).chmod(0o755)
    with pytest.raises(Error, match=f"ptxas {cause}"):
        code_for(WITH_CALL, ptxas=tmp_path / "ptxas")


def test_output_is_refused_before_the_work(tmp_path, capsys):
    for arguments in (
        ["-o", str(tmp_path / "no" / "x.html")],
        ["-o", str(tmp_path)],
        ["other.ptx", "-o", "x.html"],
    ):
        assert main(["show", "missing.ptx", *arguments]) == 2
        assert "missing.ptx" not in capsys.readouterr().err


def test_a_full_output_and_too_little_memory(monkeypatch, capsys):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "codediff", "show", FILES / "pair_old.sass"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 2)
    assert "standard output: No space left" in done.stderr
    monkeypatch.setattr("codediff.code_for", lambda *_, **__: bytearray(2**62))
    assert main(["show", str(FILES / "pair_old.sass")]) == 2
    assert "not enough memory" in capsys.readouterr().err
