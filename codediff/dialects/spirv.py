"""SPIR-V, as spirv-dis prints it."""

import re
from collections.abc import Iterator

from pygments.lexer import Lexer

from codediff.dialects.base import in_call_order, locator, opcode_table, user_frames
from codediff.dialects.lexers import SpirvLexer
from codediff.dialects.ssa import Ssa
from codediff.model.code import Code, Line

_ROW = re.compile(r'\s*(?:(%[\w.]+) = )?(Op\w+)((?:"(?:[^"\\]|\\.)*"|[^;"])*)')
_DEBUG = frozenset(
    {"OpName", "OpMemberName", "OpSource", "OpString", "OpModuleProcessed", "OpLine", "OpNoLine"}
)


class Spirv(Ssa):
    # Named ids are types, constants and variables, whose names say what they are.
    VALUE = re.compile(r"%\d+\b")
    OPCODE = re.compile(r"(Op\w+)")
    PURE = re.compile(
        r"Op(?:Type|Constant|Composite|Vector|Convert|Bitwise|Logical|Shift|Not|F(?:Ord|Unord|Negate)|[SU][A-Z]|I(?:Not)?Equal)"
    )
    OPCODES = opcode_table("""
        [generic]
        OpLoad | Loads through a pointer
        OpStore | Stores through a pointer
        [atomic]
        OpAtomicIAdd OpAtomicFAddEXT OpAtomicExchange OpAtomicCompareExchange | Updates memory atomically
        [barrier]
        OpControlBarrier | Waits for the threads of the group
        OpMemoryBarrier | Orders memory accesses
        OpFunctionCall | Calls a function
        [control]
        OpBranch OpBranchConditional OpSwitch | Jumps to another block
        OpLoopMerge OpSelectionMerge | Names the block where a loop's or a branch's paths meet
        OpReturn OpReturnValue | Returns from the function
        OpLabel | Starts a block
        OpFunction OpFunctionEnd | Starts or ends a function
        [integer]
        OpIAdd OpISub OpIMul OpSDiv OpUDiv | Integer arithmetic
        OpAccessChain OpInBoundsAccessChain OpPtrAccessChain OpInBoundsPtrAccessChain | Computes an element's address
        [convert]
        OpBitcast OpUConvert OpSConvert OpFConvert OpConvertSToF OpConvertUToF OpConvertFToS | Converts to another type
        [other]
        OpFAdd OpFSub OpFMul OpFDiv | Floating-point arithmetic
        OpExtInst | Calls a function of a standard library
        OpPhi | Takes the value from whichever block came before
        OpSelect | Picks one of two values by a condition
        OpCompositeExtract | Reads a member of a vector or a structure
    """)

    def lexer(self) -> Lexer:
        return SpirvLexer()

    def entries(self, text: str) -> list[str]:
        return list(dict.fromkeys(re.findall(r'OpEntryPoint \w+ %\S+ "([^"]+)"', text)))

    def read(self, code: Code) -> Iterator[Line]:
        rows = [
            (index, m[1], m[2], m[3])
            for index, row in enumerate(code.text.split("\n"))
            if (m := _ROW.match(row))
        ]
        locate, strings = (
            locator(code),
            {result: rest.strip(' "') for _, result, opcode, rest in rows if opcode == "OpString"},
        )
        owners, uses, owner, entry = [], dict[str, list[str]](), None, None
        for _, result, opcode, rest in rows:
            owner = result if opcode == "OpFunction" else owner
            owners.append(owner)
            if owner:
                uses.setdefault(owner, []).extend(rest.split())
            elif opcode == "OpEntryPoint" and f'"{code.entry}"' in rest.split():
                entry = rest.split()[1]
        shown, numbers, source = {None, *in_call_order(entry, uses)}, dict[str, str](), None
        for (index, result, opcode, rest), owner in zip(rows, owners, strict=True):
            if opcode in ("OpLine", "OpNoLine", "OpFunction"):
                file, line = [*rest.split(), "", ""][:2]
                source = locate(strings[file], int(line)) if file in strings and line.isdigit() else None
            if opcode not in _DEBUG and owner in shown:
                text = f"{'  ' * bool(owner)}{f'{result} = ' if result else ''}{opcode}{rest}".rstrip()
                text = self.VALUE.sub(lambda name: numbers.setdefault(name[0], f"%{len(numbers)}"), text)
                yield self.line(text, index, None, user_frames([source]))


DIALECTS = {"spirv": Spirv()}
