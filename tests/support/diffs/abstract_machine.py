"""Runs real SASS and PTX on made-up arithmetic: a check on the diff that shares no code with it.

Each result is a hash of its operation and its operands, and each branch follows the hash of its condition.
Addresses are few, so that accesses meet, and other threads rewrite memory at every barrier. For SASS, what an
instruction reads and writes comes from nvdisasm's table of live registers.
"""

import re
import zlib
from typing import NamedTuple

REGISTER = {"sass": re.compile(r"\b(?:U?R|U?P)\d+\b"), "ptx": re.compile(r"%[a-z]{1,2}\d+\b")}
_JUMP = re.compile(r"(?i)BRA|BRX")
_SEEN_BY_OTHERS = re.compile(
    r"(?i)BAR|MEMBAR|FENCE|ATOM|RED\b|REDG|CALL|CCTL|SUST|.*\.(?:STRONG|volatile)|EXIT|ret\b|BSYNC|WARPSYNC"
)
_WARP_WIDE = re.compile(r"(?i)SHFL|VOTE|MATCH|REDUX|activemask")
_ACCESS = re.compile(r"(LD|ST)([GSL]?)\b|(ld|st)\b(?:.*?\.(global|shared|local|param|const))?")
_MOST_JUMPS = 150


class Step(NamedTuple):
    text: str  # an instruction with its semicolon, or a label with its colon
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    address: str = ""

    def __str__(self):
        return f"{self.address} {self.text}"


def sass_steps(table, kernel):
    """From the output of `nvdisasm -plr -lrm narrow`."""
    section = table.split(f".text.{kernel},")[1].split(".section")[0]
    heading, columns, steps = [], None, []
    for code, _, marks in (line.partition("// ") for line in section.splitlines()):
        if columns is None:
            heading += [marks] if marks.startswith("|") else []
            columns = _columns(heading) if "#" in marks else None
        elif label := re.fullmatch(r"([\w.$]+:)\s*", code):
            steps.append(Step(label[1]))
        elif found := re.match(r"\s*(/\*\w+\*/)\s+(.*;)", code):
            reads, writes = (
                [name for x, name in columns.items() if marks[x] in kind] for kind in ("vx", "^x")
            )
            text = " ".join(found[2].split())
            named = REGISTER["sass"].findall(text)
            steps.append(Step(text, *(tuple(_in_order(names, named)) for names in (reads, writes)), found[1]))
    return steps


def _columns(heading):
    kinds = [word.strip() for word in heading[0].split("|")]
    prefixes = {"GPR": "R", "PRED": "P", "UGPR": "UR", "UPRED": "UP"}
    return {
        x: prefixes[kinds[heading[-1].count("|", 0, x)]] + str(int("".join(row[x] for row in heading[1:])))
        for x, digit in enumerate(heading[-1])
        if digit.isdigit()
    }


def _in_order(names, named):
    return sorted(names, key=lambda name: named.index(name) if name in named else len(named))


def ptx_steps(body):
    steps = []
    for text in re.findall(r"[{}](?=\s*(?:\n|\.))|[\w$]+:|[^\s;][^;]*;", re.sub(r"//.*", "", body)):
        text = " ".join(text.split())
        first = re.match(r"(?:@\S+ )?(?!st|bra|brx|red|sust|bar\.sync|call)[a-z]\S* (\{.*?\}|[^,;]*)", text)
        writes = tuple(REGISTER["ptx"].findall(first[1])) if first else ()
        rest = text[: first.start(1)] + text[first.end(1) :] if first else text
        steps.append(Step(text, () if text[0] == "." else tuple(REGISTER["ptx"].findall(rest)), writes))
    return steps


def run(steps, language, seed):
    """All that other threads could see of one thread's run."""

    def mixed(*parts):
        return zlib.crc32(repr((seed, parts)).encode()) * 2654435761 >> 13 & 0xFFFFFFFF

    places = {step.text[:-1]: at for at, step in enumerate(steps) if step.text.endswith(":")}
    registers, memory, seen, callers = {}, {}, [], []
    at = jumps = epoch = 0
    while at < len(steps) and jumps < _MOST_JUMPS:
        step, at = steps[at], at + 1
        guard, text = re.match(r"(?:@(\S+) )?(.*)", step.text).groups()
        if text[-1] != ";" or text[0] == ".":
            continue
        jumps += bool(_JUMP.match(text))
        condition = (guard or "").lstrip("!")
        if guard and mixed(registers.get(condition)) % 2 == guard.startswith("!"):
            continue
        # A guarded instruction keeps its result's old value, which nvdisasm counts as a read.
        reads = [name for name in step.reads if not guard or name not in step.writes or text.count(name) > 1]
        if text.startswith("CALL.ABS"):
            reads = [*REGISTER["sass"].findall(text), "R1", "R4", "R5", "R6", "R7"]
        result = mixed(REGISTER[language].sub("", text), [registers.get(name) for name in reads])
        targets = [places[name] for name in re.findall(r"[.$][\w.$]+", text) if name in places]
        if text.startswith("CALL.REL"):
            callers.append(at)
            at = targets[0]
            continue
        if text.startswith("RET"):
            seen.append(result)
            at = callers.pop() if callers else len(steps)
        elif _JUMP.match(text):
            if text.startswith("brx"):
                targets = [places[name] for name in re.findall(r"\$\w+", steps[targets[0] + 1].text)]
            if not re.match(r"BRA\S* \S+,", text) or result % 2:
                at = targets[result // 2 % len(targets)]
        elif _SEEN_BY_OTHERS.match(text):
            private = {key: value for key, value in memory.items() if key[0] in ("L", "local", "param")}
            public = memory if text.lower().startswith("call") else memory.keys() - private.keys()
            seen.append((result, sorted((key, memory[key]) for key in public)))
            memory, epoch = private, epoch + 1
            result = mixed(result, seen[-1], epoch)
            at = len(steps) if re.match("EXIT|ret", text) else at
        elif _WARP_WIDE.match(text):
            result = mixed(result, jumps)
        elif access := _ACCESS.match(text):
            inside = re.search(r"\[([^\]]*?)(?:\+(-?\d\w*))?\](?!\[)", text)
            base = [registers.get(name, 0) for name in REGISTER[language].findall(inside[1])] or inside[1]
            space = access[2] or access[4] or "G"
            key = space, str(base if space == "param" else mixed(base) % 2), int(inside[2] or "0", 0)
            if (access[1] or access[3]).lower() == "st":
                memory[key] = result
            elif not re.search(r"\.CONSTANT|\.nc|\.const", text):
                result = mixed(result, memory.get(key, 0 if space in ("L", "local", "param") else epoch))
        registers |= {name: mixed(result, part) for part, name in enumerate(step.writes)}
    return seen, sorted(memory.items())
