"""Version 3. Keys that are only derived for other readers, such as `verdict` and `best`, are not listed."""

from typing import Any, Literal

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict  # pydantic cannot read Python 3.11's own


class Tagged(TypedDict):
    """A guard, or a step of a launch's mapping."""

    kind: str
    values: list[int | list[int] | None]


class Edit(TypedDict):
    name: str
    value: Any
    label: str


class Controls(TypedDict):
    acf: str | None  # hex, as CompileIQ spells it
    nvcc_acf: str | None
    ptxas_options: list[str]


class Launch(TypedDict):
    grid: list[int]
    block: list[int]
    shared: int


class FunctionStats(TypedDict):
    name: str
    stack: int | None
    spill_stores: int | None
    spill_loads: int | None


class Stats(TypedDict):
    registers: int | None
    spill_stores: int | None
    spill_loads: int | None
    stack: int | None
    shared: int | None
    constant: int | None
    functions: list[FunctionStats]
    warnings: list[str]


class Origin(TypedDict):
    arch: str | None
    route: str | None
    tool: str | None
    notes: list[str]


class Binary(TypedDict):
    entry: str
    origin: Origin
    sha256: str
    cubin: str  # base64
    guards: list[Tagged] | None  # None if the file that it came from kept none


class SourceLine(TypedDict):
    file: str
    line: int
    text: str


class Check(TypedDict):
    inputs: int
    fault: str
    unchecked: list[SourceLine]


class Trial(TypedDict):
    number: int
    status: Literal["ok", "duplicate", "invalid", "rejected"]
    reason: str
    check: Check | None
    time: float | None
    identity: str
    controls: Controls
    edits: list[Edit]
    parameters: dict[str, Any]
    launch: Launch | None  # before `mapping`
    given_launch: bool  # whether launch= chose it
    mapping: list[Tagged]
    module: int | None  # among `edited_modules`
    stats: Stats
    binary: Binary | None


class Speedup(TypedDict):
    times: list[float]
    estimate: float
    interval: list[float]
    samples: int


class Contribution(TypedDict):
    name: str
    label: str
    gain: float | None
    spills: int | None
    by_hand: str | None


class Confirmation(TypedDict):
    number: int
    speedup: Speedup
    error: list[float] | None  # the largest absolute and relative ones


class Setup(TypedDict):
    gpu: str
    driver: str
    time: float
    method: str
    warnings: list[str]


class Environment(TypedDict):
    arch: str
    route: Literal["ptxas", "rdc", "nvcc"]
    ptxas: str
    threads: int | None
    rtol: float | None
    atol: float | None
    setup: Setup | None


class Source(TypedDict):
    text: str
    file: str
    flags: list[str]


class Module(TypedDict):
    text: str
    entry: str
    arch: str
    flags: list[str]
    links: list[list[str]]  # each name, with its content in hex
    relocatable: bool
    source: Source | None
    guards: list[Tagged]


@with_config(ConfigDict(extra="allow"))
class TritonParameter(TypedDict):
    name: str
    kind: str
    fixed: Any
    plain: bool
    divisible: bool


@with_config(ConfigDict(extra="allow"))
class Details(TypedDict, total=False):
    """Each front end has some of these. One that is not built in may add others."""

    name: str
    cooperative: bool
    carveout: int | None
    threads: int | None
    shared: int
    least_shared: int
    plain: bool
    needs_source: bool
    holds_addresses: bool
    host_sets_variables: bool
    declared: bool
    declared_signatures: list[list[str]]
    block_dim: int
    count: int
    sizes: list[int]
    code: str | None
    kinds: list[str | list[str] | dict[str, Any]]
    parameters: list[TritonParameter]
    options: dict[str, Any]
    config: dict[str, Any]


class Interface(TypedDict):
    frontend: str
    signature: list[str]
    details: Details


class ModuleWithLines(TypedDict):
    entry: str
    text: str  # PTX, compressed by zlib, in base64


class Place(TypedDict):
    """A file and a line as the PTX names them."""

    file: str
    line: int
    source: SourceLine


class LineInfo(TypedDict):
    modules: list[ModuleWithLines | None]  # for `module`, then for each of `edited_modules`
    sources: list[Place]


class File(TypedDict):
    kernel: str
    objective: Literal["spills", "time"]
    seed: int
    ending: str
    notes: list[str]
    baseline: Trial
    trials: list[Trial]
    confirmation: Confirmation | None
    contributions: list[Contribution]
    environment: Environment
    interface: Interface
    module: Module
    edited_modules: list[Module]
    line_info: LineInfo
