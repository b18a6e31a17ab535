"""PTX, cubin and SASS files, as people have them; routes; and the command line."""

import codecs
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from pygments.lexers import get_lexer_by_name
from pygments.token import Error as ErrorToken

from codediff import Error, code_diff, code_for, cuda_stats
from codediff.frontends.files.sources import MAX_LINE_LENGTH
from codediff.support import process, text
from codediff.toolchain import tools
from codediff.ui.cli.main import main
from tests.support.files import TWO_KERNELS, WITH_CALL, spilling

SAVED_AS = {
    "crlf": lambda t: t.replace("\n", "\r\n").encode(),
    "bom": lambda t: codecs.BOM_UTF8 + t.encode(),
    "powershell": lambda t: t.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda t: t.encode("utf-16-be"),
    "trailing nul": lambda t: t.encode() + b"\0",
    "nul, then a line end": lambda t: t.encode() + b"\0\r\n",
    "accents": lambda t: f"// größe → 大小 {{\n{t}".encode(),
    "code page": lambda t: f"// größe\n{t}".encode("cp1252"),
}


@pytest.fixture(scope="module")
def contents():
    return {"ptx": WITH_CALL, "sass": code_for(WITH_CALL, cleanup=False).text}


@pytest.fixture
def ptx_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.ptx").write_text(WITH_CALL)
    return "k.ptx"


def older_ptxas():
    if not any(tool.version[:2] == (13, 0) for tool in tools.installed("ptxas")):
        pytest.skip("ptxas 13.0 is not installed")
    return "13.0"


def test_python_source_has_the_encoding_that_it_declares(tmp_path):
    path = tmp_path / "f.py"
    path.write_bytes("# coding: cp1251\ndef f():\n    return 'да'\n".encode("cp1251"))
    assert "'да'" in code_for(path, "ast").text
    path.write_bytes("def f():\n    return 'да'\n".encode("cp1251"))
    with pytest.raises(Error, match="Save it as UTF-8"):
        code_for(path, "ast")


def test_julias_ptx(samples):
    usage = cuda_stats(samples / "julia_kernel.ptx").ptx
    assert usage["bytes"]["param"] == 88
    assert usage["declared"]["reg"] == {"pred": 4, "b32": 9, "b64": 6}
    assert usage["stores"]["global"] == {"u64": 1}
    assert usage["loads"]["param"] == {"b64": 1, "u32": 1, "u64": 3}
    assert usage["stores"]["param"] == {"b32": 2, "b64": 2}


def test_julias_sass(samples):
    stats = cuda_stats(samples / "julia_kernel.sass")
    assert (stats.arch, stats.registers, stats.instructions, stats.calls, stats.barriers) == (
        "sm_86",
        38,
        588,
        12,
        0,
    )
    assert (stats.spill_stores, stats.stack, stats.ptx) == (None, None, None)


def test_the_lexers_read_every_sample(samples):
    for file in (*samples.glob("*.ptx"), *samples.glob("*.sass")):
        for stage in {file.suffix[1:], "sass"}:
            tokens = get_lexer_by_name(f"nvidia-{stage}").get_tokens(
                code_for(file, stage, cleanup=False).text
            )
            assert [piece for token, piece in tokens if token is ErrorToken] == []


def test_separate_compilation_costs_registers_and_spills(samples):
    whole, separate = cuda_stats(samples / "one_call.ptx", route_1="ptxas", route_2="rdc")
    assert (whole.registers, whole.spill_stores, whole.findings) == (6, 0, [])
    assert (separate.registers, separate.spill_stores) == (24, 8)
    assert "relocatable" in [finding.kind for finding in separate.findings]


def test_two_releases_of_ptxas(samples):
    diff = code_diff(samples / "w8_spill.ptx", ptxas_1=older_ptxas(), ptxas_2="13.3")
    assert ("Spill stores", 52, 48, "B") in diff.deltas


def test_every_route_in_one_table():
    table = cuda_stats(WITH_CALL, route="all")
    assert {"ptxas", "rdc", "nvjitlink", "nvcc"} <= {side.route for side in table}
    assert {"driver", "driver_link"} <= {side.route for side in table} | table.skipped.keys()
    assert table["ptxas"].registers == table["nvcc"].registers < table["rdc"].registers
    assert "relocatable" in str(table)


@pytest.mark.parametrize("route", ["ptxas", "nvjitlink"])
def test_newer_ptx_is_tried_at_the_tools_version(route):
    future = WITH_CALL.replace(".version 8.0", ".version 19.9")
    assert "PTX 19.9 read as" in cuda_stats(future, route=route).notes[0]
    with pytest.raises(Error, match=r"(?s)PTX 19\.9.*reads up to \d+\.\d.*pip install -U"):
        cuda_stats(future.replace("activemask", "novelty"), route=route)


@pytest.mark.parametrize("language", ["ptx", "sass"])
@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them(form, language, contents, tmp_path):
    (clean := tmp_path / f"k.{language}").write_text(contents[language])
    (odd := tmp_path / f"-é k $(x).{language.upper()}").write_bytes(SAVED_AS[form](contents[language]))
    assert cuda_stats(odd).to_dict() == cuda_stats(clean).to_dict()
    assert code_diff(clean, odd).identical


