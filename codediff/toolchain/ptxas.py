"""Turns PTX into a cubin with ptxas, whole or as relocatable code."""

import functools
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from codediff.ir import ptx
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Origin
from codediff.model.errors import Error, install_extra
from codediff.model.recipe import Recipe
from codediff.support import cache, process
from codediff.toolchain import logs, nvjitlink, tools
from codediff.toolchain.acf import acf_name
from codediff.toolchain.tools import Tool

T = TypeVar("T")
FIRST_WITH_ACFS = (13, 3)
_PROBE = PtxModule(
    ".version 8.0\n.target sm_80\n.address_size 64\n.entry probe() { ret; }\n", "probe", "sm_80"
)
_OLD_RELEASES = {
    "12.9": "pip install nvidia-cuda-nvcc-cu12",
    "11.8": "pip install nvidia-cuda-nvcc-cu11",
    "10.2": "install its toolkit, and put its bin folder on PATH.",
}
_NEWEST_PTX = re.compile(r"Unsupported \.version [\d.]+; current version is '([\d.]+)'")
_RESERVED = re.compile(
    r"--?(o|output-file|arch|gpu-name|optf|options-file|apply-controls|ias|input-as-string)(=|$)|-o[/.]"
)


class AcfRefused(Error):
    """This ptxas does not take this ACF."""


def assemble(
    module: PtxModule,
    recipe: Recipe,
    tool: Tool,
    *,
    relocatable: bool = False,
    deadline: float | None = None,
    use_cache: bool = True,
) -> Build:
    """Build the module as it is, with the recipe's flags and ACF.

    One that calls functions it does not define is built relocatable regardless.
    """
    missing = ptx.externals(module.text)
    is_kernel = ptx.definition(module.text, module.entry).is_kernel
    relocatable = relocatable or bool(missing) or not is_kernel
    flags = _flags(module, recipe, relocatable)

    def compile_text(text: str) -> tuple[bytes, str]:
        run = functools.partial(_run, tool, flags, text, recipe.acf, deadline)
        packed = cache.cached((tool, flags, text, recipe.acf or b""), run) if use_cache else run()
        log, _, cubin = packed.partition(b"\0")
        return cubin, log.decode()

    (cubin, log), notes = at_supported_version(module.text, tool, compile_text)
    called: frozenset[str] | None = ptx.reachable(module.text, module.entry)
    if relocatable and is_kernel and (module.links or not missing):
        objects = [("kernel.cubin", cubin)]
        for name, content in module.links:
            if name.endswith(".ptx"):
                (content, more), _ = at_supported_version(content.decode(), tool, compile_text)
                name, log, called = f"{name}.cubin", log + more, None
            objects.append((name, content))
        cubin = _link(objects, module.arch, tool)
    elif missing:
        notes += (f"not linked: {len(missing)} external function{'s' * (len(missing) > 1)}",)
    origin = Origin(module.arch, "rdc" if relocatable else "ptxas", str(tool), notes)
    return Build(cubin, module.entry, origin, logs.read_build(cubin, log, module.entry, called), log)


def default(module: PtxModule, relocatable: bool) -> Tool:
    """The front end's own ptxas, else the preferred one that knows the target and whose objects can be linked."""
    if module.ptxas:
        return tools.find("ptxas", module.ptxas)
    is_old = tools.last_release_for(module.arch)
    able = for_arch(module.arch) if is_old else tools.installed("ptxas") or [tools.find("ptxas")]
    return next(filter(can_link, able), able[0]) if relocatable or module.links else able[0]


def for_arch(arch: str) -> list[Tool]:
    """Each installed ptxas that compiles for an architecture, the preferred first; an error if there is none."""
    candidates = tools.installed("ptxas") or [tools.find("ptxas")]
    name = arch.rstrip("af")
    if able := [tool for tool in candidates if name in (architectures(tool) or [name])]:
        return able
    known = ", ".join(dict.fromkeys(name for tool in candidates for name in architectures(tool)))
    fix = f"Choose an arch= from: {known}."
    if release := tools.last_release_for(arch):
        fix = f"CUDA {release} is the last that does: {_OLD_RELEASES[release]}\nOr choose an arch= from: {known}."
    raise Error(f"No installed ptxas compiles for {arch}.", fix)


def can_link(tool: Tool) -> bool:
    return _nvlink(tool).exists() or tool.version[:2] <= nvjitlink.version()


def _nvlink(tool: Tool) -> Path:
    return Path(tool.path).resolve().with_name("nvlink")


def _link(objects: list[tuple[str, bytes]], arch: str, tool: Tool) -> bytes:
    """Link with the nvlink of the same release where there is one, since linkers refuse newer objects."""
    if not _nvlink(tool).exists():
        return nvjitlink.link(objects, [f"-arch={arch}"])[0]
    files = {f"{index}{Path(name).suffix}": content for index, (name, content) in enumerate(objects)}

    def make() -> bytes:
        with process.scratch(files) as folder:
            done = process.run(
                [str(_nvlink(tool)), f"-arch={arch}", *files, "-o", "linked.cubin"], folder=folder
            )
            if done.returncode:
                raise Error(
                    f"nvlink failed:\n{process.excerpt(done.stderr)}",
                    logs.remedy_for(done.stderr) or "Link all that the kernel calls.",
                )
            return (folder / "linked.cubin").read_bytes()

    return cache.cached(("nvlink", tool, arch, *files.values()), make)


