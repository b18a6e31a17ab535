"""Takes the GPU code out of objects, libraries, executables and fatbins."""

import re
from collections.abc import Iterator

from codediff.model.errors import Error
from codediff.support import process
from codediff.support.text import MAX_FILE_BYTES
from codediff.toolchain import tools

_MOST_BYTES = 4 * MAX_FILE_BYTES  # a fatbin is compressed
_EXTRACTED = re.compile(r"^Extracting \D+\d+: (\S+\.(sm_\d+[af]?)\.(cubin|ptx))", re.MULTILINE)


def extract(binary: bytes, name: str) -> Iterator[tuple[str, str, bytes]]:
    """Each module's kind, "cubin" or "ptx", its architecture and its content, in the file's order."""
    tool = max(tools.installed("cuobjdump") or [tools.find("cuobjdump")], key=lambda tool: tool.version)
    with process.scratch({"input": binary}) as folder:
        done = process.run([tool.path, "-xelf", "all", "-xptx", "all", "input"], folder=folder)
        found = _EXTRACTED.findall(done.stdout)
        if not found and (
            not done.returncode or re.search("does not contain device code|No .* found", done.stderr)
        ):
            raise Error(
                f"{name} holds no GPU code that can be read: no cubin and no PTX.",
                "Give a whole file that nvcc built. An object built with -dlto gets its code when it is linked.",
            )
        if done.returncode:
            raise Error(
                f"{tool} cannot read {name}:\n{process.excerpt(done.stderr)}", "Check that it is whole."
            )
        if sum((folder / file).stat().st_size for file, _, _ in found) > _MOST_BYTES:
            raise Error(
                f"{name} holds over {_MOST_BYTES:,} bytes of GPU code.",
                "Take out the part of interest with `cuobjdump -xelf`.",
            )
        for file, arch, kind in found:
            yield kind, arch, (folder / file).read_bytes()
