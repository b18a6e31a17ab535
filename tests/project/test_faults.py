"""Mangled input, a failing disk, and a shared cache."""

import contextlib
import errno
import gzip
import json
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from codediff import Error, code_for, cuda_stats, load
from codediff.analysis import counters
from codediff.analysis.ptx_usage import ptx_usage
from codediff.dialects import registry
from codediff.diff.comparison import compare
from codediff.model.code import Code
from codediff.render import blocks, html
from codediff.support import cache, process
from codediff.toolchain import logs
from codediff.toolchain.cubin import Cubin
from codediff.ui.notebook import magic_line
from tests.support import other_kernels
from tests.support.files import WITH_CALL, spilling

DATA = Path(__file__).parents[1] / "data"


def mangled(text, count=150):
    """Cut short, or with pieces dropped, repeated or replaced."""
    generator = random.Random(0)
    junk = (
        [*"{}()[];:,.\"'\n@%-0\0é", "/*", "//", "9" * 30, ".L_x_1", "0x"]
        if isinstance(text, str)
        else [b"\xff", b"\0" * 4]
    )
    for _ in range(count):
        result = text[: generator.randrange(len(text))] if generator.random() < 0.3 else text
        for _ in range(generator.randrange(4)):
            start = generator.randrange(len(result) + 1)
            end = start + generator.choice([0, 1, 5, 80])
            result = (
                result[:start]
                + generator.choice([text[:0], 2 * result[start:end], generator.choice(junk)])
                + result[end:]
            )
        yield result


@pytest.mark.parametrize(
    ("back_end", "stage"),
    [
        *[("numba_cuda", stage) for stage in ("typed", "llvm", "ptx", "sass")],
        *[("cpu", "native"), ("triton", "ttgir"), ("triton", "gcn"), ("slang", "spirv"), ("slang", "msl")],
    ],
)
def test_mangled_code_is_read_or_refused(back_end, stage):
    whole = code_for(getattr(other_kernels, back_end)(), stage)._document
    read = 0
    for text in mangled(whole.code.text, 60 if stage == "native" else 150):
        with contextlib.suppress(Error):
            document = registry.read(Code(text, stage, entry=whole.code.entry))
            registry.dialect(stage).figures(document.code, document.lines)
            ptx_usage(document) if stage == "ptx" else None
            read += bool(html.fragment([blocks.SideBySide(compare(whole, document))], 5000))
    assert read > 20


def test_half_a_log_gives_no_wrong_figure():
    stats = cuda_stats(
        WITH_CALL.replace(".visible .entry", spilling().partition("64\n")[2] + ".visible .entry"),
        entry="spills",
    )
    whole = logs.read_log(stats.log, "spills", {"spills"})
    assert whole.spill_stores == stats.spill_stores > 0
    for end in range(len(stats.log)):
        half = logs.read_log(stats.log[:end], "spills", {"spills"})
        assert all(
            getattr(half, name) in (None, getattr(whole, name))
            for name in ("registers", "spill_stores", "spill_loads", "stack")
        )


def test_a_log_without_a_callees_block_gives_no_spills():
    log = cuda_stats(WITH_CALL).log
    assert logs.read_log(log, "group", {"group", "peers"}).spill_stores == 0
    assert (
        logs.read_log(log[: log.rindex("bytes spill stores")], "group", {"group", "peers"}).spill_stores
        is None
    )


def test_negative_spills_are_read():
    log = "ptxas info : Function properties for k\n    8 bytes stack frame, 24 bytes spill stores, -4 bytes spill loads\n"
    resources = logs.read_log(log, "k")
    assert (resources.spill_loads, resources.spills) == (-4, 24)


def test_half_a_file_gives_no_wrong_count(tmp_path):
    for language, whole in (("sass", code_for(WITH_CALL, cleanup=False).text), ("ptx", WITH_CALL)):
        expected, refused = cuda_stats(whole).instructions, 0
        for end in range(len(whole) // 2, len(whole), len(whole) // 40):
            (tmp_path / f"k.{language}").write_text(whole[:end])
            try:
                assert cuda_stats(tmp_path / f"k.{language}").instructions == expected
            except Error:
                refused += 1
        assert refused


def test_other_mangled_input_is_read_or_refused(tmp_path):
    recording = json.loads(gzip.decompress((DATA / "ncu" / "tiled.json.gz").read_bytes()))
    sass = registry.read(Code(recording["sass"], "sass"))

    def load_text(text):
        (tmp_path / "x.tuning").write_text(text)
        return str(load(tmp_path / "x.tuning"))

    parsers = [
        (cuda_stats(WITH_CALL)._compilation.build().cubin, lambda data: Cubin(data).identity("group")),
        (recording["raw"], lambda text: counters.read("k", text, recording["source"], sass)),
        (recording["source"], lambda text: counters.read("k", recording["raw"], text, sass)),
        (
            "sass arch='sm_90' k[(1, 2), 3](x, a=[1 for _ in 'ab']) k(f'{x}')  # why",
            lambda text: magic_line.read(text, {"k": object(), "x": 1}, ["sass"]),
        ),
        ((DATA / "version_1.tuning").read_text(), load_text),
    ]
    for whole, parse in parsers:
        outcomes = []
        for content in mangled(whole):
            with contextlib.suppress(Error):
                outcomes.append(parse(content))
        assert outcomes


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEDIFF_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_repeat_runs_no_tool_and_damage_is_rebuilt(folder, monkeypatch):
    expected = cuda_stats(WITH_CALL).to_dict()
    with monkeypatch.context() as patch:
        patch.setattr(process, "run", None)
        assert cuda_stats(WITH_CALL).to_dict() == expected
    for entry in folder.iterdir():
        entry.write_bytes(entry.read_bytes()[:-9] + bytes(9))
    assert cuda_stats(WITH_CALL).to_dict() == expected


def test_an_unusable_cache_is_only_a_miss(folder):
    folder.write_text("a file where the folder should be")
    assert cuda_stats(WITH_CALL).registers > 0


def test_a_shared_cache_keeps_to_its_limit(folder, monkeypatch):
    monkeypatch.setenv("CODEDIFF_CACHE_MB", "0.2")

    def fetch(number):
        value = random.Random(number % 60).randbytes(10_000)
        return cache.cached((number % 60,), lambda: value) == value

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(fetch, range(600)))
    assert sum(entry.stat().st_size for entry in folder.iterdir()) < 0.3 * 2**20


def test_a_full_disk_loses_nothing(folder, tmp_path, monkeypatch):
    listing = code_for(WITH_CALL)
    path = listing.save(tmp_path / "x.txt")

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(Error, match="No space left"):
        code_for(WITH_CALL, "ptx").save(path)
    with pytest.raises(Error, match="TMPDIR"):
        code_for(spilling(7))
    assert cache.cached(("new",), lambda: b"value") == b"value"
    assert (path.read_text(), sorted(tmp_path.iterdir())) == (listing.text, [folder, path])


def test_an_interrupt_leaves_no_process_or_file(tmp_path, monkeypatch, request):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    before = psutil.Process().children(recursive=True)

    def slow_tool():
        with process.scratch({"input": b""}) as scratch:
            process.run(["sleep", "600"], folder=scratch)

    # A test run that was started in the background ignores SIGINT.
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    threading.Timer(0.5, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        process.in_parallel(slow_tool, slow_tool)
    assert (psutil.Process().children(recursive=True), list(tmp_path.iterdir())) == (before, [])
