"""From LLVM IR to the binary, by the steps that Numba takes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from codediff.ir import ptx
from codediff.model.binary import Build, PtxModule
from codediff.model.code import Origin
from codediff.support.memo import Memo
from codediff.support.text import from_utf8
from codediff.toolchain import logs, nvjitlink

Input = tuple[str, bytes]  # the suffix of its name says what it is


@dataclass(frozen=True)
class Target:
    """All that a build needs besides the kernel's own code."""

    entry: str
    nvvm: Callable[..., bytes]  # the compiler's own `compile_ir`
    cc: tuple[int, int, str]
    lto: bool
    nvvm_options: Mapping[str, Any]
    flags: tuple[str, ...]
    others: tuple[Input, ...]

    @property
    def arch(self) -> str:
        return "sm_{}{}{}".format(*self.cc)

    def compile(self, modules: Sequence[str]) -> bytes:
        options = {**self.nvvm_options, "arch": self.arch.replace("sm", "compute")}
        if self.lto:
            return bytes(self.nvvm(list(modules), **options, **{"gen-lto": None}))
        return bytes(self.nvvm(list(modules), **options).strip(b"\0").strip())

    def ptx(self, compiled: bytes) -> str:
        """What the linker compiles: after link-time optimisation, where that is on."""
        if not self.lto:
            return from_utf8(compiled)
        return from_utf8(self._link([("0.ltoir", compiled), *filter(_is_lto, self.others)], "-ptx")[0])

    def cubin(self, compiled: bytes) -> tuple[bytes, str]:
        return self._link([("0.ltoir" if self.lto else "0.ptx", compiled), *self.others])

    def cubin_with_lines(self, text: str) -> bytes:
        """A cubin with line information, of what `ptx` gave."""
        return self._link([("0.ptx", text.encode()), *self.left_to_link], "-lineinfo")[0]

    @property
    def left_to_link(self) -> list[Input]:
        return [item for item in self.others if not (self.lto and _is_lto(item))]

    def _link(self, inputs: Sequence[Input], *more: str) -> tuple[bytes, str]:
        lto = ("-lto",) if any(map(_is_lto, inputs)) else ()
        return nvjitlink.link(inputs, [f"-arch={self.arch}", *self.flags, *lto, *more])


class Linked(ABC):
    """Each product is made once, when it is asked for. `lines` asks for it with line information."""

    def __init__(self, target: Target) -> None:
        self.target, self.entry, self.arch = target, target.entry, target.arch
        self.once = Memo()

    @abstractmethod
    def modules(self, lines: bool) -> list[str]: ...

    def llvm(self, lines: bool) -> str:
        return "\n\n".join(self.modules(lines))

    def compiled(self, lines: bool) -> bytes:
        return self.once(("nvvm", lines), lambda: self.target.compile(self.modules(lines)))

    def ptx(self, lines: bool) -> str:
        return self.once(("ptx", lines), lambda: self.target.ptx(self.compiled(lines)))

    def module(self, lines: bool) -> PtxModule:
        target, text = self.target, self.ptx(lines)
        links = tuple((n, from_utf8(d).encode() if n.endswith(".ptx") else d) for n, d in target.left_to_link)
        return PtxModule(text, self.entry, self.arch, target.flags, links, bool(links) or not target.lto)

    def build(self, lines: bool) -> Build:
        """What the dispatcher would load."""

        def link() -> Build:
            cubin, log = self.target.cubin(self.compiled(lines))
            is_whole = self.target.lto or self.target.others
            called = None if is_whole else ptx.reachable(self.module(lines).text, self.entry)
            resources = logs.read_build(cubin, log, self.entry, called)
            return Build(cubin, self.entry, Origin(self.arch, "numba", nvjitlink.name()), resources, log)

        return self.once(("build", lines), link)


def _is_lto(item: Input) -> bool:
    return item[0].endswith(".ltoir")
