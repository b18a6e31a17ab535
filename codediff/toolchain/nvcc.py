"""Builds with nvcc: CUDA C++ from its source, and anything else from its PTX."""

import re
from dataclasses import replace
from pathlib import Path

from codediff.ir import ptx
from codediff.model.binary import Build, CudaSource, PtxModule
from codediff.model.errors import Error
from codediff.model.recipe import Recipe
from codediff.support import process
from codediff.support.text import from_utf8
from codediff.toolchain import nvrtc, ptxas, tools
from codediff.toolchain.acf import acf_name
from codediff.toolchain.device import capability
from codediff.toolchain.symbols import choose_entry, demangle
from codediff.toolchain.tools import Tool

_FIRST_WITH_ACFS = (10, 0)
_CODE_OPTION = re.compile(
    r"--?([DUOG]\w*|std|lineinfo|rdc|use_fast_math|ftz|fmad|prec-\w+|maxrregcount|restrict|(expt|extra)-[\w-]+)(=[\w.+-]*)?"
)


def build(module: PtxModule, recipe: Recipe, assembler: Tool | None, deadline: float | None = None) -> Build:
    """Runs nvcc from PTX to a cubin. `compile_source` makes the PTX, so that each half can take an ACF."""
    compiler = tools.find("nvcc")
    assembler = assembler or tools.find("ptxas", compiler.path.removesuffix("nvcc") + "ptxas")
    built = ptxas.assemble(module, recipe, assembler, deadline=deadline)
    tool = str(compiler) if assembler.version == compiler.version else f"{compiler}, {assembler}"
    return replace(built, origin=replace(built.origin, route="nvcc", tool=tool))


def check_takes_acfs(module: PtxModule) -> None:
    if module.source is None:
        raise Error(
            "NVCC's ACFs steer its C++ compiler, and this target is not CUDA C++.", "Use ptxas's ACFs."
        )
    if capability(module.arch) < _FIRST_WITH_ACFS:
        raise Error(
            f"nvcc refuses its own ACFs for {module.arch}: it takes them from sm_100 on.",
            'Use ptxas\'s ACFs (ptxas_acf=, or search_space="ptxas"), or arch="sm_100".',
        )


def compile_source(module: PtxModule, acf: bytes | None, deadline: float | None = None) -> PtxModule:
    """The module with nvcc's PTX in place of NVRTC's."""
    if acf:
        check_takes_acfs(module)
    assert module.source is not None
    text = to_ptx(module.source, module.arch, acf, deadline)
    symbols = ptx.entries(text)
    entry = (
        module.entry
        if module.entry in symbols
        else choose_entry(symbols, demangle(module.entry), "nvcc's PTX")
    )
    return replace(module, text=text, entry=entry)


def to_ptx(source: CudaSource, arch: str, acf: bytes | None = None, deadline: float | None = None) -> str:
    tool = tools.find("nvcc")
    name = source.file.replace("\\", "\\\\").replace('"', '\\"').replace("\n", " ")
    # nvcc hands its arguments to a shell, so a definition with punctuation in it goes into the source.
    awkward = [
        flag for flag in source.flags if re.fullmatch(r"-D\w.*", flag) and not _CODE_OPTION.fullmatch(flag)
    ]
    definitions = "".join(f"#define {flag[2:].replace('=', ' ', 1)}\n" for flag in awkward)
    files = {
        "kernel.cu": f'{definitions}#line 1 "{name}"\n{source.text}'.encode(),
        **({"controls.acf": acf} if acf else {}),
    }
    command = [tool.path, "kernel.cu", "-ptx", "-o", "kernel.ptx", f"-arch={arch}"]
    command += ["--apply-controls=controls.acf"] * bool(acf)
    with process.scratch(files) as folder:
        # For the same reason, folders go in as links with plain names.
        folders = [flag[2:] for flag in source.flags if flag.startswith("-I")] + nvrtc.include_folders()
        for number, target in enumerate(folders):
            (folder / f"include{number}").symlink_to(Path(target).absolute())
            command.append(f"-Iinclude{number}")
        command += [
            _plain(flag) for flag in source.flags if not flag.startswith("-I") and flag not in awkward
        ]
        done = process.run(command, folder=folder, deadline=deadline, environment={"TMPDIR": str(folder)})
        if done.returncode == 0:
            return from_utf8((folder / "kernel.ptx").read_bytes())
    whole = done.stdout + done.stderr
    log = process.excerpt(whole)
    if acf and re.search(r"apply-controls|controls file", whole):
        raise ptxas.AcfRefused(
            f"{tool} refuses {acf_name(acf)} for {arch}: {log}",
            "With route='nvcc', acf= is one of NVCC's own, for this release; give one of ptxas's as "
            "ptxas_acf=.",
        )
    if re.search(r"Failed to preprocess host compiler|Cannot find compiler", whole):
        raise Error(f"{tool} found no host compiler:\n{log}", "Install one, such as g++.")
    raise Error(f"{tool} failed:\n{log}", "Correct the source or its options.")


def _plain(flag: str) -> str:
    """The flag, if it only affects code. Others could make nvcc run a program, or have its shell read the value."""
    if not _CODE_OPTION.fullmatch(flag):
        raise Error(
            f"Route 'nvcc' does not pass on the option {flag!r}.",
            "Put a definition in the source, or use another route.",
        )
    return flag
