"""Numba's argument types as text that can be saved, and read back where that is safe."""

import re
from collections.abc import Iterable
from typing import Any

from numba.cuda import types, typing

from codediff.model.launch import Interface


def key(argtypes: Iterable[Any]) -> tuple[str, ...]:
    """Equal only where Numba would compile the same code."""
    return tuple(map(_text, argtypes))


def sure_conversion(interface: Interface, given: tuple[Any, ...], context: Any) -> tuple[Any, ...] | None:
    """The tuned types, if their code is right for these; judged without the user's dispatcher."""
    pairs = zip(given, interface.signature, strict=True)
    wanted = tuple(argtype if _text(argtype) == name else _parse(name) for argtype, name in pairs)
    if None in wanted:
        return None
    if all(_widens(argtype, other, context) for argtype, other in zip(given, wanted, strict=True)):
        return wanted
    # Numba converts numbers only for declared signatures, and then takes the nearest of them all.
    declared = [
        wanted if tuple(names) == interface.signature else tuple(map(_parse, names))
        for names in interface.details.get("declared_signatures", ())
    ]
    if any(None in argtypes for argtypes in declared):
        return None
    cases = [typing.signature(types.void, *argtypes) for argtypes in declared]
    try:
        match = context.resolve_overload(interface.details["name"], cases, given, {}, allow_ambiguous=False)
    except TypeError:  # two are equally near
        return None
    return wanted if match is not None and match.args == wanted else None


def _widens(given: Any, wanted: Any, context: Any) -> bool:
    """Code for an array of any layout is right for a contiguous one."""
    is_general = isinstance(wanted, types.Array) and wanted.layout == "A"
    return bool(given == wanted or (is_general and context.can_convert(given, wanted)))


def _text(argtype: Any) -> str:
    """A type's printed name leaves out a namedtuple's fields and an enumeration's members."""
    if isinstance(argtype, types.BaseNamedTuple):
        fields = (f"{name}: {_text(item)}" for name, item in zip(argtype.fields, argtype.types, strict=True))
        return f"{argtype.instance_class.__name__}({', '.join(fields)})"
    if isinstance(argtype, types.EnumMember):
        return f"{argtype}[{', '.join(f'{item.name}={item.value}' for item in argtype.instance_class)}]"
    if isinstance(argtype, types.BaseTuple) and key(argtype.types) != tuple(map(str, argtype.types)):
        return f"Tuple({', '.join(key(argtype.types))})"
    return str(argtype)


def _parse(name: str) -> Any:
    """A number's or a plain array's type from its text, else None."""
    if match := re.fullmatch(r"(readonly )?array\((\w+), (\d+)d, ([CFA])\)", name):
        element = _parse(match[2])
        return element and types.Array(element, int(match[3]), match[4], readonly=bool(match[1]))
    found = getattr(types, "boolean" if name == "bool" else name, None)
    return found if isinstance(found, types.Number | types.Boolean) else None