def at_supported_version(
    text: str, tool: object, compile_text: Callable[[str], T]
) -> tuple[T, tuple[str, ...]]:
    """Compile PTX; if it is newer than the tool, try it at the tool's version and return a note."""
    try:
        return compile_text(text), ()
    except Error as error:
        newest = _NEWEST_PTX.search(error.cause)
        if newest is None:
            raise
    written = ptx.version(text)
    try:
        return compile_text(ptx.with_version(text, newest[1])), (f"PTX {written} read as {newest[1]}",)
    except (process.Timeout, process.Killed, AcfRefused):
        raise
    except Error as error:
        raise Error(
            f"This is PTX {written}, and {tool} reads up to {newest[1]}. Read as {newest[1]}, it fails.\n{error.cause}",
            f"Use a tool that reads PTX {written}: pip install -U nvidia-cuda-nvcc, or choose one "
            "with ptxas=.",
        ) from None


def command_line(module: PtxModule, recipe: Recipe, relocatable: bool, stem: str) -> str:
    """The shell command that rebuilds a kernel from `stem`.ptx and `stem`.acf."""
    acf = [f"--apply-controls={stem}.acf"] if recipe.acf else []
    return shlex.join(
        ["ptxas", *_flags(module, recipe, relocatable), *acf, f"{stem}.ptx", "-o", f"{stem}.cubin"]
    )


def for_acf(acf: bytes) -> Tool:
    """The installed ptxas that takes this ACF: each fits one release."""
    candidates = tools.installed("ptxas") or [tools.find("ptxas")]
    refusals = []
    for tool in candidates:
        try:
            assemble(_PROBE, Recipe(acf=acf), tool)
        except AcfRefused as refusal:
            refusals.append(refusal)
        except Error:
            return tool  # it read the ACF; whether that suits a real kernel remains to be seen
        else:
            return tool
    raise AcfRefused(" ".join(dict.fromkeys(refusal.cause for refusal in refusals)), refusals[0].fix)


def supports_flag(tool: Tool, flag: str) -> bool:
    """Whether a ptxas takes one of the search's flags. Those are CUDA 13's, so an older ptxas is asked."""
    if tool.version >= (13,):
        return True
    try:
        assemble(_PROBE, Recipe(ptxas_options=(flag,)), tool)
    except Error:
        return False
    return True


def check_options(options: tuple[str, ...]) -> None:
    for option in options:
        if _RESERVED.match(option):
            raise Error(
                f"ptxas_options holds {option}, and codediff sets ptxas's input, output and target itself.",
                "Use arch= for the architecture and acf= for a controls file.",
            )


def _flags(module: PtxModule, recipe: Recipe, relocatable: bool) -> tuple[str, ...]:
    return (
        "-v",
        f"-arch={module.arch}",
        *(["-c"] if relocatable else []),
        *module.flags,
        *recipe.ptxas_options,
    )


def _run(tool: Tool, flags: tuple[str, ...], text: str, acf: bytes | None, deadline: float | None) -> bytes:
    """Runs ptxas, and returns its log, a NUL and the cubin."""
    if acf and tool.version < FIRST_WITH_ACFS:
        raise AcfRefused(f"{tool} is too old for ACFs, which need 13.3 or later.", install_extra("acf"))
    files = {
        "kernel.ptx": ptx.to_ascii(text),
        **({"controls.acf": acf} if acf else {}),
    }
    with process.scratch(files) as folder:
        command = [
            tool.path,
            "kernel.ptx",
            "-o",
            "kernel.cubin",
            *["--apply-controls=controls.acf"] * bool(acf),
            *flags,
        ]
        done = process.run(command, folder=folder, deadline=deadline)
        log = (done.stdout + done.stderr).replace("\0", "")
        output = folder / "kernel.cubin"
        if done.returncode == 0 and output.exists():
            return log.encode() + b"\0" + output.read_bytes()
    raise _failure(tool, log, done.returncode, acf)


def _failure(tool: Tool, log: str, status: int, acf: bytes | None) -> Error:
    if acf and re.search("Invalid compiler controls file|not in expected format", log):
        return AcfRefused(
            f"{tool} refuses {acf_name(acf)}.",
            "An ACF fits only the ptxas release that it was made for, and a damaged one fits none. "
            "Choose that release with ptxas=, or make a new ACF with %cuda_tune.",
        )
    complaints = "\n".join(
        line for line in log.splitlines() if not re.match(r"ptxas info|\s+\d+ bytes", line)
    )
    if "gpu-name" in log:
        fix = f"Choose an arch= that this ptxas knows: {', '.join(architectures(tool))}."
    elif re.search("Unknown (option|function)|for option|argument expected", log) or status == 0:
        fix = "Check ptxas_options against `ptxas --help`."
    else:
        fix = (
            "Try it without the ACF."
            if acf
            else logs.remedy_for(log) or "Correct the PTX, or try another arch= or ptxas=."
        )
    return Error(f"{tool} failed:\n{process.excerpt(complaints) or f'it ended with status {status}'}", fix)


@functools.cache
def architectures(tool: Tool) -> list[str]:
    names = set(re.findall(r"'(sm_\d+)'", process.run([tool.path, "--help"]).stdout))
    return sorted(names, key=lambda name: int(name[3:]))


def check_arch(arch: str) -> None:
    """Raises unless some installed ptxas knows the architecture."""
    if tools.installed("ptxas"):
        for_arch(arch)
