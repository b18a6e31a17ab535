"""Disassembles SPIR-V."""

from codediff.model.errors import Error
from codediff.support import process
from codediff.toolchain import tools


def disassemble(binary: bytes) -> str:
    tool = tools.find("spirv-dis")
    with process.scratch({"kernel.spv": binary}) as folder:
        done = process.run([tool.path, "--no-color", "kernel.spv"], folder=folder)
    if done.returncode:
        raise Error(
            f"{tool} failed:\n{process.excerpt(done.stderr)}",
            f"Install a recent one: {tools.INSTALL['spirv-dis']}",
        )
    return done.stdout