def test_sass_from_each_tool(tmp_path):
    listing = code_for(TWO_KERNELS, entry="group")
    cubin = str(listing.save(tmp_path / "k.cubin"))
    commands = [
        [tools.find("nvdisasm").path, *flags, cubin] for flags in ([], ["-c"], ["-hex"], ["-g", "-c"])
    ]
    dumpers = tools.installed("cuobjdump")
    commands += [[tool.path, "-sass", cubin] for tool in dumpers[:1]]
    for command in commands:
        folder = tools.find("nvdisasm").path.removesuffix("nvdisasm")
        (tmp_path / "k.sass").write_text(process.run(command, environment={"NVDISASM_PATH": folder}).stdout)
        stats = cuda_stats(tmp_path / "k.sass", entry="group")
        assert (stats.arch, stats.opcodes) == ("sm_89", cuda_stats(listing).opcodes)
        assert "cuobjdump" in command[0] or code_diff(listing, stats).identical
        assert re.search(r"@!?P\d BRA \.L\d", code_for(stats).text)
    if not dumpers:
        pytest.skip("cuobjdump is not installed")


def test_a_cubin_tells_no_spills(tmp_path):
    built = cuda_stats(spilling())
    stats = cuda_stats(code_for(built).save(tmp_path / "k.cubin"), block=128)
    assert (stats.registers, stats.stack, stats.spill_stores) == (32, built.stack, None)
    assert stats.occupancy.ratio == 1


def test_several_kernels_are_listed_and_picked():
    with pytest.raises(Error, match="2 kernels: group; idle"):
        code_for(TWO_KERNELS)
    assert cuda_stats(TWO_KERNELS, entry="idle").calls == 0
    assert "peers" not in code_for(TWO_KERNELS, "ptx", entry="idle").text
    with pytest.raises(Error, match="Did you mean 'group'"):
        cuda_stats(TWO_KERNELS, entry="grop")


def test_an_acf_in_each_form(acf, tmp_path):
    (tmp_path / "a.acf").write_bytes(acf)
    (tmp_path / "a.txt").write_text(acf.hex().upper() + "\r\n", encoding="utf-16")
    forms = (acf, acf.hex(), tmp_path / "a.acf", str(tmp_path / "a.txt"))
    assert len({code_for(WITH_CALL, acf=form).notes for form in forms}) == 1
    with pytest.raises(Error, match="too old for ACFs"):
        code_for(WITH_CALL, acf=acf, ptxas=older_ptxas())


def test_limits_refuse_at_once(tmp_path):
    with (tmp_path / "huge.ptx").open("wb") as file:
        file.truncate(text.MAX_FILE_BYTES + 1)
    (tmp_path / "line.ptx").write_text("x" * (MAX_LINE_LENGTH + 1))
    (tmp_path / "empty.ptx").touch()
    (tmp_path / "half.cubin").write_bytes(b"\x7fELF" + bytes(30))
    problems = {
        "huge.ptx": "over the limit",
        "line.ptx": "a line of over",
        "empty.ptx": "is empty",
        "half.cubin": "not a whole cubin",
        "": "no kernel here",
        os.devnull: "not a regular file",
    }
    for name, message in problems.items():
        with pytest.raises(Error, match=message):
            code_for(tmp_path / name)


def test_the_command_line(ptx_file, capsys):
    assert main(["stats", ptx_file, "--json", "--arch", "90"]) == 0
    assert json.loads(capsys.readouterr().out)["arch"] == "sm_90"
    assert main(["show", ptx_file, "--type", "ptx"]) == 0
    assert "activemask" in capsys.readouterr().out
    assert main(["diff", ptx_file, ptx_file, "--exit-code"]) == 0
    assert main(["diff", ptx_file, "--route-2", "rdc"]) == 0
    assert main(["diff", ptx_file, "--route-2", "rdc", "--exit-code", "-o", "x.html"]) == 1
    assert "\x1b" not in capsys.readouterr().out
    assert main(["show", "missing.ptx"]) == 2
    assert capsys.readouterr().err.startswith("codediff: The file missing.ptx does not exist.")


def test_the_command_line_reads_pipes_and_spares_its_input(ptx_file, capsys):
    before = Path(ptx_file).read_bytes()
    assert main(["stats", ptx_file, "-o", ptx_file]) == 2
    assert "would overwrite" in capsys.readouterr().err
    assert Path(ptx_file).read_bytes() == before
    assert main(["stats", "x" * 5000, "-o", "x.html"]) == 2
    reading, writing = os.pipe()
    os.write(writing, before)
    os.close(writing)
    command = [sys.executable, "-m", "codediff", "diff", "-", f"/dev/fd/{reading}", "--exit-code"]
    done = subprocess.run(command, input=before, pass_fds=[reading], capture_output=True)
    os.close(reading)
    assert (done.returncode, done.stdout[:9]) == (0, b"Identical")


def test_the_doctor(capsys, monkeypatch):
    assert main(["doctor", "--json"]) == 0
    checks = {check["name"]: check for check in json.loads(capsys.readouterr().out)["checks"]}
    assert checks["Numba CUDA to SASS"]["works"]
    assert all(check["works"] or check["fix"] for check in checks.values())
    monkeypatch.setattr(tools, "installed", lambda name: [])
    assert main(["doctor"]) == 0
    assert "pip install 'nvidia-cuda-nvcc" in capsys.readouterr().out


def test_tuning_a_file_writes_an_acf_that_plain_ptxas_confirms(samples, search_spaces, tmp_path):
    file = samples / "w8_spill.ptx"
    done = subprocess.run(
        [sys.executable, "-m", "codediff", "tune", file],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "from 48 to 0 bytes" in done.stdout
    assert "--apply-controls=w8_spill.tuned.acf w8_spill.tuned.ptx" in done.stdout
    command = [
        tools.find("ptxas", "13.3").path,
        "-v",
        "-arch=sm_90a",
        "--apply-controls",
        "w8_spill.tuned.acf",
        str(file),
    ]
    assert " 0 bytes spill stores" in process.run(command, folder=tmp_path).stderr
