"""The opcodes that the parser knows: which operand each writes, and what else it does."""

import functools
import re
from typing import Literal, NamedTuple, cast

Effect = Literal[
    "loads",  # it reads memory at an address operand
    "stores",  # it writes memory
    "orders",  # it is a fence or an access by which threads talk to each other
    "collective",  # other threads of the warp, block or cluster take part
    "textures",  # it reaches memory through a texture, a surface or a descriptor, and not by an address
    "jumps",
    "calls",
    "ends",  # nothing in its function runs after it
]
Result = Literal["writes", "updates", "none"]  # what it does to its first operand, unless that is an address

SPACES = ("global", "const", "param", "shared", "local")
CARRY = "CC.CF"  # a flag that no operand names

# A longer name, such as `bar.red`, takes precedence over its opcode.
_TABLE = """
add addc sub subc mul mul24 mad madc mad24 fma div rem abs neg min max sad copysign  | writes  |
and or xor not cnot lop3 shl shr shf bfe bfi bfind clz popc brev fns szext bmsk      | writes  |
dp4a dp2a setp set testp rcp sqrt rsqrt sin cos tanh ex2 lg2                         | writes  |
vadd vsub vabsdiff vmin vmax vshl vshr vmad vset vadd2 vsub2 vavrg2 vabsdiff2 vmin2  | writes  |
vmax2 vset2 vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4 vset4                           | writes  |
mov selp slct prmt cvt cvta isspacep istypep createpolicy alloca stacksave           | writes  |
stackrestore prefetch prefetchu applypriority pmevent brkpt                          | none    |
ld ldu                                                                               | writes  | loads
st discard                                                                           | none    | stores
atom red                                                                             | writes  | loads stores
multimem                                                                             | writes  | loads stores orders
membar fence nanosleep griddepcontrol                                                | none    | orders
tex tld4 txq suld suq                                                                | writes  | textures
sust sured tensormap                                                                 | none    | textures stores
cp                                                                                   | none    | loads stores collective
cp.async.bulk.tensor cp.reduce.async.bulk.tensor                                     | none    | loads stores collective textures
bar barrier setmaxnreg                                                               | none    | collective
bar.red bar.cta.red barrier.red barrier.cta.red                                      | writes  | collective
shfl vote match redux activemask elect movmatrix mma wmma.mma mapa getctarank        | writes  | collective
ldmatrix wmma.load                                                                   | writes  | loads collective
stmatrix wmma.store                                                                  | none    | stores collective
mbarrier clusterlaunchcontrol                                                        | writes  | loads stores collective
wgmma                                                                                | updates | collective
tcgen05                                                                              | none    | collective
tcgen05.ld                                                                           | writes  | collective
bra brx                                                                              | none    | jumps
call                                                                                 | writes  | calls
ret exit trap                                                                        | none    | ends
"""
_TYPE = re.compile(r"(?:[busf]|bf|tf)(\d{1,3})(x2)?")
_ORDERING = frozenset({"volatile", "mmio", "acquire", "release", "acq_rel"})
# A modifier could change which memory an access reaches, so one that is not listed makes it unknown.
_OF_AN_ACCESS = re.compile(
    rf"(?:{'|'.join(SPACES)})(?:::(?:cta|cluster|entry|func))?|{_TYPE.pattern}|v[248]|{'|'.join(_ORDERING)}"
    r"|weak|relaxed|cta|cluster|gpu|sys|nc|ca|cg|cs|lu|cv|wb|wt|L[12]::\w+|async|mbarrier::[\w:]+"
    r"|and|or|xor|cas|exch|add|inc|dec|min|max|noftz"
)


class Mnemonic(NamedTuple):
    """What `ld.global.v2.f32` says."""

    text: str
    opcode: str
    modifiers: tuple[str, ...]
    is_known: bool
    result: Result
    effects: frozenset[Effect]
    space: str  # the first that it names, or "generic"
    size: int  # bytes of its last type, times its vector's length


def _rows() -> dict[str, tuple[Result, frozenset[Effect]]]:
    rows = (line.split("|") for line in _TABLE.strip().splitlines())
    return {
        name: (cast(Result, result.strip()), cast(frozenset[Effect], frozenset(effects.split())))
        for names, result, effects in rows
        for name in names.split()
    }


_ROWS = _rows()


@functools.lru_cache(maxsize=4096)
def mnemonic(text: str) -> Mnemonic:
    opcode, *modifiers = words = text.split(".")
    names = (".".join(words[:length]) for length in range(min(len(words), 5), 0, -1))
    row = next((_ROWS[name] for name in names if name in _ROWS), None)
    result, effects = row or ("writes", frozenset())
    is_known = row is not None and bool(modifiers or result == "none" or opcode == "call")
    if opcode in ("ld", "ldu", "st", "atom", "red"):
        is_known = size_of(modifiers) > 0 and all(map(_OF_AN_ACCESS.fullmatch, modifiers))
        if _ORDERING.intersection(modifiers) or (
            opcode in ("ld", "st") and {"relaxed", "cv"}.intersection(modifiers)
        ):
            effects |= {"orders"}
    space = next((name for word in modifiers if (name := word.partition(":")[0]) in SPACES), "generic")
    return Mnemonic(text, opcode, tuple(modifiers), is_known, result, effects, space, size_of(modifiers))


def size_of(modifiers: list[str] | tuple[str, ...]) -> int:
    """The bytes of an access or of a declared element; 0 where there is no sized type."""
    length = next((int(word[1]) for word in modifiers if word in ("v2", "v4", "v8")), 1)
    element = next(filter(None, map(_TYPE.fullmatch, reversed(modifiers))), None)
    return length * int(element[1]) // 8 * (2 if element[2] else 1) if element else 0
